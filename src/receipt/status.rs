//! Whether a host is current, and if not, why.

use tfleet_rollout::{Availability, HostState, HostStatus};

use super::format::{Attempt, AttemptStatus, Inputs, Receipt};

pub const UNMANAGED: &str = "no step has anything to do on it";

/// For the receipt of this very machine. `changes` says what differs from the inputs that it is given.
pub fn of(receipt: &Receipt, changes: impl FnOnce(&Inputs) -> Vec<String>) -> HostStatus {
    let configured = receipt.configured.as_ref();
    if configured.is_none() && receipt.attempt.is_none() && receipt.drain.is_none() {
        return HostStatus::new(HostState::New, "it has never been configured");
    }
    let mut reasons = Vec::from_iter(receipt.attempt.as_ref().map(describe));
    let mut has_changes = false;
    match (
        receipt.drain,
        configured.and_then(|configured| configured.inputs.as_ref()),
    ) {
        (Some(mark), _) if mark.is_complete => reasons.push("it is drained".to_owned()),
        (Some(_), _) => reasons.push("it may be drained".to_owned()),
        _ if receipt.is_unfinished() => {}
        (None, Some(inputs)) => {
            let changes = changes(inputs);
            has_changes = !changes.is_empty();
            reasons.extend(changes);
        }
        (None, None) if reasons.is_empty() => reasons.push("its receipt is out of reach".to_owned()),
        (None, None) => {}
    }
    let state = if receipt.is_unfinished() {
        HostState::Unfinished
    } else if reasons.is_empty() && configured.is_some_and(|configured| configured.unmanaged) {
        reasons.push(UNMANAGED.to_owned());
        HostState::Unmanaged
    } else if reasons.is_empty() {
        HostState::Current
    } else {
        HostState::Outdated
    };
    HostStatus {
        state,
        reasons,
        configured_at: configured.map(|configured| configured.time),
        configured_by: configured.map(|configured| configured.by.clone()),
        commit: configured.and_then(|configured| configured.commit.clone()),
        dirty: configured.is_some_and(|configured| configured.dirty),
        healthy: None,
        drift: None,
        availability: match receipt.drain {
            Some(mark) if mark.is_complete => Availability::Drained,
            _ if receipt.has_unfinished_steps() => Availability::Unfinished,
            Some(_) => Availability::PartlyDrained,
            None => Availability::InService,
        },
        has_changes,
        is_queued: false,
    }
}

fn describe(attempt: &Attempt) -> String {
    match &attempt.progress {
        AttemptStatus::Started => format!("a run that {} started at {} has not finished", attempt.by, attempt.time),
        AttemptStatus::Failed { step } => format!("step `{step}` failed"),
        AttemptStatus::Drained => "its before-destroy steps were started, and it is still there".to_owned(),
        AttemptStatus::Partial => "the last run did only part of the work".to_owned(),
        AttemptStatus::Incomplete => "only part of its work has been done".to_owned(),
    }
}
