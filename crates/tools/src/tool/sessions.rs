//! What a run knows of its login to each host, and how its work there can be told from any other.
//!
//! A command goes on when its connection is lost. Each carries a mark in its arguments, so that the next run can wait
//! for it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::{digest, shell};
use tfleet_model::HostName;
use tfleet_model::fleet::Host;

use super::StepContext;

macro_rules! host_script {
    ($file:literal) => {
        concat!(
            include_str!("../../../../adapters/host/processes.sh"),
            include_str!(concat!("../../../../adapters/host/", $file))
        )
    };
}

const PROBE: &str = host_script!("probe.sh");
const AWAIT: &str = host_script!("await.sh");
const END: &str = host_script!("end.sh");
/// `exit` keeps `sh` from handing its process over to the command, and the mark with it.
const IN_LOGIN_SHELL: &str = r#""${SHELL:-sh}" -c "$2"; exit"#;
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);

/// What a host with a POSIX shell says of itself.
#[derive(Debug, PartialEq)]
pub struct Probe {
    /// A checksum of all that takes effect only at a login, such as the user's groups.
    login: String,
    pub has_cloud_init: bool,
    /// The ids of the processes that an earlier run's steps left.
    pub leftovers: Vec<u32>,
}

impl Probe {
    pub fn script(host: &Host) -> Result<String> {
        let pattern = format!("{}|{}", mark_pattern(host), salt_ssh_pattern(host));
        shell::script(PROBE, &[&pattern])
    }

    pub fn parse(output: &str) -> Option<Self> {
        let (_, answer) = output.split_once("tfleet-probe:")?;
        let mut fields = answer.lines().next()?.split(':');
        Some(Self {
            login: fields.next()?.to_owned(),
            has_cloud_init: fields.next()? == "yes",
            leftovers: fields.next()?.split(' ').filter_map(|id| id.parse().ok()).collect(),
        })
    }
}

/// Two hosts may be one machine.
fn mark_of(host: &Host) -> String {
    format!(
        "tfleet-work-{}",
        digest::fingerprint(format!("{} {:?}", host.name, host.endpoint()))
    )
}

/// The brackets keep the pattern from matching the script that holds it.
fn mark_pattern(host: &Host) -> String {
    mark_of(host).replacen('t', "[t]", 1)
}

/// salt-ssh's commands can carry no mark of ours.
fn salt_ssh_pattern(host: &Host) -> String {
    let folder = host.roster.get("thin_dir").and_then(|entry| entry.value.as_str());
    let folder = folder.unwrap_or_default().trim_end_matches('/');
    let folder = folder.replace(|c: char| !c.is_ascii_alphanumeric(), ".");
    format!("{folder}/[s]alt-call .*--metadata")
}

struct Session {
    login: String,
    has_had_a_step: bool,
}

/// The hosts that have answered a probe, by name.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<HostName, Session>>);

impl Sessions {
    /// A host that has had a step keeps its session, so that the next step finds out whether that is stale.
    pub fn note(&self, host: &Host, probe: &Probe) {
        let mut sessions = lock(&self.0);
        if sessions.get(&host.name).is_none_or(|session| !session.has_had_a_step) {
            sessions.insert(
                host.name.clone(),
                Session {
                    login: probe.login.clone(),
                    has_had_a_step: false,
                },
            );
        }
    }

    fn renew(&self, host: &Host, probe: Probe) {
        lock(&self.0).insert(
            host.name.clone(),
            Session {
                login: probe.login,
                has_had_a_step: true,
            },
        );
    }

    /// Returns whether a step has run on the host before this one.
    fn begin_step(&self, host: &Host) -> bool {
        let mut sessions = lock(&self.0);
        let session = sessions.get_mut(&*host.name);
        session.is_some_and(|session| std::mem::replace(&mut session.has_had_a_step, true))
    }

    fn login_of(&self, host: &Host) -> Option<String> {
        Some(lock(&self.0).get(&*host.name)?.login.clone())
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_is_found_among_a_login_scripts_words() {
        let probe = Probe::parse("Welcome: to web1\ntfleet-probe:12 345:yes:7 81 \nbye").unwrap();
        assert_eq!((probe.has_cloud_init, probe.leftovers), (true, vec![7, 81]));
        assert!(Probe::parse("tfleet-probe:1 2:no:\n").unwrap().leftovers.is_empty());
        assert_eq!(Probe::parse("'sh' is not recognized"), None);
        assert_eq!(Probe::parse("tfleet-probe:12"), None);
    }
}
