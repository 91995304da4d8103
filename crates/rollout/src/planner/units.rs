//! What a rolling update takes one at a time: a machine that is disrupted, with the hosts on it.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use tfleet_base::maps::QuickMap;
use tfleet_model::HostName;
use tfleet_model::plan::{Cause, ResourceChange};

use super::input::{DisruptedHost, StagingInput};
use super::resources::{PlannedResource, Resources};
use crate::rollout::{Disruption, Unit};

pub struct DisruptedMachine<'a> {
    hosts: Vec<HostName>,
    pub disruption: Disruption,
    pub objects: Vec<&'a PlannedResource<'a>>,
    pub parts: Vec<&'a PlannedResource<'a>>,
    pub declarations: Vec<&'a PlannedResource<'a>>,
    order: Order,
}

/// The machines of a plan, whether they are disrupted or not.
pub struct Machines<'a> {
    /// In the order of the rollout's units.
    pub units: Vec<DisruptedMachine<'a>>,
    /// The units after those. Each of their machines has an earlier one.
    pub restarted_again: Vec<DisruptedMachine<'a>>,
    /// The hosts that each object is, by its id.
    pub of_hosts: QuickMap<usize, Vec<HostName>>,
    /// The blocks whose instances are machines.
    pub blocks: HashSet<&'a str>,
}

/// The tiers, from first to last. A machine is changed after those that it depends on, and destroyed before them.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Order {
    CannotWait,
    Changed { depth: usize },
    Destroyed { depth: Reverse<usize> },
    Last,
}

/// For a plan that is applied at once.
pub fn of_host_alone(host: &DisruptedHost) -> Unit {
    let addresses = |changes: &[&ResourceChange]| changes.iter().map(|it| it.address.clone()).collect();
    Unit {
        objects: addresses(&host.objects),
        is_tainted: host.objects.iter().any(|it| it.cause() == Cause::Tainted),
        ..Unit::new(vec![host.name.clone()], host.disruption.clone())
    }
}

impl<'a> DisruptedMachine<'a> {
    fn new(hosts: Vec<HostName>, disruption: Disruption, objects: Vec<&'a PlannedResource<'a>>) -> Self {
        Self {
            hosts,
            disruption,
            objects,
            parts: Vec::new(),
            declarations: Vec::new(),
            order: Order::Last,
        }
    }

    /// Terraform heeds no target in an instance of a module that is removed. Any plan that takes in one of the module's
    /// blocks destroys that block's resources in all such instances.
    pub fn cannot_wait(&self, resources: &Resources) -> bool {
        let mut objects = self.objects.iter();
        objects.any(|it| it.planned.has_lost_its_module() && resources.graph.is_in_code(&it.block))
    }

    /// The parts that it is restarted for.
    pub fn restarted_parts(&self) -> &[&'a PlannedResource<'a>] {
        if self.disruption == Disruption::Restart {
            &self.parts
        } else {
            &[]
        }
    }

    /// `blocks` are those of all the machines that are disrupted.
    fn order_among(&self, resources: &Resources, blocks: &HashSet<&str>) -> Order {
        if self.cannot_wait(resources) {
            return Order::CannotWait;
        }
        let own = self.objects.iter().chain(self.restarted_parts());
        let ancestors = own.flat_map(|it| resources.graph.ancestors(&it.block));
        let is_others = |block: &&str| blocks.contains(block) && self.objects.iter().all(|it| it.block != *block);
        let depth = BTreeSet::from_iter(ancestors.filter(is_others)).len();
        match self.disruption {
            Disruption::Destroy => Order::Destroyed { depth: Reverse(depth) },
            _ => Order::Changed { depth },
        }
    }

    fn name(&self) -> &str {
        self.hosts
            .first()
            .map_or_else(|| self.objects[0].name(), HostName::as_str)
    }

    fn absorb(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        for (own, others) in [(&mut self.objects, other.objects), (&mut self.parts, other.parts)] {
            own.extend(others);
            own.sort_unstable_by_key(|it| it.id);
            own.dedup_by_key(|it| it.id);
        }
        self.declarations.extend(other.declarations);
        // A host may leave a machine that another keeps.
        if self.disruption != other.disruption {
            self.disruption = Disruption::Replace;
        }
    }

    fn to_unit(&self, tier: usize) -> Unit {
        let addresses =
            |resources: &[&PlannedResource]| resources.iter().map(|it| it.planned.address.clone()).collect();
        Unit {
            hosts: self.hosts.clone(),
            objects: addresses(&self.objects),
            parts: addresses(&self.parts),
            declarations: addresses(&self.declarations),
            block: self.objects.first().map(|it| it.block.clone()).unwrap_or_default(),
            disruption: self.disruption.clone(),
            tier,
            is_tainted: self.objects.iter().any(|it| it.planned.cause() == Cause::Tainted),
        }
    }
}

impl<'a> Machines<'a> {
    pub fn find(resources: &'a Resources<'a>, disrupted: &[DisruptedHost], input: &StagingInput) -> Self {
        let resolve = |changes: &[&ResourceChange]| Vec::from_iter(changes.iter().map(|it| resources.of_confirmed(it)));
        let mut units = Vec::new();
        for host in disrupted {
            let is_made_anew =
                host.disruption == Disruption::Destroy && host.objects.iter().any(|it| it.change.creates());
            let disruption = if is_made_anew {
                Disruption::Replace
            } else {
                host.disruption.clone()
            };
            units.push(DisruptedMachine {
                parts: resolve(&host.parts),
                declarations: resolve(&host.declarations),
                ..DisruptedMachine::new(vec![host.name.clone()], disruption, resolve(&host.objects))
            });
        }
        let mut machines = Self {
            units: merge_those_on_one_machine(units, resources.all.len()),
            restarted_again: Vec::new(),
            of_hosts: QuickMap::default(),
            blocks: HashSet::new(),
        };
        for (host, object) in &input.objects_of_hosts {
            let object = resources.of_confirmed(object);
            machines.of_hosts.entry(object.id).or_default().push(host.clone());
            machines.blocks.insert(&object.block);
        }
        let of_known_type = resources
            .managed()
            .filter(|it| input.types.machines.contains(&it.planned.kind));
        machines.blocks.extend(of_known_type.map(|it| it.block.as_str()));
        machines.add_those_without_hosts(resources);
        machines.sort(resources);
        machines.add_second_restarts(resources);
        machines
    }

    /// How many units they are.
    pub fn count(&self) -> usize {
        self.units.len() + self.restarted_again.len()
    }

    pub fn objects(&self) -> impl Iterator<Item = &'a PlannedResource<'a>> {
        self.units.iter().flat_map(|unit| unit.objects.iter().copied())
    }

    pub fn hosts_on(&self, object: &PlannedResource) -> Vec<HostName> {
        self.of_hosts.get(&object.id).cloned().unwrap_or_default()
    }

    pub fn to_units(&self) -> Vec<Unit> {
        let tiers = self.units.chunk_by(|one, other| one.order == other.order);
        let mut units = Vec::with_capacity(self.count());
        for (tier, machines) in tiers.chain([&self.restarted_again[..]]).enumerate() {
            units.extend(machines.iter().map(|it| it.to_unit(tier)));
        }
        units
    }

    fn sort(&mut self, resources: &Resources) {
        let blocks: HashSet<&str> = self.objects().map(|it| it.block.as_str()).collect();
        for unit in &mut self.units {
            unit.order = unit.order_among(resources, &blocks);
        }
        self.units
            .sort_by(|one, other| (one.order, one.name()).cmp(&(other.order, other.name())));
    }

    fn add_those_without_hosts(&mut self, resources: &'a Resources<'a>) {
        let mut is_taken = vec![false; resources.all.len()];
        for id in self.objects().map(|it| it.id).chain(self.of_hosts.keys().copied()) {
            is_taken[id] = true;
        }
        for resource in resources
            .managed()
            .filter(|it| !is_taken[it.id] && it.planned.deposed.is_none())
        {
            if resource.change().deletes() && self.blocks.contains(resource.block.as_str()) {
                let disruption = if resource.change().creates() {
                    Disruption::Replace
                } else {
                    Disruption::Destroy
                };
                self.units
                    .push(DisruptedMachine::new(Vec::new(), disruption, vec![resource]));
            }
        }
    }

    /// A list of machines has those that go last until they do. A machine that holds such a list then changes once more.
    fn add_second_restarts(&mut self, resources: &'a Resources<'a>) {
        let departing = self.units.iter().filter(|it| it.disruption == Disruption::Destroy);
        let shrinking: HashSet<&str> = departing
            .flat_map(|it| &it.objects)
            .map(|it| it.block.as_str())
            .collect();
        if shrinking.is_empty() {
            return;
        }
        for (&id, hosts) in &self.of_hosts {
            let object = &resources.all[id];
            let has_turn = object.change().creates() || (object.change().updates() && object.planned.may_interrupt());
            if has_turn
                && resources
                    .graph
                    .ancestors(&object.block)
                    .any(|it| shrinking.contains(it))
            {
                self.restarted_again.push(DisruptedMachine::new(
                    hosts.clone(),
                    Disruption::RestartAgain,
                    vec![object],
                ));
            }
        }
    }
}

fn merge_those_on_one_machine(units: Vec<DisruptedMachine<'_>>, resources: usize) -> Vec<DisruptedMachine<'_>> {
    let mut merged: Vec<Option<DisruptedMachine>> = Vec::new();
    let mut owners: Vec<Option<usize>> = vec![None; resources];
    for mut unit in units {
        for sharer in Vec::from_iter(unit.objects.iter().filter_map(|it| owners[it.id])) {
            if let Some(sharer) = merged[sharer].take() {
                unit.absorb(sharer);
            }
        }
        unit.hosts.sort_unstable();
        for object in &unit.objects {
            owners[object.id] = Some(merged.len());
        }
        merged.push(Some(unit));
    }
    merged.into_iter().flatten().collect()
}
