//! When each change of the plan is applied. Stage 0 comes before any batch, and stage N is batch N.

use std::collections::{BTreeSet, HashMap, HashSet};

use tfleet_inventory::declare::OUTPUT;

use super::resources::{Resource, Resources};
use super::units::{Machines, Unit, objects_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    At(usize),
    /// At this stage and each later one, since later batches change it again.
    From(usize),
    /// After the last batch.
    Last,
}

impl Turn {
    const FIRST: Self = Self::At(0);

    fn no_sooner_than(self, stage: usize) -> Self {
        match self {
            Self::At(own) => Self::At(own.max(stage)),
            Self::From(own) => Self::From(own.max(stage)),
            Self::Last => Self::Last,
        }
    }

    pub fn start(self) -> Option<usize> {
        match self {
            Self::At(stage) | Self::From(stage) => Some(stage),
            Self::Last => None,
        }
    }
}

/// The turn of each resource that changes, by its id. `stages` has that of each of the units, and `first` is the
/// earliest stage that may apply anything.
pub fn assign(resources: &Resources, machines: &Machines, stages: &[usize], first: usize) -> HashMap<usize, Turn> {
    let mut assigner = Assigner {
        resources,
        machines,
        stages: stages.to_vec(),
        owners: HashMap::new(),
        turns: HashMap::new(),
    };
    for (index, unit) in machines.units.iter().enumerate() {
        assigner.place_unit(index, unit);
    }
    assigner.place_new_machines();
    assigner.place_dependents();
    assigner.place_own_prerequisites();
    assigner.place_what_the_fleet_gains();
    assigner.place_shared_prerequisites();
    assigner.place_deposed();
    resources
        .changing()
        .map(|it| (it.id, assigner.turn_of(it).no_sooner_than(first)))
        .collect()
}

struct Assigner<'a> {
    resources: &'a Resources<'a>,
    machines: &'a Machines<'a>,
    /// That of each unit, and then of each new machine.
    stages: Vec<usize>,
    /// The unit of each resource that is one's alone.
    owners: HashMap<usize, usize>,
    turns: HashMap<usize, Turn>,
}

impl<'a> Assigner<'a> {
    fn place_unit(&mut self, index: usize, unit: &Unit) {
        for resource in unit.objects.iter().chain(&unit.declarations) {
            self.give(resource, index);
        }
    }

    fn give(&mut self, resource: &Resource, unit: usize) {
        self.owners.insert(resource.id, unit);
        let stage = self.stages[unit];
        // A declaration may name other machines too, and costs nothing to apply again.
        let turn = if resource.is_declaration() {
            Turn::From(stage)
        } else {
            Turn::At(stage)
        };
        self.turns.insert(resource.id, turn);
    }

    fn turn_of(&self, resource: &Resource) -> Turn {
        self.turns.get(&resource.id).copied().unwrap_or(Turn::Last)
    }

    fn unplaced(&self) -> Vec<&'a Resource<'a>> {
        self.resources
            .changing()
            .filter(|it| !self.turns.contains_key(&it.id))
            .collect()
    }

    fn placed(&self) -> impl Iterator<Item = &'a Resource<'a>> {
        self.turns.keys().map(|&id| &self.resources.all[id])
    }

    /// The owner of each machine, and the blocks that they are in.
    fn placed_machines(&self) -> (HashMap<usize, usize>, BTreeSet<&'a str>) {
        let mut owners = self.owners.clone();
        owners.retain(|&id, _| !self.resources.all[id].is_declaration());
        let blocks = owners.keys().map(|&id| &*self.resources.all[id].block).collect();
        (owners, blocks)
    }

    /// Each comes as soon as the machines that it depends on are replaced, and has dependents as a unit does.
    fn place_new_machines(&mut self) {
        let (machine_units, blocks) = self.placed_machines();
        for resource in self.unplaced() {
            if resource.change().only_arrives() && self.machines.blocks.contains(&*resource.block) {
                let awaited = self.units_above(resource, &blocks, &machine_units);
                self.stages
                    .push(awaited.iter().map(|&unit| self.stages[unit]).max().unwrap_or_default());
                self.give(resource, self.stages.len() - 1);
            }
        }
    }

    /// What depends on one machine goes with it. What depends on several follows each of them.
    fn place_dependents(&mut self) {
        let (machine_units, blocks) = self.placed_machines();
        let mut followers = Vec::new();
        let mut late_arrivals: HashMap<&str, usize> = HashMap::new();
        for resource in self.unplaced() {
            let units = self.units_above(resource, &blocks, &machine_units);
            let stages: BTreeSet<usize> = units.iter().map(|&unit| self.stages[unit]).collect();
            let (Some(&first), Some(&last), Some(&unit)) = (stages.first(), stages.last(), units.first()) else {
                continue;
            };
            if units.len() == 1 {
                self.give(resource, unit);
            } else if resource.change().only_leaves() {
                self.turns.insert(resource.id, Turn::Last);
            } else if resource.change().only_arrives() {
                // Made any earlier, it might have to be replaced, which the plan does not hold.
                self.turns.insert(resource.id, Turn::At(last));
                let latest = late_arrivals.entry(&resource.block).or_default();
                *latest = last.max(*latest);
            } else {
                followers.push((resource, first));
            }
        }
        for (resource, first) in followers {
            let ancestors = self.resources.graph.ancestors(&resource.block);
            let awaited = ancestors.filter_map(|block| late_arrivals.get(block).copied());
            self.turns
                .insert(resource.id, Turn::From(awaited.fold(first, usize::max)));
        }
    }

    /// A backend's volume goes with that backend, though it also depends on the database that the backend does.
    fn units_above(
        &self,
        resource: &Resource,
        blocks: &BTreeSet<&str>,
        units: &HashMap<usize, usize>,
    ) -> BTreeSet<usize> {
        let graph = &self.resources.graph;
        let units_in = |blocks: &[&str]| -> BTreeSet<usize> {
            let machines = blocks
                .iter()
                .flat_map(|block| self.resources.counterparts(resource, block));
            machines.filter_map(|it| units.get(&it.id).copied()).collect()
        };
        let mut above = Vec::from_iter(blocks.iter().copied());
        above.retain(|block| graph.depends_on(&resource.block, block));
        let mut nearest = above.clone();
        nearest.retain(|block| !above.iter().any(|other| graph.depends_on(other, block)));
        match units_in(&nearest) {
            one if one.len() == 1 && !resource.is_declaration() => one,
            _ => units_in(&above),
        }
    }

    /// A disk or an interface that is replaced with its machine must not go while that machine is in service.
    fn place_own_prerequisites(&mut self) {
        let owners = self.owners.clone();
        let owned = self.placed().filter(|it| owners.contains_key(&it.id));
        let (declarations, attached): (Vec<_>, Vec<_>) = owned.partition(|it| it.is_declaration());
        // What depends on a machine depends on all that the machine does, and says nothing more about it.
        let tiers = [objects_of(&self.machines.units).collect(), attached, declarations].map(blocks_of);
        for resource in self.unplaced() {
            if resource.change().only_arrives() || self.machines.of_hosts.contains(&resource.id) {
                continue;
            }
            let mut users = tiers.iter().map(|blocks| self.users_of(resource, blocks));
            let users = users.find(|users| !users.is_empty()).unwrap_or_default();
            let units: BTreeSet<Option<usize>> = users.iter().map(|it| owners.get(&it.id).copied()).collect();
            if let [Some(unit)] = Vec::from_iter(units)[..] {
                self.give(resource, unit);
            }
        }
    }

    fn users_of(&self, resource: &Resource, blocks: &BTreeSet<&str>) -> Vec<&'a Resource<'a>> {
        let mut users = Vec::new();
        for block in blocks {
            if self.resources.graph.depends_on(block, &resource.block) {
                users.extend(self.resources.counterparts(resource, block));
            }
        }
        users
    }

    fn ancestors_of(&self, resources: impl Iterator<Item = &'a Resource<'a>>) -> HashSet<&'a str> {
        let graph = &self.resources.graph;
        blocks_of(resources)
            .iter()
            .flat_map(|block| graph.ancestors(block))
            .collect()
    }

    /// Each new machine is configured with the declarations as they will be, and those may name new resources.
    fn place_what_the_fleet_gains(&mut self) {
        let graph = &self.resources.graph;
        let mut wanted = self.ancestors_of(self.resources.changing().filter(|it| it.is_declaration()));
        wanted.extend(graph.ancestors_of_output(OUTPUT));
        let is_machine_block = |block: &str| self.machines.blocks.contains(block);
        for resource in self.unplaced() {
            let block = resource.block.as_str();
            let is_for_a_machine =
                wanted.contains(block) || is_machine_block(block) || graph.ancestors(block).any(is_machine_block);
            // Terraform makes no partial plan that leaves a move out.
            let is_first = resource.planned.previous_address.is_some()
                || (resource.is_declaration() && !resource.change().only_leaves())
                || (resource.change().only_arrives() && is_for_a_machine);
            if is_first {
                self.turns.insert(resource.id, Turn::FIRST);
            }
        }
    }

    /// What a failed `create_before_destroy` left behind has the address of its successor, so no target parts them.
    fn place_deposed(&mut self) {
        for deposed in self.resources.changing().filter(|it| it.planned.deposed.is_some()) {
            let successor = self
                .resources
                .changing()
                .find(|it| it.name() == deposed.name() && it.planned.deposed.is_none());
            let turn = successor.map_or(Turn::FIRST, |it| self.turn_of(it));
            self.turns.insert(deposed.id, turn);
        }
    }

    fn place_shared_prerequisites(&mut self) {
        let staged = self.placed().filter(|it| self.turn_of(it) != Turn::Last);
        let needed = self.ancestors_of(staged.filter(|it| !it.is_declaration()));
        for resource in self.unplaced() {
            // A change in place may restart a host that stays.
            let can_wait = resource.change().only_leaves() || self.machines.of_hosts.contains(&resource.id);
            if needed.contains(resource.block.as_str()) && !can_wait {
                self.turns.insert(resource.id, Turn::FIRST);
            }
        }
    }
}

fn blocks_of<'a>(resources: impl IntoIterator<Item = &'a Resource<'a>>) -> BTreeSet<&'a str> {
    resources.into_iter().map(|it| it.block.as_str()).collect()
}
