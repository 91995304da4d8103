//! Runs a shell command on hosts.

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_model::fleet::Host;
use tfleet_process::{Finished, Stream};
use tfleet_tools::ssh::SSH_FAILED;
use tfleet_tools::tool::events::Outcome;
use tfleet_tools::tool::{Runner, Work};

pub const STEP: &str = "run";

/// `tfleet run` on one host. `on_text` gets the output as it comes, without its secrets.
pub fn on_host(runner: &Runner, host: &Host, script: &str, work: &Work, on_text: impl FnMut(Stream, &str)) -> Outcome {
    let result = run(runner, host, script, work, on_text).and_then(|finished| match finished.code() {
        Some(0) => Ok(finished.ending()),
        // The caller has the whole of stderr.
        _ => bail!("{}", finished.ending()),
    });
    runner.outcome(&host.name, work.step, result)
}

/// The `run` step.
pub fn step(runner: &Runner, script: &str, work: &Work) -> Vec<Outcome> {
    in_parallel(work.hosts, runner.parallelism.hosts(), |host| {
        let finished = runner
            .marked(host, script)
            .and_then(|script| run(runner, host, &script, work, |_, _| {}));
        let result = finished.and_then(|finished| match finished.code() {
            Some(0) => Ok(finished.ending()),
            _ if finished.timed_out() => {
                runner.end_work(host);
                Err(work.timed_out())
            }
            _ => bail!("{}", runner.failure_reason(&finished)),
        });
        runner.outcome(&host.name, work.step, result)
    })
}

/// A failure of SSH itself is an error.
fn run(
    runner: &Runner,
    host: &Host,
    script: &str,
    work: &Work,
    mut on_text: impl FnMut(Stream, &str),
) -> Result<Finished> {
    runner.report_running(host, work.step, "");
    let mut log = runner.log(work.step, Some(&host.name));
    let finished = runner
        .remote_job(host, script)?
        .timeout(work.timeout)
        .watch(|stream, text| {
            on_text(stream, &log.write(stream, text));
        })?;
    if finished.code() == Some(SSH_FAILED) {
        bail!("{}", runner.connector().explain_failure(host, &finished));
    }
    Ok(finished)
}
