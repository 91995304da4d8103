//! What a rolling update takes one at a time: a machine that goes, with the hosts on it.

use std::collections::{HashMap, HashSet};

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_model::plan::ResourceChange;
use tfleet_tools::tool::diff::{FleetDiff, HostAction};

use super::resources::{Resource, Resources};
use crate::rollout::diff::ObjectsByHost;

#[derive(Default)]
pub struct Unit<'a> {
    /// Empty for a machine that is no host of the fleet.
    pub hosts: Vec<&'a str>,
    /// Those whose end is that of the machine.
    pub objects: Vec<&'a Resource<'a>>,
    pub declarations: Vec<&'a Resource<'a>>,
    /// False if nothing comes in its place.
    pub is_replaced: bool,
}

impl<'a> Unit<'a> {
    pub fn names(&self) -> Vec<&'a str> {
        if self.hosts.is_empty() {
            return self.objects.iter().map(|object| object.name()).collect();
        }
        self.hosts.clone()
    }

    /// Terraform heeds no target in an instance of a module that is removed. Any plan that takes in one of the module's
    /// blocks destroys that block's resources in all such instances.
    pub fn cannot_wait(&self, resources: &Resources) -> bool {
        self.objects
            .iter()
            .any(|it| it.planned.has_lost_its_module() && resources.graph.is_in_code(&it.block))
    }

    /// For a block other than its own.
    pub fn depends_on(&self, block: &str, resources: &Resources) -> bool {
        let is_own = self.objects.iter().any(|it| it.block == block);
        !is_own
            && self
                .objects
                .iter()
                .any(|it| resources.graph.depends_on(&it.block, block))
    }

    fn absorb(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        for object in other.objects {
            if !self.objects.iter().any(|own| own.id == object.id) {
                self.objects.push(object);
            }
        }
        self.declarations.extend(other.declarations);
        self.is_replaced |= other.is_replaced;
    }
}

pub fn objects_of<'a>(units: &[Unit<'a>]) -> impl Iterator<Item = &'a Resource<'a>> {
    units.iter().flat_map(|unit| unit.objects.iter().copied())
}

/// The machines of a plan, whether they go or not.
pub struct Machines<'a> {
    pub units: Vec<Unit<'a>>,
    /// The ids of the objects that hosts are.
    pub of_hosts: HashSet<usize>,
    /// The blocks whose instances are machines.
    pub blocks: HashSet<&'a str>,
}

impl<'a> Machines<'a> {
    pub fn find(
        project: &Project,
        resources: &'a Resources<'a>,
        diff: &'a FleetDiff,
        objects: &ObjectsByHost<'a>,
    ) -> Result<Self> {
        let all_objects = objects.all().flat_map(|(_, own)| own.machine.iter().copied());
        let all_objects: Vec<&Resource> = all_objects.map(|it| resources.of_confirmed(it)).collect();
        let mut machines = Self {
            units: Vec::new(),
            of_hosts: all_objects.iter().map(|object| object.id).collect(),
            blocks: all_objects.iter().map(|object| object.block.as_str()).collect(),
        };
        let types = MachineTypes::new(&project.settings().discovery)?;
        let of_known_type = resources
            .all
            .iter()
            .filter(|it| types.types.contains_key(&it.planned.kind));
        machines.blocks.extend(of_known_type.map(|it| it.block.as_str()));

        let mut units = Vec::new();
        for host in diff.leaving() {
            let own = objects.of_host(host);
            let resolve = |planned: &ResourceChange| resources.of_confirmed(planned);
            let mut unit = Unit {
                hosts: vec![host],
                objects: own.lost().map(resolve).collect(),
                declarations: own.declarations.iter().copied().map(resolve).collect(),
                is_replaced: diff.hosts[host].action == HostAction::Replace,
            };
            if unit.objects.is_empty() {
                unit.objects = unit
                    .declarations
                    .iter()
                    .flat_map(|it| lost_dependencies(resources, it))
                    .collect();
            }
            unit.is_replaced |= unit.objects.iter().any(|object| object.change().creates());
            units.push(unit);
        }
        machines.units = merge_those_on_one_machine(units);
        machines.add_those_without_hosts(resources);
        Ok(machines)
    }

    fn add_those_without_hosts(&mut self, resources: &'a Resources<'a>) {
        let taken: HashSet<usize> = objects_of(&self.units).map(|object| object.id).collect();
        for resource in resources
            .current()
            .filter(|it| it.change().deletes() && !taken.contains(&it.id))
        {
            if self.blocks.contains(resource.block.as_str()) && !self.of_hosts.contains(&resource.id) {
                self.units.push(Unit {
                    objects: vec![resource],
                    is_replaced: resource.change().creates(),
                    ..Unit::default()
                });
            }
        }
    }
}

/// Where nothing else tells a host's machine, it is what goes among the declaration's dependencies with its keys.
fn lost_dependencies<'a>(resources: &'a Resources<'a>, declaration: &Resource) -> Vec<&'a Resource<'a>> {
    let dependencies = resources
        .graph
        .ancestors(&declaration.block)
        .flat_map(|block| resources.in_block(block));
    let keys = declaration.address.keys();
    dependencies
        .filter(|it| it.change().deletes() && !it.is_declaration() && it.address.keys() == keys)
        .collect()
}

fn merge_those_on_one_machine(units: Vec<Unit<'_>>) -> Vec<Unit<'_>> {
    let mut merged: Vec<Unit> = Vec::new();
    let mut owners: HashMap<usize, usize> = HashMap::new();
    for mut unit in units {
        let sharers: Vec<usize> = unit
            .objects
            .iter()
            .filter_map(|it| owners.get(&it.id).copied())
            .collect();
        for sharer in sharers {
            unit.absorb(std::mem::take(&mut merged[sharer]));
        }
        unit.hosts.sort_unstable();
        owners.extend(unit.objects.iter().map(|object| (object.id, merged.len())));
        merged.push(unit);
    }
    merged.retain(|unit| !unit.hosts.is_empty());
    merged
}
