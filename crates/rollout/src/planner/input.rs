//! All that a rollout is planned from.

use std::collections::BTreeSet;

use tfleet_base::digest::Keyed;
use tfleet_model::HostName;
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan, ResourceChange};

use crate::observation::Observation;
use crate::policy::RolloutPolicy;
use crate::rollout::Work;

pub struct PlanningInput<'a> {
    pub work: Work,
    /// As the flags and the settings give it.
    pub policy: RolloutPolicy,
    /// How many hosts are worked on at once.
    pub parallelism: usize,
    pub has_collectors: bool,
    pub seen: &'a Observation,
    /// `None` for a command that does not run Terraform.
    pub confirmed: Option<ConfirmedPlan<'a>>,
}

/// The plan that the user is asked about, and what it means for the hosts.
pub struct ConfirmedPlan<'a> {
    pub plan: &'a Plan,
    pub leaving: Vec<LeavingHost<'a>>,
    /// Those that go without a drain.
    pub dead: BTreeSet<HostName>,
    /// The hosts that the command is for, before the apply or after it.
    pub selected: Vec<HostName>,
    /// `None` to apply it at once.
    pub staging: Option<StagingInput<'a>>,
}

/// A host whose machine the plan destroys or replaces.
pub struct LeavingHost<'a> {
    pub name: HostName,
    /// Those whose end is that of its machine.
    pub objects: Vec<&'a ResourceChange>,
    pub declarations: Vec<&'a ResourceChange>,
    /// False if it leaves the fleet.
    pub is_replaced: bool,
}

pub struct StagingInput<'a> {
    pub graph: &'a Graph,
    /// The objects that each host is, whether or not they change.
    pub objects_of_hosts: Vec<(HostName, &'a ResourceChange)>,
    /// The resource types that are known to be machines.
    pub machine_types: &'a [&'a str],
    /// Those of the logical resources, which only declare something of the fleet.
    pub declaration_types: &'a [&'a str],
    /// For the fingerprints of the plan's values.
    pub key: &'a Keyed,
}

impl<'a> PlanningInput<'a> {
    /// For work on all hosts at once, with no Terraform.
    pub fn of(work: Work, seen: &'a Observation) -> Self {
        Self {
            work,
            policy: RolloutPolicy::default(),
            parallelism: 1,
            has_collectors: false,
            seen,
            confirmed: None,
        }
    }
}
