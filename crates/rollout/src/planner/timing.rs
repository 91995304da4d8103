//! Decides when each change of the plan is applied, by which machines it belongs to.

use std::collections::{BTreeSet, HashMap, HashSet};

use tfleet_model::plan::Cause;
use tfleet_model::{OUTPUT, ResourceAddress};

use super::input::ResourceTypes;
use super::resources::{PlannedResource, Resources};
use super::units::Machines;
use crate::rollout::Disruption;
use crate::staging::{Timing, UnitId};

pub struct Timings {
    /// By the resource's id. One that has none comes last.
    by_resource: Vec<Option<Timing>>,
    /// The machines that only come, each with the units that it waits for. They are the units after those that go.
    pub new_machines: Vec<(ResourceAddress, Vec<UnitId>)>,
}

impl Timings {
    pub fn has(&self, resource: &PlannedResource) -> bool {
        self.by_resource[resource.id].is_some()
    }
    pub fn take(&mut self, resource: &PlannedResource) -> Timing {
        self.by_resource[resource.id].take().unwrap_or(Timing::Last)
    }
}

/// `triggers` are the resources that invoke a Terraform action.
pub fn assign(resources: &Resources, machines: &Machines, types: &ResourceTypes, triggers: &HashSet<&str>) -> Timings {
    let mut assigner = Assigner {
        resources,
        machines,
        owners: vec![None; resources.all.len()],
        timings: Timings {
            by_resource: vec![None; resources.all.len()],
            new_machines: Vec::new(),
        },
    };
    for (id, unit) in machines.units.iter().enumerate() {
        for resource in unit.objects.iter().chain(&unit.parts).chain(&unit.declarations) {
            assigner.give(resource, id);
        }
    }
    assigner.place_new_machines();
    assigner.place_dependents(triggers);
    assigner.place_reads(types);
    assigner.place_own_prerequisites();
    assigner.hold_new_machines_for_prerequisites();
    assigner.place_what_the_fleet_gains();
    assigner.place_shared_prerequisites();
    assigner.place_deposed();
    assigner.place_second_restarts();
    assigner.timings
}

struct Assigner<'a> {
    resources: &'a Resources<'a>,
    machines: &'a Machines<'a>,
    /// By its id, the unit of each resource that is one's alone.
    owners: Vec<Option<UnitId>>,
    timings: Timings,
}

/// The machines that have a unit so far.
struct Placed<'a> {
    owners: Vec<Option<UnitId>>,
    blocks: HashSet<&'a str>,
}

impl<'a> Assigner<'a> {
    fn give(&mut self, resource: &PlannedResource, unit: UnitId) {
        self.owners[resource.id] = Some(unit);
        // A declaration may name other machines too, and costs nothing to apply again.
        let timing = if resource.is_declaration {
            Timing::From {
                any: vec![unit],
                all: Vec::new(),
            }
        } else {
            Timing::With(vec![unit])
        };
        self.place(resource, timing);
    }

    fn place(&mut self, resource: &PlannedResource, timing: Timing) {
        self.timings.by_resource[resource.id] = Some(timing);
    }

    fn timing_of(&self, resource: &PlannedResource) -> Option<&Timing> {
        self.timings.by_resource[resource.id].as_ref()
    }

    fn unplaced(&self) -> Vec<&'a PlannedResource<'a>> {
        self.resources
            .changing()
            .filter(|it| self.timing_of(it).is_none())
            .collect()
    }

    fn owned(&self) -> impl Iterator<Item = &'a PlannedResource<'a>> {
        self.resources.all.iter().filter(|it| self.owners[it.id].is_some())
    }

    fn placed_machines(&self) -> Placed<'a> {
        let mut placed = Placed {
            owners: vec![None; self.owners.len()],
            blocks: HashSet::new(),
        };
        for machine in self.owned().filter(|it| !it.is_declaration) {
            placed.owners[machine.id] = self.owners[machine.id];
            placed.blocks.insert(&machine.block);
        }
        placed
    }

    /// Each comes as soon as the machines that it depends on are replaced, and has dependents as any unit does.
    fn place_new_machines(&mut self) {
        let mut units_by_block: HashMap<&str, Vec<UnitId>> = HashMap::new();
        let mut changed_blocks: HashSet<&str> = HashSet::new();
        for (id, unit) in self.machines.units.iter().enumerate() {
            for object in &unit.objects {
                changed_blocks.extend((unit.disruption != Disruption::Destroy).then_some(&*object.block));
                units_by_block.entry(&object.block).or_default().push(id);
            }
        }
        for resource in self.unplaced() {
            // A tainted one that is no unit's was to be a new host's, and Terraform failed to make it.
            let is_new = resource.change().only_arrives() || resource.planned.cause() == Cause::Tainted;
            if is_new && self.machines.blocks.contains(&*resource.block) {
                // It may list all of a block, and would be restarted for each that changes later.
                let ancestors = self.resources.graph.ancestors(&resource.block);
                let mut awaited = Vec::from_iter(ancestors.filter_map(|it| units_by_block.get(it)).flatten().copied());
                // It may stand for one that a killed run destroyed, so it must not wait until after its peers' turns.
                let is_needed_by =
                    |block: &&str| *block == resource.block || self.resources.graph.depends_on(block, &resource.block);
                if changed_blocks.iter().any(is_needed_by) {
                    awaited.retain(|&unit| self.machines.units[unit].disruption != Disruption::Destroy);
                }
                self.give(resource, self.machines.count() + self.timings.new_machines.len());
                self.timings
                    .new_machines
                    .push((resource.planned.address.clone(), awaited));
            }
        }
    }

    /// What depends on one machine goes with it. What depends on several follows each of them.
    fn place_dependents(&mut self, triggers: &HashSet<&str>) {
        let placed = self.placed_machines();
        let mut followers = Vec::new();
        let mut late_arrivals: HashMap<&str, BTreeSet<UnitId>> = HashMap::new();
        for resource in self.unplaced() {
            let units = self.units_above(resource, &placed);
            match units[..] {
                [] => {}
                _ if self.is_behind_its_own_machine(resource, &placed) => self.place(resource, Timing::THROUGHOUT),
                [unit] => self.give(resource, unit),
                _ if resource.change().only_leaves() => self.place(resource, Timing::Last),
                // Made any earlier, it might have to be replaced, which the plan does not hold. Nor does that hold an
                // action for each batch.
                _ if resource.change().only_arrives() || (triggers.contains(resource.name()) && is_inert(resource)) => {
                    late_arrivals.entry(&resource.block).or_default().extend(&units);
                    self.place(resource, Timing::With(units));
                }
                _ => followers.push((resource, units)),
            }
        }
        for (resource, any) in followers {
            let ancestors = self.resources.graph.ancestors(&resource.block);
            let all = ancestors
                .filter_map(|block| late_arrivals.get(block))
                .flatten()
                .copied()
                .collect();
            self.place(resource, Timing::From { any, all });
        }
    }

    /// A data source that holds a machine's address is read again with that machine.
    fn place_reads(&mut self, types: &ResourceTypes) {
        let (placed, graph) = (self.placed_machines(), &self.resources.graph);
        let of_output: HashSet<&str> = graph.ancestors_of_output(OUTPUT).collect();
        for read in self.resources.all.iter().filter(|it| it.is_read()) {
            let is_for_fleet = types.data_sources.contains(&read.planned.kind) || of_output.contains(&*read.block);
            if is_for_fleet && !self.blocks_above(read, &self.machines.blocks).is_empty() {
                let timing = match self.units_above(read, &placed) {
                    any if any.len() > 1 => Timing::From { any, all: Vec::new() },
                    one_or_none => Timing::With(one_or_none),
                };
                self.place(read, timing);
            }
        }
    }

    fn place_second_restarts(&mut self) {
        for (number, machine) in self.machines.restarted_again.iter().enumerate() {
            for object in &machine.objects {
                if let Some(first) = self.owners[object.id] {
                    self.place(object, Timing::Twice(first, self.machines.units.len() + number));
                }
            }
        }
    }

    /// A kill can leave a declaration with the address of a machine that has been replaced already. Its host cannot be
    /// reached until that is applied, so it must not wait for the machines that its own depends on.
    fn is_behind_its_own_machine(&self, resource: &PlannedResource, placed: &Placed) -> bool {
        if !resource.is_declaration || !resource.change().updates() {
            return false;
        }
        let nearest = self.nearest(self.blocks_above(resource, &self.machines.blocks));
        let mut machines = nearest
            .into_iter()
            .flat_map(|block| self.resources.counterparts(resource, block));
        machines.all(|it| placed.owners[it.id].is_none())
    }

    fn blocks_above(&self, resource: &PlannedResource, among: &HashSet<&str>) -> Vec<&'a str> {
        let ancestors = self.resources.graph.ancestors(&resource.block);
        ancestors.filter(|block| among.contains(block)).collect()
    }

    /// Those that none of the others depends on.
    fn nearest(&self, blocks: Vec<&'a str>) -> Vec<&'a str> {
        let is_nearest = |block: &&str| !blocks.iter().any(|other| self.resources.graph.depends_on(other, block));
        blocks.iter().copied().filter(is_nearest).collect()
    }

    /// A backend's volume goes with that backend, though it also depends on the database that the backend does.
    fn units_above(&self, resource: &PlannedResource, placed: &Placed) -> Vec<UnitId> {
        let units_in = |blocks: &[&str]| {
            let machines = blocks
                .iter()
                .flat_map(|block| self.resources.counterparts(resource, block));
            Vec::from_iter(BTreeSet::from_iter(machines.filter_map(|it| placed.owners[it.id])))
        };
        let above = self.blocks_above(resource, &placed.blocks);
        match units_in(&self.nearest(above.clone())) {
            one if one.len() == 1 && !resource.is_declaration => one,
            _ => units_in(&above),
        }
    }

    /// A disk or an interface that is replaced with its machine must not go while that machine is in service.
    fn place_own_prerequisites(&mut self) {
        let owners = self.owners.clone();
        let (declarations, attached): (Vec<_>, Vec<_>) = self.owned().partition(|it| it.is_declaration);
        // What depends on a machine depends on all that the machine does, and says nothing more about it.
        let tiers = [self.machines.objects().collect(), attached, declarations].map(|it| self.by_ancestor(it));
        for resource in self.unplaced() {
            if resource.change().only_arrives() || self.machines.of_hosts.contains_key(&resource.id) {
                continue;
            }
            let mut users = tiers.iter().map(|tier| {
                let machine_blocks = || self.machines.blocks.iter().copied();
                let blocks = tier.get(resource.block.as_str()).into_iter().flatten();
                let blocks =
                    blocks.filter(|block| self.resources.uses_itself(block, &resource.block, machine_blocks()));
                Vec::from_iter(blocks.flat_map(|block| self.resources.counterparts(resource, block)))
            });
            let users = users.find(|users| !users.is_empty()).unwrap_or_default();
            let units: BTreeSet<Option<UnitId>> = users.iter().map(|it| owners[it.id]).collect();
            if let [Some(unit)] = Vec::from_iter(units)[..] {
                self.give(resource, unit);
            }
        }
    }

    /// An image that only one machine has so far goes with that machine. A new one would otherwise get the old image.
    fn hold_new_machines_for_prerequisites(&mut self) {
        let (resources, leaving) = (self.resources, &self.machines.units);
        for (address, awaited) in &mut self.timings.new_machines {
            let Some(machine) = resources.current_at(address) else {
                continue;
            };
            let blocks = resources.graph.ancestors(&machine.block);
            let prerequisites = blocks.flat_map(|block| resources.counterparts(machine, block));
            let owners = prerequisites.filter_map(|it| self.owners[it.id]);
            awaited.extend(
                owners.filter(|&unit| leaving.get(unit).is_some_and(|it| it.disruption != Disruption::Destroy)),
            );
            awaited.sort_unstable();
            awaited.dedup();
        }
    }

    /// The blocks of some resources, by each block that they depend on.
    fn by_ancestor(&self, resources: Vec<&'a PlannedResource<'a>>) -> HashMap<&'a str, Vec<&'a str>> {
        let mut by_ancestor: HashMap<&str, Vec<&str>> = HashMap::new();
        for block in BTreeSet::from_iter(resources.into_iter().map(|it| it.block.as_str())) {
            for ancestor in self.resources.graph.ancestors(block) {
                by_ancestor.entry(ancestor).or_default().push(block);
            }
        }
        by_ancestor
    }

    /// Each new machine is configured with the declarations as they will be, and those may name new resources.
    fn place_what_the_fleet_gains(&mut self) {
        let graph = &self.resources.graph;
        let of_declarations = self.by_ancestor(self.resources.changing().filter(|it| it.is_declaration).collect());
        let wanted: HashSet<&str> = of_declarations
            .into_keys()
            .chain(graph.ancestors_of_output(OUTPUT))
            .collect();
        let is_machine_block = |block: &str| self.machines.blocks.contains(block);
        for resource in self.unplaced() {
            let block = resource.block.as_str();
            let is_for_a_machine =
                wanted.contains(block) || is_machine_block(block) || graph.ancestors(block).any(is_machine_block);
            // Terraform makes no partial plan that leaves a move out.
            let is_first = resource.planned.previous_address.is_some()
                || (resource.is_declaration && !resource.change().only_leaves())
                || (resource.change().only_arrives() && is_for_a_machine);
            if is_first {
                self.timings.by_resource[resource.id] = Some(Timing::FIRST);
            }
        }
    }

    fn place_shared_prerequisites(&mut self) {
        let is_staged = |it: &&PlannedResource| self.timing_of(it).is_some_and(|timing| *timing != Timing::Last);
        let needed = self.by_ancestor(
            self.resources
                .managed()
                .filter(|it| is_staged(it) && !it.is_declaration)
                .collect(),
        );
        for resource in self.unplaced() {
            // A change in place may restart a host that stays.
            let can_wait = resource.change().only_leaves() || self.machines.of_hosts.contains_key(&resource.id);
            if needed.contains_key(resource.block.as_str()) && !can_wait {
                self.place(resource, Timing::FIRST);
            }
        }
    }

    /// What a failed `create_before_destroy` left behind has the address of its successor, so no target parts them.
    fn place_deposed(&mut self) {
        for deposed in self.resources.changing().filter(|it| it.planned.deposed.is_some()) {
            let timing = match self.resources.current_at(deposed.name()) {
                Some(successor) if !successor.planned.is_empty() => {
                    self.timing_of(successor).cloned().unwrap_or(Timing::Last)
                }
                _ => Timing::FIRST,
            };
            self.place(deposed, timing);
        }
    }
}

/// Whether it stands for nothing outside the state, so that it need not keep up with the machines.
fn is_inert(resource: &PlannedResource) -> bool {
    matches!(resource.planned.kind.as_str(), "terraform_data" | "null_resource")
}
