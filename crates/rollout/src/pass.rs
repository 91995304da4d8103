//! The passes over the hosts that follow an apply, and what makes a host need the steps in one.

use serde::{Deserialize, Serialize};
use tfleet_model::HostName;

use crate::observation::HostObservation;
use crate::queue::Queue;
use crate::rollout::Scope;
use crate::status::Basis;

/// Each stage of a plan that is applied in stages has the first three, and its last stage has all.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Pass {
    /// The hosts that the apply has made or restarted. They serve nobody, so they are not held back.
    Arrivals,
    /// Those that should be well before the next machine goes. Any that cannot be spared is left for later.
    Repairs,
    /// Those that must keep up with the hosts that the apply has changed.
    Watchers,
    Selected(Scope),
}

/// When a host gets the steps.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Need {
    Always,
    /// Unless it answers, and is up to date by this basis.
    UnlessCurrent(Basis),
    /// If it is new or unfinished, or has changes. For one that does not answer, the record decides.
    UnlessFinished(Basis),
    /// Only if it answers, and has changes. So an old machine that is down does not hold up the new ones.
    IfChanged(Basis),
}

pub type Candidate = (HostName, Need);

#[derive(Clone, Deserialize, Serialize)]
pub struct PassProgress {
    pub pass: Pass,
    /// The hosts that it may work on, sorted.
    pub candidates: Vec<Candidate>,
    /// Those that it works on, once that is known.
    pub hosts: Vec<HostName>,
    /// The same, or else those that follow the exports.
    pub due: Vec<HostName>,
    /// It has come to the hosts that must follow the exports that it published.
    pub follows_exports: bool,
    pub queue: Queue,
}

impl Need {
    pub(crate) fn basis(self) -> Option<Basis> {
        match self {
            Self::Always => None,
            Self::UnlessCurrent(basis) | Self::UnlessFinished(basis) | Self::IfChanged(basis) => Some(basis),
        }
    }

    pub(crate) fn holds_for(self, host: &HostObservation) -> bool {
        let Some(status) = &host.status else { return true };
        let answers = host.unreachable.is_none();
        match self {
            Self::Always => true,
            Self::UnlessCurrent(Basis::Inputs) => !answers || !status.state.is_up_to_date(),
            Self::UnlessCurrent(_) => !answers || !status.state.is_configured() || status.has_changes,
            Self::UnlessFinished(_) => !status.state.is_configured() || status.is_queued || status.has_changes,
            Self::IfChanged(_) => answers && status.has_changes,
        }
    }
}
