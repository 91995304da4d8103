//! Marks a step's commands on a host, and awaits or ends those that an earlier run left there.

use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_base::shell;
use tfleet_model::fleet::Host;

use super::StepContext;
use super::sessions::{AWAIT, END, Probe, mark_of, mark_pattern};

/// `exit` keeps `sh` from handing its process over to the command, and the mark with it.
pub(super) const IN_LOGIN_SHELL: &str = r#""${SHELL:-sh}" -c "$2"; exit"#;

pub(super) const TIME_TO_ANSWER: Duration = Duration::from_secs(10);

impl StepContext<'_> {
    /// `None` for a host that is not known to have a POSIX shell.
    pub fn mark(&self, host: &Host) -> Option<String> {
        self.sessions?.login_of(host).map(|_| mark_of(host))
    }

    /// The command that waits until no process matches `pattern`, other than those with `own` in their arguments.
    pub fn awaiting(&self, pattern: &str, own: &str) -> Result<String> {
        shell::script(AWAIT, &[pattern, own, &self.wait.as_secs().to_string()])
    }

    /// A command for the host's login shell, with the mark.
    pub fn marked(&self, host: &Host, command: &str) -> Result<String> {
        match self.mark(host) {
            Some(mark) => shell::for_login_shell(["sh", "-c", IN_LOGIN_SHELL, "sh", &mark, command]),
            None => Ok(command.to_owned()),
        }
    }

    /// Ends what is marked on a host that has used up its time. The next run waits for whatever survives this.
    pub fn end_work(&self, host: &Host) {
        if self.mark(host).is_none() {
            return;
        }
        let job = shell::script(END, &[&mark_pattern(host)]).and_then(|script| self.remote_job(host, &script));
        if let Err(error) = job.and_then(|job| job.timeout(TIME_TO_ANSWER).run()) {
            log::debug!("the work on {} could not be ended: {error}", host.name);
        }
    }

    /// Gives a step what a new login would: it closes the connections that an earlier step has made stale.
    pub fn prepare_sessions(&self, hosts: &[&Host]) {
        let Some(sessions) = self.sessions else { return };
        in_parallel(hosts, self.parallelism.hosts(), |host| {
            self.connector().open_jump_connections(host);
            if sessions.begin_step(host) {
                self.close_if_stale(host);
            }
        });
    }

    pub fn close_if_stale(&self, host: &Host) {
        let Some(sessions) = self.sessions.filter(|_| self.connector().shares_connections()) else {
            return;
        };
        let Some(before) = sessions.login_of(host) else { return };
        let probe = self.probe(host);
        if probe.as_ref().is_none_or(|probe| probe.login != before) {
            log::debug!("the next command on {} logs in anew", host.name);
            self.connector().close(host);
        }
        if let Some(probe) = probe {
            sessions.renew(host, probe);
        }
    }

    fn probe(&self, host: &Host) -> Option<Probe> {
        let job = self.remote_job(host, &Probe::script(host).ok()?).ok()?;
        let finished = job.timeout(TIME_TO_ANSWER).run().ok()?;
        Probe::parse(&String::from_utf8_lossy(&finished.stdout))
    }
}
