//! What is known of the hosts just now. Decisions are made from this, and never from what was true at the start.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::maps::QuickMap;
use tfleet_model::HostName;

#[derive(Clone, Default)]
pub struct Observation {
    /// The fleet as it was last read.
    pub hosts: QuickMap<HostName, HostObservation>,
    /// Those that the command is for, sorted.
    pub selected: Vec<HostName>,
    pub is_interrupted: bool,
}

#[derive(Clone, Default)]
pub struct HostObservation {
    pub has_drain: bool,
    /// Why it did not answer when it was last asked.
    pub unreachable: Option<String>,
    /// `None` until it has been asked.
    pub status: Option<HostStatus>,
}

/// A host in a read of the fleet.
pub struct FleetHost {
    pub name: HostName,
    pub is_selected: bool,
    /// Whether any `before-destroy` step is for it.
    pub has_drain: bool,
    /// Whether its vars differ from those of the read before.
    pub has_other_vars: bool,
}

/// Whether a host is current, and if not, why.
#[derive(Clone, Serialize)]
pub struct HostStatus {
    pub state: HostState,
    pub reasons: Vec<String>,
    pub configured_at: Option<Moment>,
    pub configured_by: Option<String>,
    /// It is unfinished because a `before-destroy` step failed, so it may well be in service.
    #[serde(skip)]
    pub has_failed_drain: bool,
}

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

/// What a host's receipt is compared with. Each costs more than the one before, and exports take a compilation.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Basis {
    /// Nothing. It only says whether every step has passed on this very machine.
    Receipt,
    /// What comes from other hosts: their addresses, traits and exports.
    Peers,
    /// The exports that the run has just published.
    Exports {
        /// One compilation served all the hosts, so what they collect is settled.
        were_compiled_together: bool,
    },
    /// All that the host would be built from now.
    Inputs,
}

impl Observation {
    pub fn of(fleet: Vec<FleetHost>) -> Self {
        let mut seen = Self::default();
        seen.update_fleet(fleet);
        seen
    }

    /// Keeps what is known of the hosts that stay, and returns those that are new to the fleet.
    pub(crate) fn update_fleet(&mut self, fleet: Vec<FleetHost>) -> BTreeSet<HostName> {
        let mut earlier = std::mem::take(&mut self.hosts);
        let mut arrivals = BTreeSet::new();
        self.hosts.reserve(fleet.len());
        self.selected.clear();
        for host in fleet {
            let mut known = earlier.swap_remove(&host.name).unwrap_or_else(|| {
                arrivals.insert(host.name.clone());
                HostObservation::default()
            });
            known.has_drain = host.has_drain;
            if host.is_selected {
                self.selected.push(host.name.clone());
            }
            self.hosts.insert(host.name, known);
        }
        self.selected.sort_unstable();
        arrivals
    }

    pub(crate) fn status_of(&self, host: &HostName) -> Option<&HostStatus> {
        self.hosts.get(host)?.status.as_ref()
    }

    pub(crate) fn state_of(&self, host: &HostName) -> Option<HostState> {
        Some(self.status_of(host)?.state)
    }

    pub fn is_unreachable(&self, host: &HostName) -> bool {
        self.hosts.get(host).is_some_and(|it| it.unreachable.is_some())
    }
}

impl HostStatus {
    pub fn new(state: HostState, reason: impl Into<String>) -> Self {
        Self {
            state,
            reasons: vec![reason.into()],
            configured_at: None,
            configured_by: None,
            has_failed_drain: false,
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

impl Basis {
    /// Whether a host that is in this state by this basis needs the steps.
    pub(crate) fn calls_for_steps(self, state: HostState) -> bool {
        match self {
            Self::Receipt => !state.is_configured(),
            Self::Peers | Self::Exports { .. } => state == HostState::Outdated,
            Self::Inputs => !state.is_up_to_date(),
        }
    }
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
