//! Whether a host is current, and if not, why.

use serde::Serialize;
use tfleet_base::clock::Moment;

use super::format::{Attempt, AttemptStatus, Inputs, Receipt};

pub const UNMANAGED: &str = "no step has anything to do on it";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    Current,
    Unmanaged,
    Outdated,
    Unfinished,
    New,
    Unreachable,
}

impl HostState {
    pub const ALL: [Self; 6] = [
        Self::Current,
        Self::Unmanaged,
        Self::Outdated,
        Self::Unfinished,
        Self::New,
        Self::Unreachable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Unmanaged => "unmanaged",
            Self::Outdated => "outdated",
            Self::Unfinished => "unfinished",
            Self::New => "new",
            Self::Unreachable => "unreachable",
        }
    }

    /// Whether every step has passed on this very machine, and no run has left it half done since.
    pub fn is_configured(self) -> bool {
        self.is_up_to_date() || self == Self::Outdated
    }

    /// Whether a run would have nothing new to do.
    pub fn is_up_to_date(self) -> bool {
        matches!(self, Self::Current | Self::Unmanaged)
    }
}

#[derive(Serialize)]
pub struct HostStatus {
    pub state: HostState,
    pub reasons: Vec<String>,
    pub configured_at: Option<Moment>,
    pub configured_by: Option<String>,
}

impl HostStatus {
    pub fn new(state: HostState, reason: impl Into<String>) -> Self {
        Self {
            state,
            reasons: vec![reason.into()],
            configured_at: None,
            configured_by: None,
        }
    }

    /// For the receipt of this very machine. `changes` says what differs from the inputs that it is given.
    pub(super) fn of(receipt: &Receipt, changes: impl FnOnce(&Inputs) -> Vec<String>) -> Self {
        let configured = receipt.configured.as_ref();
        let mut reasons = Vec::from_iter(receipt.attempt.as_ref().map(describe));
        if !receipt.is_unfinished() {
            match configured.and_then(|configured| configured.inputs.as_ref()) {
                Some(inputs) => reasons.extend(changes(inputs)),
                None if reasons.is_empty() => reasons.push("its receipt is out of reach".to_owned()),
                None => {}
            }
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
        Self {
            state,
            reasons,
            configured_at: configured.map(|configured| configured.time),
            configured_by: configured.map(|configured| configured.by.clone()),
        }
    }

    /// The same host, with a verdict that does not come from its receipt.
    pub fn overruled(self, state: HostState, reason: impl Into<String>) -> Self {
        Self {
            state,
            reasons: vec![reason.into()],
            ..self
        }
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
