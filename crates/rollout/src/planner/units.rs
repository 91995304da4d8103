//! What a rolling update takes one at a time: a machine that goes, with the hosts on it.

use std::collections::{BTreeSet, HashMap, HashSet};

use tfleet_model::plan::{Cause, ResourceChange};
use tfleet_model::{HostName, ResourceAddress};

use super::input::{LeavingHost, StagingInput};
use super::resources::{PlannedResource, Resources};
use crate::rollout::{Disruption, Unit};

#[derive(Default)]
pub struct LeavingMachine<'a> {
    hosts: Vec<HostName>,
    pub objects: Vec<&'a PlannedResource<'a>>,
    pub declarations: Vec<&'a PlannedResource<'a>>,
    pub is_replaced: bool,
}

/// The machines of a plan, whether they go or not.
pub struct Machines<'a> {
    /// In the order of the rollout's units.
    pub units: Vec<LeavingMachine<'a>>,
    /// The ids of the objects that hosts are.
    pub of_hosts: HashSet<usize>,
    /// The blocks whose instances are machines.
    pub blocks: HashSet<&'a str>,
}

/// The tiers, from first to last. A machine is replaced after those that it depends on, and destroyed before them.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Order {
    CannotWait,
    Replaced { depth: usize },
    Destroyed { depth: std::cmp::Reverse<usize> },
}

/// For a plan that is applied at once.
pub fn of_host_alone(host: &LeavingHost) -> Unit {
    unit_of(
        vec![host.name.clone()],
        &host.objects,
        &host.declarations,
        host.is_replaced,
    )
}

fn unit_of(
    hosts: Vec<HostName>,
    objects: &[&ResourceChange],
    declarations: &[&ResourceChange],
    is_replaced: bool,
) -> Unit {
    let addresses =
        |changes: &[&ResourceChange]| -> Vec<ResourceAddress> { changes.iter().map(|it| it.address.clone()).collect() };
    Unit {
        hosts,
        objects: addresses(objects),
        declarations: addresses(declarations),
        disruption: if is_replaced {
            Disruption::Replace
        } else {
            Disruption::Destroy
        },
        tier: 0,
        is_tainted: objects.iter().any(|it| it.cause() == Cause::Tainted),
    }
}

impl<'a> LeavingMachine<'a> {
    /// Terraform heeds no target in an instance of a module that is removed. Any plan that takes in one of the module's
    /// blocks destroys that block's resources in all such instances.
    pub fn cannot_wait(&self, resources: &Resources) -> bool {
        let mut objects = self.objects.iter();
        objects.any(|it| it.planned.has_lost_its_module() && resources.graph.is_in_code(&it.block))
    }

    /// `blocks` are those of all the machines that go.
    fn order(&self, resources: &Resources, blocks: &HashSet<&str>) -> Order {
        if self.cannot_wait(resources) {
            return Order::CannotWait;
        }
        let ancestors = self.objects.iter().flat_map(|it| resources.graph.ancestors(&it.block));
        let is_others = |block: &&str| blocks.contains(block) && self.objects.iter().all(|it| it.block != *block);
        let depth = BTreeSet::from_iter(ancestors.filter(is_others)).len();
        if self.is_replaced {
            Order::Replaced { depth }
        } else {
            Order::Destroyed {
                depth: std::cmp::Reverse(depth),
            }
        }
    }

    fn names(&self) -> Vec<String> {
        if self.hosts.is_empty() {
            return self.objects.iter().map(|object| object.name().to_owned()).collect();
        }
        self.hosts.iter().map(HostName::to_string).collect()
    }

    fn absorb(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        for object in other.objects {
            if self.objects.iter().all(|own| own.id != object.id) {
                self.objects.push(object);
            }
        }
        self.declarations.extend(other.declarations);
        self.is_replaced |= other.is_replaced;
    }
}

impl<'a> Machines<'a> {
    pub fn find(resources: &'a Resources<'a>, leaving: &[LeavingHost], input: &StagingInput) -> Self {
        let resolve = |changes: &[&ResourceChange]| Vec::from_iter(changes.iter().map(|it| resources.of_confirmed(it)));
        let of_hosts = Vec::from_iter(input.objects_of_hosts.iter().map(|(_, it)| resources.of_confirmed(it)));
        let of_known_type = resources
            .all
            .iter()
            .filter(|it| input.machine_types.contains(&it.planned.kind.as_str()));
        let mut units = Vec::new();
        for host in leaving {
            units.push(LeavingMachine {
                hosts: vec![host.name.clone()],
                objects: resolve(&host.objects),
                declarations: resolve(&host.declarations),
                is_replaced: host.is_replaced || host.objects.iter().any(|object| object.change.creates()),
            });
        }
        let mut machines = Self {
            units: merge_those_on_one_machine(units),
            of_hosts: of_hosts.iter().map(|object| object.id).collect(),
            blocks: of_hosts
                .into_iter()
                .chain(of_known_type)
                .map(|it| it.block.as_str())
                .collect(),
        };
        machines.add_those_without_hosts(resources);
        let blocks = machines.leaving_blocks();
        machines
            .units
            .sort_by_cached_key(|unit| (unit.order(resources, &blocks), unit.names()));
        machines
    }

    pub fn objects(&self) -> impl Iterator<Item = &'a PlannedResource<'a>> {
        self.units.iter().flat_map(|unit| unit.objects.iter().copied())
    }

    pub fn to_units(&self, resources: &Resources) -> Vec<Unit> {
        let blocks = self.leaving_blocks();
        let planned = |resources: &[&PlannedResource<'a>]| Vec::from_iter(resources.iter().map(|it| it.planned));
        let tiers = self
            .units
            .chunk_by(|one, other| one.order(resources, &blocks) == other.order(resources, &blocks));
        let mut units = Vec::new();
        for (tier, machines) in tiers.enumerate() {
            for it in machines {
                let unit = unit_of(
                    it.hosts.clone(),
                    &planned(&it.objects),
                    &planned(&it.declarations),
                    it.is_replaced,
                );
                units.push(Unit { tier, ..unit });
            }
        }
        units
    }

    fn leaving_blocks(&self) -> HashSet<&'a str> {
        self.objects().map(|it| it.block.as_str()).collect()
    }

    fn add_those_without_hosts(&mut self, resources: &'a Resources<'a>) {
        let taken: HashSet<usize> = self.objects().map(|object| object.id).collect();
        for resource in resources
            .all
            .iter()
            .filter(|it| it.planned.deposed.is_none() && it.change().deletes())
        {
            let is_nobodys = !taken.contains(&resource.id) && !self.of_hosts.contains(&resource.id);
            if is_nobodys && self.blocks.contains(resource.block.as_str()) {
                self.units.push(LeavingMachine {
                    objects: vec![resource],
                    is_replaced: resource.change().creates(),
                    ..LeavingMachine::default()
                });
            }
        }
    }
}

fn merge_those_on_one_machine(units: Vec<LeavingMachine<'_>>) -> Vec<LeavingMachine<'_>> {
    let mut merged: Vec<LeavingMachine> = Vec::new();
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
