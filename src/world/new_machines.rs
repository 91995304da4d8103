//! Which hosts an apply has just made. Under `strict`, only those may show a first host key.

use std::collections::{HashMap, HashSet};

use tfleet_base::error::Result;
use tfleet_config::{Project, Source};
use tfleet_inventory::declare::{identity, schema};
use tfleet_inventory::load;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::plan::{Plan, ResourceChange};
use tfleet_rollout::DisruptedHost;
use tfleet_tools::tool::diff::FleetDiff;
use tfleet_tools::toolset;

use crate::terraform::change::Change;

pub struct AppliedPlan<'a> {
    plan: &'a Plan,
    diff: &'a FleetDiff,
    source: Source,
    /// The fingerprints of the objects that there were before it.
    earlier: HashSet<String>,
    /// Those of them that the rollout which this one goes on with has made.
    made_before: HashSet<String>,
    /// Those of the objects that end with each host's machine.
    pub ending: HashMap<HostName, Vec<String>>,
}

impl<'a> AppliedPlan<'a> {
    pub fn new(change: &'a Change, diff: &'a FleetDiff, disrupted: &[DisruptedHost]) -> Self {
        let id_of = |object: &ResourceChange| identity::of_attributes(&object.change.before);
        let plan = change.plan();
        let mut ending = HashMap::new();
        for host in disrupted {
            ending.insert(
                host.name.clone(),
                host.objects.iter().filter_map(|it| id_of(it)).collect(),
            );
        }
        let objects = plan
            .managed_changes()
            .filter(|it| schema::resource_type(&it.kind).is_none());
        Self {
            plan,
            diff,
            source: change.workplace.root.source(),
            earlier: objects.filter_map(id_of).collect(),
            made_before: change.resume.made(),
            ending,
        }
    }

    /// For a host that the fleet did not have.
    pub fn had_machine_of(&self, host: &Host) -> bool {
        host.machine()
            .fingerprints()
            .iter()
            .any(|part| self.earlier.contains(part))
    }
    /// The fleet after the apply, or after one stage of it.
    pub fn load_fleet(&self, project: &Project, target: Option<Target>) -> Result<Loaded> {
        // A rollout also drains and checks hosts that the target leaves out.
        let target = target.filter(|_| !project.flags().overrides.rolls);
        let mut loaded = toolset::load_fleet_to_connect(project, target)?;
        if !project.settings().ssh.strict {
            return Ok(loaded);
        }
        loaded.fleet.note_new_machines(&self.made_before);
        let (plan, earlier) = (self.plan, &self.earlier);
        let objects = load::state_of(project, &self.source, |whole| identity::of_each_object(whole.state))?;
        // To declare a host is not to make its machine.
        let created = plan
            .current_changes()
            .filter(|it| it.change.creates() && schema::resource_type(&it.kind).is_none());
        let created: Vec<&Option<String>> = created.filter_map(|it| objects.get(&it.address)).collect();
        let made: HashSet<&String> = created
            .iter()
            .copied()
            .flatten()
            .filter(|it| !earlier.contains(*it))
            .collect();
        let all: HashSet<&String> = objects.values().flatten().collect();
        let arriving: HashSet<&str> = self.diff.arriving().collect();

        for host in loaded.fleet.hosts.values() {
            let machine = host.machine().fingerprints();
            let is_unidentified = !machine.iter().any(|part| all.contains(part));
            let is_new = if is_unidentified {
                arriving.contains(&*host.name) && !created.is_empty()
            } else {
                machine.iter().any(|part| made.contains(part))
            };
            if is_new {
                loaded.fleet.new_machines.insert(host.name.clone());
            }
        }
        Ok(loaded)
    }
}
