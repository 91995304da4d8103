//! Runs a shell command on hosts.

use std::time::Duration;

use crate::base::error::{Result, bail};
use crate::base::parallel::in_parallel;
use crate::base::process::{Finished, Stream};
use crate::fleet::Host;
use crate::ssh::SSH_FAILED;
use crate::tool::Runner;
use crate::tool::events::Outcome;

pub const STEP: &str = "run";

/// Runs `script` on one host. `on_text` gets the output as it comes.
pub fn on_host(
    runner: &Runner,
    host: &Host,
    script: &str,
    timeout: Option<Duration>,
    on_text: impl FnMut(Stream, &str),
) -> Outcome {
    runner.report_running(host, STEP, "");
    let finished = runner
        .remote_job(host, script)
        .and_then(|job| job.timeout(timeout).watch(on_text));
    runner.outcome(
        &host.name,
        STEP,
        finished.and_then(|finished| judge(runner, host, &finished)),
    )
}

fn judge(runner: &Runner, host: &Host, finished: &Finished) -> Result<String> {
    match finished.code() {
        Some(0) => Ok(finished.ending()),
        Some(SSH_FAILED) => bail!("{}", runner.connector().explain_failure(host, finished)),
        _ => bail!("{}", finished.ending()),
    }
}

/// The step of `up`, whose output goes to the log.
pub fn step(runner: &Runner, script: &str, hosts: &[&Host]) -> Vec<Outcome> {
    in_parallel(hosts, runner.parallelism.hosts(), |host| {
        let mut log = runner.log(STEP, Some(&host.name));
        on_host(runner, host, script, None, |stream, text| log.write(stream, text))
    })
}
