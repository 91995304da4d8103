//! Which hosts an apply has just made. Under `strict`, only those may show a first host key.

use std::collections::HashSet;

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::declare::{identity, schema};
use tfleet_inventory::load;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_tools::tool::diff::FleetDiff;
use tfleet_tools::toolset;

use crate::terraform::change::Change;

pub struct AppliedPlan<'a> {
    pub change: &'a Change<'a>,
    pub diff: &'a FleetDiff,
}

impl AppliedPlan<'_> {
    /// The fleet after the apply, or after one stage of it.
    pub fn load_fleet(&self, project: &Project, target: Option<Target>) -> Result<Loaded> {
        // A rolling update also drains and checks hosts that the target leaves out.
        let target = target.filter(|_| !project.flags().within_rollout);
        let mut loaded = toolset::load_fleet_to_connect(project, target)?;
        if !project.settings().ssh.strict {
            return Ok(loaded);
        }
        let (change, plan) = (self.change, self.change.plan());
        let objects = load::state_of(project, &change.workplace.root.source(), |whole| {
            identity::of_each_object(whole.state)
        })?;
        let earlier: HashSet<String> = plan
            .managed_changes()
            .filter_map(|it| identity::of_attributes(&it.change.before))
            .collect();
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
