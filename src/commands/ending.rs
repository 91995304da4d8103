//! What several commands say of a rollout that did not finish.

use tfleet_base::error;
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_model::HostName;
use tfleet_rollout::{Action, Ending, Failure, Observation, Phase, Rollout, Shortage, StopReason};
use tfleet_tools::tool::events::{self, Report};

use super::drains::dead_flag;

/// Reports the summary. A failed host, an interrupt or a budget that has stopped the run makes the command fail.
pub fn conclude(ended: Ending, report: Report) -> Result<()> {
    let concluded = events::conclude(ended.results, report);
    match &ended.failure {
        Some(Failure::Stopped(StopReason::Blocked(shortage))) => Err(blocked(shortage, &ended.seen)),
        Some(Failure::Stopped(reason @ StopReason::WatcherBehind(host))) => {
            let error = error!("{reason}, so none of them can be spared";
                "run `tfleet configure --changed` for {host} first; in an emergency, add --ignore-budgets");
            Err(error.kind(ErrorKind::CheckFailed))
        }
        _ => concluded,
    }
}

/// The same for a command that hosts are drained for.
pub fn conclude_turns(ended: Ending, report: Report) -> Result<()> {
    let hint = "once the cause is fixed, run this again; the hosts that are drained go first";
    conclude(ended, report).map_err(|error| error.further_hint(hint))
}

pub fn blocked(shortage: &Shortage, seen: &Observation) -> Error {
    let mut lines = vec![format!("the budget is for {}", shortage.budget)];
    if let Some((name, host)) = shortage
        .missing
        .first()
        .and_then(|(name, _)| seen.hosts.get_key_value(name))
    {
        let of_receipt = host.status.as_ref().and_then(|it| it.reasons.first());
        lines.extend(
            host.unhealthy
                .as_ref()
                .or(host.unreachable.as_ref())
                .or(of_receipt)
                .map(|why| format!("{name}: {why}")),
        );
        lines.push(format!(
            "bring {name} back into service first; in an emergency, add --ignore-budgets"
        ));
    } else {
        lines.push("add hosts, or widen the budget; in an emergency, add --ignore-budgets".to_owned());
    }
    let error = Error::new(shortage.to_string()).kind(ErrorKind::CheckFailed);
    lines.iter().fold(error, |error, line| error.further_hint(line))
}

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
    let way_on = hint_for_dead_machines(rollout, &ended).unwrap_or_else(|| match ended.progress.phase {
        Phase::ReadyToApply => "run this again, or bring the hosts back with `tfleet configure --changed`".to_owned(),
        _ => "run this again".to_owned(),
    });
    conclude(ended, report).map_err(|error| error.further_hint(&format!("nothing was applied; {way_on}")))
}

/// A host that is healthy and has refused is not dead, and to skip its steps is what they are there to prevent.
pub fn hint_for_dead_machines(rollout: &Rollout, ended: &Ending) -> Option<String> {
    let is_sick = |name| ended.seen.hosts.get(name).is_some_and(|host| host.unhealthy.is_some());
    let may_be_dead = match ended.failure {
        Some(Failure::Stopped(StopReason::Unreachable)) => true,
        Some(Failure::Stopped(StopReason::HostsFailed { .. })) => {
            matches!(ended.progress.phase, Phase::Drained | Phase::ReadyToApply)
                && ended.progress.failed.iter().all(is_sick)
        }
        _ => false,
    };
    if !may_be_dead {
        return None;
    }
    let named = rollout.dead.iter().filter(|name| ended.seen.hosts.contains_key(*name));
    let names = Vec::from_iter(named.chain(&ended.progress.failed).map(HostName::as_str));
    Some(format!(
        "if a machine is dead already, go without its steps: {}",
        dead_flag(&names)
    ))
}
