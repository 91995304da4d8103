//! Runs a shell command on hosts.

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;
use tfleet_process::{Finished, Stream};
use tfleet_tools::ssh::SSH_FAILED;
use tfleet_tools::tool::{StepContext, StepRequest};

pub const STEP: &str = "run";

/// `tfleet run` on one host. `on_text` gets the output as it comes, without its secrets.
pub fn on_host(
    context: &StepContext,
    host: &Host,
    script: &str,
    request: &StepRequest,
    on_text: impl FnMut(Stream, &str),
) -> Outcome {
    let finished = context
        .marked(host, script)
        .and_then(|script| run(context, host, &script, request, on_text));
    let result = finished.and_then(|finished| match finished.code() {
        Some(0) => Ok(finished.ending()),
        // The caller has the whole of stderr.
        _ => bail!("{}", finished.ending()),
    });
    context.outcome(&host.name, request.step, result)
}

/// The `run` step.
pub fn step(context: &StepContext, script: &str, request: &StepRequest) -> Vec<Outcome> {
    in_parallel(request.hosts, context.parallelism.hosts(), |host| {
        let finished = context
            .marked(host, script)
            .and_then(|script| run(context, host, &script, request, |_, _| {}));
        let result = finished.and_then(|finished| match finished.code() {
            Some(0) => Ok(finished.ending()),
            _ if finished.timed_out() => {
                context.end_work(host);
                Err(request.timed_out())
            }
            _ => bail!("{}", context.failure_reason(&finished)),
        });
        context.outcome(&host.name, request.step, result)
    })
}

/// A failure of SSH itself is an error.
fn run(
    context: &StepContext,
    host: &Host,
    script: &str,
    request: &StepRequest,
    mut on_text: impl FnMut(Stream, &str),
) -> Result<Finished> {
    context.report_running(host, request.step, "");
    let mut log = context.log(request.step, Some(&host.name));
    let finished = context
        .remote_job(host, script)?
        .timeout(request.timeout)
        .watch(|stream, text| {
            on_text(stream, &log.write(stream, text));
        })?;
    if finished.code() == Some(SSH_FAILED) {
        bail!("{}", context.connector().explain_failure(host, &finished));
    }
    Ok(finished)
}
