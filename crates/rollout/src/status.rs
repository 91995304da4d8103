//! Whether a host is current, and what that is judged by.

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;

use crate::budget::Availability;

/// Whether a host is current, and if not, why.
#[derive(Clone, Serialize)]
pub struct HostStatus {
    pub state: HostState,
    pub reasons: Vec<String>,
    pub configured_at: Option<Moment>,
    pub configured_by: Option<String>,
    /// That of the code which it was last configured with.
    pub commit: Option<String>,
    /// Whether that code differed from the commit.
    pub dirty: bool,
    /// Set once its health checks have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy: Option<bool>,
    /// Set once its dry runs have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<Vec<Drift>>,
    /// As far as its receipt tells.
    #[serde(skip)]
    pub availability: Availability,
    /// Whether its receipt differs from what it was compared with.
    #[serde(skip)]
    pub has_changes: bool,
    /// An earlier run in batches was meant for it, and did not get to it.
    #[serde(skip)]
    pub is_queued: bool,
}

/// A task, a state or a resource that a dry run would change.
#[derive(Clone, Serialize)]
pub struct Drift {
    pub step: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    Current,
    Unmanaged,
    Drifted,
    Outdated,
    Unfinished,
    New,
    Unreachable,
}

/// What a host's receipt is compared with. Each costs more than the one before, and exports take a compilation.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Basis {
    /// Nothing. It only says whether every step has passed on this very machine.
    Receipt,
    /// The addresses and traits of the hosts that a `watch` names.
    Watched,
    /// All that comes from other hosts, their exports included.
    Peers,
    /// The exports that the run has just published.
    Exports {
        /// One compilation served all the hosts, so what they collect is settled.
        were_compiled_together: bool,
    },
    /// All that the host would be built from now.
    Inputs,
}

impl HostStatus {
    pub fn new(state: HostState, reason: impl Into<String>) -> Self {
        Self {
            state,
            reasons: vec![reason.into()],
            configured_at: None,
            configured_by: None,
            commit: None,
            dirty: false,
            healthy: None,
            drift: None,
            availability: match state {
                HostState::New => Availability::NeverConfigured,
                HostState::Unfinished => Availability::Unfinished,
                _ => Availability::InService,
            },
            has_changes: false,
            is_queued: false,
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

    pub fn was_ever_configured(&self) -> bool {
        self.configured_at.is_some() || self.state.is_configured()
    }
}

impl HostState {
    pub const ALL: [Self; 7] = [
        Self::Current,
        Self::Unmanaged,
        Self::Drifted,
        Self::Outdated,
        Self::Unfinished,
        Self::New,
        Self::Unreachable,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Unmanaged => "unmanaged",
            Self::Drifted => "drifted",
            Self::Outdated => "outdated",
            Self::Unfinished => "unfinished",
            Self::New => "new",
            Self::Unreachable => "unreachable",
        }
    }

    /// Whether every step has passed on this very machine, and no run has left it half done since.
    pub fn is_configured(self) -> bool {
        self.is_up_to_date() || matches!(self, Self::Drifted | Self::Outdated)
    }

    /// Whether a run would have nothing new to do.
    pub fn is_up_to_date(self) -> bool {
        matches!(self, Self::Current | Self::Unmanaged)
    }
}
