//! What a command is going to do. It is made once, before the question, and holds no secret.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tfleet_model::{HostName, ResourceAddress};

use crate::policy::RolloutPolicy;
use crate::staging::{Staging, UnitId};

#[derive(Deserialize, Serialize)]
pub struct Rollout {
    pub apply: Apply,
    /// The machines that go, by tier and name, and then those that only come.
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
    InStages(Staging),
}

/// What the selected hosts get.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Work {
    Nothing,
    /// One command, with no wait before it and no receipt after it.
    Command,
    DryRun(Scope),
    Steps(Scope),
    /// Only some of the steps, or steps with further arguments.
    SomeSteps(Scope),
    /// After each apply, the steps on the new machines and then on the hosts that this has outdated.
    Rolling,
}

/// Which of the selected hosts get the steps.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Scope {
    All,
    /// Those that are new or unfinished.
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
    pub declarations: Vec<ResourceAddress>,
    pub disruption: Disruption,
    /// No unit goes before one of a lower tier.
    pub tier: usize,
    /// Terraform failed to make it.
    pub is_tainted: bool,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub enum Disruption {
    /// It takes no place in a batch, and comes as soon as these are replaced.
    Create {
        after: Vec<UnitId>,
    },
    Replace,
    Destroy,
}

impl Rollout {
    pub(crate) fn staging(&self) -> Option<&Staging> {
        match &self.apply {
            Apply::InStages(staging) => Some(staging),
            _ => None,
        }
    }

    /// The units that are taken in batches.
    pub fn leaving_units(&self) -> &[Unit] {
        let leaves = |unit: &Unit| !matches!(unit.disruption, Disruption::Create { .. });
        &self.units[..self.units.partition_point(leaves)]
    }

    /// Those that a new machine waits for.
    pub(crate) fn awaited_units(&self) -> BTreeSet<UnitId> {
        self.units.iter().flat_map(Unit::awaited).copied().collect()
    }

    /// Whether the run is meant for each selected host, whatever happens to the others. One that it never gets to is
    /// then unfinished.
    pub fn takes_up_all(&self) -> bool {
        self.work == Work::Steps(Scope::All) && self.policy.is_all_at_once()
    }

    /// Whether Terraform writes the `tfleet` output with each stage. It does if that depends on any resource.
    pub fn stages_write_output(&self) -> bool {
        self.staging()
            .is_some_and(|it| it.graph.ancestors_of_output(tfleet_model::OUTPUT).next().is_some())
    }

    /// Those of the units' hosts, or of their machines where they have none.
    pub fn names_of(&self, units: &[UnitId]) -> Vec<&str> {
        units.iter().flat_map(|&id| self.units[id].names()).collect()
    }
}

impl Unit {
    pub(crate) fn awaited(&self) -> &[UnitId] {
        match &self.disruption {
            Disruption::Create { after } => after,
            Disruption::Replace | Disruption::Destroy => &[],
        }
    }
    pub fn names(&self) -> Vec<&str> {
        if self.hosts.is_empty() {
            return self.objects.iter().map(ResourceAddress::as_str).collect();
        }
        self.hosts.iter().map(HostName::as_str).collect()
    }
}
