//! All that a rollout is planned from.

use std::collections::{BTreeSet, HashSet};

use tfleet_base::digest::Keyed;
use tfleet_model::HostName;
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan, ResourceChange};

use crate::observation::Observation;
use crate::policy::RolloutPolicy;
use crate::rollout::{Disruption, Work};

pub struct PlanningInput<'a> {
    pub work: Work,
    /// As the flags and the settings give it.
    pub policy: RolloutPolicy,

    pub has_collectors: bool,
    pub seen: &'a Observation,
    /// `None` for a command that does not run Terraform.
    pub confirmed: Option<ConfirmedPlan<'a>>,
}

/// The plan that the user is asked about, and what it means for the hosts.
pub struct ConfirmedPlan<'a> {
    pub plan: &'a Plan,
    pub disrupted: Vec<DisruptedHost<'a>>,
    /// Those that go without a drain.
    pub dead: BTreeSet<HostName>,
    /// The hosts that the command is for, before the apply or after it.
    pub selected: Vec<HostName>,
    /// `None` to apply it at once.
    pub staging: Option<StagingInput<'a>>,
}

/// A host whose machine the plan destroys, replaces or restarts.
#[derive(Clone)]
pub struct DisruptedHost<'a> {
    pub name: HostName,
    pub disruption: Disruption,
    /// Those that are its machine. For one that ends, those whose end is that of the machine.
    pub objects: Vec<&'a ResourceChange>,
    /// What the machine holds and the plan changes.
    pub parts: Vec<&'a ResourceChange>,
    pub declarations: Vec<&'a ResourceChange>,
}

pub struct StagingInput<'a> {
    pub graph: &'a Graph,
    /// The objects that each host is, whether or not they change.
    pub objects_of_hosts: Vec<(HostName, &'a ResourceChange)>,
    pub types: &'a ResourceTypes,
    /// For the fingerprints of the plan's values.
    pub key: &'a Keyed,
}

#[derive(Default)]
pub struct ResourceTypes {
    /// Those that are known to be machines.
    pub machines: HashSet<String>,
    /// Those of the logical resources, which only declare something of the fleet.
    pub declarations: HashSet<String>,
    /// Those of the data sources that discovery takes a machine's values from.
    pub data_sources: HashSet<String>,
}

impl DisruptedHost<'_> {
    pub fn new(name: HostName, disruption: Disruption) -> Self {
        Self {
            name,
            disruption,
            objects: Vec::new(),
            parts: Vec::new(),
            declarations: Vec::new(),
        }
    }
}

impl<'a> PlanningInput<'a> {
    /// For work on all hosts at once, with no Terraform.
    pub fn of(work: Work, seen: &'a Observation) -> Self {
        Self {
            work,
            policy: RolloutPolicy::default(),

            has_collectors: false,
            seen,
            confirmed: None,
        }
    }
}
