//! Runs a shell command on hosts.

use std::time::Duration;

use super::SSH_FAILED;
use crate::base::error::{Result, bail};
use crate::base::parallel::in_parallel;
use crate::base::process::{Job, Stream};
use crate::events::{Event, Outcome};
use crate::fleet::Host;
use crate::step::Runner;

pub const STEP: &str = "run";

/// Runs `script` on one host. `on_text` gets the output as it comes.
pub fn on_host(
    runner: &Runner,
    host: &Host,
    script: &str,
    timeout: Option<Duration>,
    on_text: impl FnMut(Stream, &str),
) -> Outcome {
    (runner.report)(Event::running(host, STEP, ""));
    let run = || -> Result<String> {
        let finished = Job::new(runner.access().command(host, script)?).timeout(timeout).watch(on_text)?;
        match finished.code() {
            Some(0) => Ok(finished.ending()),
            Some(SSH_FAILED) => bail!("{}", runner.access().complaint(host, &finished)),
            _ => bail!("{}", finished.ending()),
        }
    };
    runner.outcome(&host.name, STEP, run())
}

/// The step of `up`, whose output goes to the log.
pub fn step(runner: &Runner, script: &str, hosts: &[&Host]) -> Vec<Outcome> {
    in_parallel(hosts, runner.parallelism.hosts(), |host| {
        let mut log = runner.log(STEP, Some(&host.name));
        on_host(runner, host, script, None, |stream, text| log.write(stream, text))
    })
}
