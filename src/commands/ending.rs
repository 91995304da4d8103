//! What several commands say of a rollout that did not finish.

use tfleet_base::error::{Error, Result};
use tfleet_model::HostName;
use tfleet_rollout::{Action, Ending, Failure, Rollout, StopReason};
use tfleet_tools::tool::events::{self, Report};

use crate::world::drain::dead_flag;

/// The steps have all passed, and a tool's server could not be brought up to date.
pub fn error_of_servers(ended: &Ending) -> Option<Error> {
    match (&ended.failure, &ended.progress.in_flight) {
        (Some(Failure::Error(error)), Some(Action::Enroll)) => Some(
            error
                .clone()
                .further_hint("the steps are done; after that, run this again with --changed"),
        ),
        _ => None,
    }
}

pub fn has_apply_begun(ended: &Ending) -> bool {
    ended.progress.applied.is_some() || matches!(ended.progress.in_flight, Some(Action::Apply { .. }))
}

/// For a plan that was to be applied at once, and whose apply never began.
pub fn before_apply(rollout: &Rollout, ended: Ending, report: Report) -> Result<()> {
    if let Some(Failure::Error(error)) = ended.failure {
        return Err(error.further_hint("nothing was applied"));
    }
    let way_on = hint_for_dead_machines(rollout, &ended)
        .unwrap_or_else(|| "run this again, or bring the hosts back with `tfleet configure --changed`".to_owned());
    events::conclude(ended.results, report).map_err(|error| error.hint(format!("nothing was applied; {way_on}")))
}

/// A host that answered and refused is not dead, and to skip its steps is what they are there to prevent.
pub fn hint_for_dead_machines(rollout: &Rollout, ended: &Ending) -> Option<String> {
    if !matches!(ended.failure, Some(Failure::Stopped(StopReason::Unreachable))) {
        return None;
    }
    let named = rollout.dead.iter().filter(|name| ended.seen.hosts.contains_key(*name));
    let names = Vec::from_iter(named.chain(&ended.progress.failed).map(HostName::as_str));
    Some(format!(
        "if a machine is dead already, go without its steps: {}",
        dead_flag(&names)
    ))
}
