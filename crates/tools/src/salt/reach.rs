//! Tells a host that the top file leaves out on purpose from a top file that matches nobody.

use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::Result;

use super::arguments;
use crate::tool::events::{Effect, Outcome};
use crate::tool::{Runner, Work};

const TIME_TO_JOIN: Duration = Duration::from_secs(5);
const TIME_TO_ANSWER: Duration = Duration::from_mins(1);

/// Fails a step that has no state for any of its hosts. If the run is for only some, the others are asked what the top
/// file gives them, which changes nothing there. One that cannot say may well have states.
pub fn refuse_if_none(
    runner: &Runner,
    arguments: &[String],
    work: &Work,
    outcomes: &[Outcome],
    run: impl Fn(&Runner, &[String], &Work) -> Result<Vec<Outcome>>,
) -> Result<()> {
    let are_idle = |outcomes: &[Outcome]| outcomes.iter().all(|outcome| outcome.effect == Effect::Nothing);
    if !are_idle(outcomes) || !arguments::is_highstate(arguments) {
        return Ok(());
    }
    let quiet = Runner {
        report: &|_| {},
        wait: TIME_TO_JOIN,
        ..*runner
    };
    let mut others = work.all_hosts.to_vec();
    others.retain(|host| work.hosts.binary_search_by_key(&&host.name, |own| &own.name).is_err());
    for hosts in others.chunks(runner.parallelism.hosts()) {
        let question = Work {
            hosts,
            timeout: Some(TIME_TO_ANSWER),
            is_dry_run: true,
            ..*work
        };
        if !run(&quiet, &arguments::for_showing_top(arguments), &question).is_ok_and(|answers| are_idle(&answers)) {
            return Ok(());
        }
    }
    bail!("the top file gives no state to any host"; "see that top.sls exists, and that one of its targets matches")
}
