//! The passes over the hosts that follow an apply, and which hosts each is for.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tfleet_model::HostName;

use crate::Scope;
use crate::observation::Basis;
use crate::policy::RolloutPolicy;
use crate::rollout::{Rollout, Work};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Pass {
    /// The hosts that the apply has given a machine. They serve nobody yet, so all are taken at once.
    Arrivals,
    Selected(Scope),
}

#[derive(Clone, Deserialize, Serialize)]
pub struct PassProgress {
    pub pass: Pass,
    /// The hosts that it may work on, sorted, each with what decides whether it does. `None` decides for it.
    pub candidates: Vec<(HostName, Option<Basis>)>,
    /// Those that it works on, once that is known.
    pub hosts: Vec<HostName>,
    /// It has come to the hosts that must follow the exports that it published.
    pub follows_exports: bool,
    pub queue: Queue,
}

/// The hosts of a pass whose batches are still to come.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Queue {
    pub hosts: VecDeque<HostName>,
    /// How many it began with.
    pub total: usize,
    pub batches_done: usize,
    /// Those of them that never answered. Each counts as failed once its batch has come.
    pub failed_ahead: BTreeSet<HostName>,
}

impl Pass {
    pub fn is_all_at_once(self, rollout: &Rollout) -> bool {
        self == Self::Arrivals || rollout.policy.is_all_at_once()
    }

    pub fn policy(self, rollout: &Rollout) -> &RolloutPolicy {
        static AT_ONCE: RolloutPolicy = RolloutPolicy {
            batch: Vec::new(),
            max_failures: None,
        };
        if self == Self::Arrivals {
            &AT_ONCE
        } else {
            &rollout.policy
        }
    }

    /// Whether each of its hosts is unfinished from the start, so that a kill loses none.
    pub fn takes_up_hosts(self, rollout: &Rollout) -> bool {
        self == Self::Arrivals || rollout.takes_up_all()
    }

    /// Whether it is the one pass of a run that is for every selected host.
    pub fn is_for_all(self, rollout: &Rollout) -> bool {
        self == Self::Selected(Scope::All) && rollout.work != Work::Rolling
    }
}
