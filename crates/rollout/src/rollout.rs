//! What a command is going to do. It is made once, before the question, and holds no secret.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tfleet_model::{HostName, ResourceAddress};

use crate::policy::RolloutPolicy;
use crate::staging::{Staging, UnitId};

#[derive(Deserialize, Serialize)]
pub struct Rollout {
    pub apply: Apply,
    /// The machines that are disrupted, by tier and name, and then those that only come.
    pub units: Vec<Unit>,
    /// The hosts that go without a drain.
    pub dead: BTreeSet<HostName>,
    pub work: Work,
    pub policy: RolloutPolicy,
    /// Whether what a step does on one host depends on what the others export.
    pub has_collectors: bool,
}

/// What becomes of Terraform's plan.
#[derive(Deserialize, Serialize)]
pub enum Apply {
    Nothing,
    AtOnce {
        /// The hosts that the command is for, before the apply or after it.
        selected: Vec<HostName>,
    },
    InStages(Box<Staging>),
}

/// What the selected hosts get.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Work {
    Nothing,
    /// One command, with no wait before it and no receipt after it.
    Command,
    /// One command, between the drain and the health checks. Each host keeps its receipt.
    CommandInTurn,
    DryRun(Scope),
    Steps(Scope),
    /// Only some of the steps, or steps with further arguments.
    SomeSteps(Scope),
}

/// Which of the selected hosts get the steps.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Scope {
    All,
    /// Those that are new or unfinished, and their watchers.
    Changed,
    /// Those that are not current.
    Outdated,
}

/// A machine, with the hosts on it.
#[derive(Deserialize, Serialize)]
pub struct Unit {
    /// Empty for a machine that is no host of the fleet.
    pub hosts: Vec<HostName>,
    /// The objects whose end is that of the machine.
    pub objects: Vec<ResourceAddress>,
    /// What the machine holds and the plan changes, such as its disk.
    pub parts: Vec<ResourceAddress>,
    pub declarations: Vec<ResourceAddress>,
    /// That of its first object.
    pub block: String,
    pub disruption: Disruption,
    /// No unit goes before one of a lower tier.
    pub tier: usize,
    /// Terraform failed to make it.
    pub is_tainted: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Disruption {
    /// It takes no place in a batch, and comes as soon as these are replaced.
    Create {
        after: Vec<UnitId>,
    },
    /// The machine or one of its parts is changed in place.
    Restart,
    /// The same after its own turn, if it lists machines that go only after that.
    RestartAgain,
    Replace,
    Destroy,
}

impl Work {
    pub(crate) fn scope(self) -> Option<Scope> {
        match self {
            Self::Nothing => None,
            Self::Command | Self::CommandInTurn => Some(Scope::All),
            Self::DryRun(scope) | Self::Steps(scope) | Self::SomeSteps(scope) => Some(scope),
        }
    }

    pub(crate) fn has_steps(self) -> bool {
        matches!(self, Self::Steps(_) | Self::SomeSteps(_))
    }

    /// Whether it finishes what an apply has begun, in this run or an earlier one.
    pub(crate) fn follows_terraform(self) -> bool {
        self == Self::Nothing || self.has_steps()
    }
}

impl Rollout {
    pub(crate) fn staging(&self) -> Option<&Staging> {
        match &self.apply {
            Apply::InStages(staging) => Some(staging),
            _ => None,
        }
    }

    pub fn is_in_stages(&self) -> bool {
        self.staging().is_some()
    }

    pub(crate) fn applies(&self) -> bool {
        !matches!(self.apply, Apply::Nothing)
    }

    /// The units that are taken in batches.
    pub fn disrupted_units(&self) -> &[Unit] {
        let is_disrupted = |unit: &Unit| !matches!(unit.disruption, Disruption::Create { .. });
        &self.units[..self.units.partition_point(is_disrupted)]
    }

    /// Those that a new machine waits for.
    pub(crate) fn awaited_units(&self) -> BTreeSet<UnitId> {
        let new_machines = &self.units[self.disrupted_units().len()..];
        new_machines.iter().flat_map(Unit::awaited).copied().collect()
    }

    /// Whether every selected host is to get every step, whatever its receipt says.
    pub(crate) fn is_for_all(&self) -> bool {
        self.work == Work::Steps(Scope::All)
    }

    /// Whether it is so whatever happens to the other hosts. One that the run never gets to is then unfinished.
    pub fn takes_up_all(&self) -> bool {
        self.is_for_all() && self.policy.is_all_at_once()
    }

    /// Whether Terraform writes the `tfleet` output with each stage. It does if that depends on any resource.
    pub fn stages_write_output(&self) -> bool {
        self.staging()
            .is_some_and(|it| it.graph.ancestors_of_output(tfleet_model::OUTPUT).next().is_some())
    }

    /// Sorted.
    pub fn hosts_of(&self, units: impl IntoIterator<Item = UnitId>) -> Vec<HostName> {
        let mut hosts = Vec::from_iter(units.into_iter().flat_map(|id| &self.units[id].hosts).cloned());
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }

    /// Those of the units' hosts, or of their machines where they have none.
    pub fn names_of(&self, units: &[UnitId]) -> Vec<&str> {
        units.iter().flat_map(|&id| self.units[id].names()).collect()
    }
}

impl Unit {
    pub(crate) fn new(hosts: Vec<HostName>, disruption: Disruption) -> Self {
        Self {
            hosts,
            objects: Vec::new(),
            parts: Vec::new(),
            declarations: Vec::new(),
            block: String::new(),
            disruption,
            tier: 0,
            is_tainted: false,
        }
    }

    pub(crate) fn awaited(&self) -> &[UnitId] {
        match &self.disruption {
            Disruption::Create { after } => after,
            _ => &[],
        }
    }

    pub fn names(&self) -> Vec<&str> {
        if self.hosts.is_empty() {
            return self.objects.iter().map(ResourceAddress::as_str).collect();
        }
        self.hosts.iter().map(HostName::as_str).collect()
    }
}

impl Disruption {
    /// Whether the machine that is there now ends.
    pub fn ends_machine(&self) -> bool {
        matches!(self, Self::Replace | Self::Destroy)
    }
}
