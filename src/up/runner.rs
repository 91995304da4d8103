//! Runs a step, which ends in one outcome for each host.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::steps::Action;
use crate::config::Project;
use crate::error::{Result, bail};
use crate::events::{Event, Outcome, Report};
use crate::fleet::Host;
use crate::load::Loaded;
use crate::parallel::in_parallel;
use crate::process::{Finished, Job, Stream};
use crate::puppet::{self, Session};
use crate::ssh::{self, Access, wait::Patience};

pub struct Runner<'a> {
    pub project: &'a Project,
    pub loaded: &'a Loaded,
    pub parallel: usize,
    pub report: Report<'a>,
}

impl Runner<'_> {
    fn access(&self) -> Access<'_> {
        Access::new(self.project, &self.loaded.fleet)
    }

    fn on_each(&self, step: &str, hosts: &[&Host], work: impl Fn(&Host) -> Result<String> + Sync) -> Vec<Outcome> {
        in_parallel(hosts, self.parallel, |host| {
            (self.report)(Event::running(host, step, ""));
            Outcome::reported(host, step, work(host), self.report)
        })
    }

    pub fn wait(&self, hosts: &[&Host], deadline: Duration, cloud_init: bool) -> Vec<Outcome> {
        let patience = Patience { deadline: Instant::now() + deadline, cloud_init };
        self.on_each("wait", hosts, |host| self.access().wait_for(host, patience).map(|()| "ready".to_owned()))
    }

    /// Runs a shell command on each host. `on_line` gets the output as it comes.
    pub fn shell(
        &self,
        hosts: &[&Host],
        script: &str,
        timeout: Option<Duration>,
        on_line: impl Fn(&Host, Stream, &str) + Sync,
    ) -> Vec<Outcome> {
        self.on_each("run", hosts, |host| {
            let job = Job::new(self.access().command(host, script)?).timeout(timeout);
            let finished = job.watch(|stream, line| {
                on_line(host, stream, String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']))
            })?;
            match finished.code() {
                Some(0) => Ok(finished.ending()),
                Some(255) => bail!("{}", ssh::complaint(host, &finished)),
                _ => bail!("{}", finished.ending()),
            }
        })
    }

    /// A step that cannot even start fails on all of its hosts.
    pub fn run(&self, action: &Action, hosts: &[&Host]) -> Vec<Outcome> {
        let (step, outcomes) = match action {
            Action::Salt(arguments) => ("salt", self.salt(arguments, hosts)),
            Action::Ansible(arguments) => ("ansible", self.ansible(arguments, hosts)),
            Action::Puppet => (puppet::apply::STEP, self.puppet(hosts)),
            Action::Command(words) => ("command", self.command(words, hosts)),
            Action::Run(script) => {
                let redactor = self.loaded.fleet.redactor();
                let show = |host: &Host, _, line: &str| {
                    (self.report)(Event::Output { host: Some(&host.name), step: "run", line: &redactor.text(line) })
                };
                ("run", Ok(self.shell(hosts, script, None, show)))
            }
        };
        outcomes.unwrap_or_else(|error| {
            hosts.iter().map(|host| Outcome::reported(host, step, Err(error.clone()), self.report)).collect()
        })
    }

    /// Runs a local program on behalf of `hosts`. A line that `take` does not claim is shown.
    pub(super) fn local(
        &self,
        step: &str,
        job: Job,
        hosts: &[&Host],
        mut take: impl FnMut(&str) -> bool,
    ) -> Result<Finished> {
        hosts.iter().for_each(|host| (self.report)(Event::running(host, step, "")));
        let redactor = self.loaded.fleet.redactor();
        let mut finished = job.watch(|stream, line| {
            let line = String::from_utf8_lossy(line);
            if !(stream == Stream::Out && take(line.trim_end()) || line.trim().is_empty()) {
                (self.report)(Event::Output { host: None, step, line: &redactor.text(line.trim_end()) });
            }
        })?;
        crate::process::stop_if_interrupted()?;
        finished.stderr = redactor.text(&finished.stderr);
        Ok(finished)
    }

    pub(super) fn names_file(&self, hosts: &[&Host]) -> Result<PathBuf> {
        let path = std::path::absolute(self.project.private_for_writing("up/hosts")?)?;
        fs_err::write(&path, names(hosts))?;
        Ok(path)
    }

    fn puppet(&self, hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let session = Session::open(self.project, &[], true)?;
        let commit = !matches!(session.store, puppet::store::Store::PuppetDb(_));
        puppet::apply::Run { session: &session, noop: false, commit, parallel: self.parallel, report: self.report }
            .apply(hosts)
    }

    fn command(&self, words: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command(&words[0])?;
        command.args(&words[1..]).env("TFLEET_HOSTS", names(hosts).trim_end());
        let finished = self.local("command", Job::new(command), hosts, |_| false)?;
        if !finished.success() {
            bail!("`{}` failed with {}", words[0], finished.complaint());
        }
        Ok(hosts.iter().map(|host| Outcome::reported(host, "command", Ok(finished.ending()), self.report)).collect())
    }
}

fn names(hosts: &[&Host]) -> String {
    hosts.iter().flat_map(|host| [&host.name, "\n"]).collect()
}
