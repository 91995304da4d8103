//! Tells a host that the top file leaves out on purpose from a top file that matches nobody.

use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_model::outcome::{Effect, Outcome};

use super::arguments;
use crate::tool::{StepContext, StepRequest};

const TIME_TO_JOIN: Duration = Duration::from_secs(5);
const TIME_TO_ANSWER: Duration = Duration::from_mins(1);

/// Fails a step that has no state for any of its hosts. If the run is for only some, the others are asked what the top
/// file gives them, which changes nothing there. One that cannot say may well have states.
pub fn refuse_if_none(
    context: &StepContext,
    arguments: &[String],
    request: &StepRequest,
    outcomes: &[Outcome],
    run: impl Fn(&StepContext, &[String], &StepRequest) -> Result<Vec<Outcome>>,
) -> Result<()> {
    let are_idle = |outcomes: &[Outcome]| outcomes.iter().all(|outcome| outcome.effect == Effect::Nothing);
    if !are_idle(outcomes) || !arguments::is_highstate(arguments) {
        return Ok(());
    }
    let quiet = StepContext {
        report: &|_| {},
        wait: TIME_TO_JOIN,
        ..*context
    };
    let mut others = request.all_hosts.to_vec();
    others.retain(|host| {
        request
            .hosts
            .binary_search_by_key(&&host.name, |own| &own.name)
            .is_err()
    });
    for hosts in others.chunks(context.parallelism.hosts()) {
        let question = StepRequest {
            hosts,
            timeout: Some(TIME_TO_ANSWER),
            is_dry_run: true,
            ..*request
        };
        if !run(&quiet, &arguments::for_showing_top(arguments), &question).is_ok_and(|answers| are_idle(&answers)) {
            return Ok(());
        }
    }
    bail!("the top file gives no state to any host"; "see that top.sls exists, and that one of its targets matches")
}
