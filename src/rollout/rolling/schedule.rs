//! The batches of a rolling update, and what each stage applies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use tfleet_model::plan::Plan;

use super::resources::{Resource, Resources};
use super::turns;
use super::turns::Turn;
use super::units::{Machines, Unit, objects_of};
use crate::rollout::batches::RolloutPolicy;
use crate::rollout::receipt::HostState;

pub struct Schedule<'a> {
    pub plan: &'a Plan,
    pub resources: &'a Resources<'a>,
    /// In the order in which they go.
    units: Vec<Unit<'a>>,
    /// That of each unit.
    stages: Vec<usize>,
    /// 1 where a unit cannot wait, so that nothing may be applied before its batch. Otherwise 0.
    pub first_stage: usize,
    turns: HashMap<usize, Turn>,
    /// The ids of the units' objects.
    machines: HashSet<usize>,
}

impl<'a> Schedule<'a> {
    /// `states` has that of each host that goes.
    pub fn new(
        plan: &'a Plan,
        resources: &'a Resources<'a>,
        mut machines: Machines<'a>,
        states: &HashMap<&str, HostState>,
        policy: &RolloutPolicy,
    ) -> Self {
        put_in_order(&mut machines.units, resources, states);
        let mut stages = Vec::new();
        for (size, stage) in policy.sizes(machines.units.len(), 1).into_iter().zip(1..) {
            stages.extend(std::iter::repeat_n(stage, size));
        }
        let first_stage = machines.units.iter().any(|unit| unit.cannot_wait(resources)).into();
        Self {
            plan,
            resources,
            first_stage,
            turns: turns::assign(resources, &machines, &stages, first_stage),
            machines: objects_of(&machines.units).map(|it| it.id).collect(),
            units: machines.units,
            stages,
        }
    }

    pub fn batch_count(&self) -> usize {
        self.stages.last().copied().unwrap_or_default()
    }

    pub fn units_of(&self, stages: RangeInclusive<usize>) -> impl Iterator<Item = &Unit<'a>> {
        let units = self.units.iter().zip(&self.stages);
        units
            .filter(move |(_, stage)| stages.contains(stage))
            .map(|(unit, _)| unit)
    }

    pub fn units(&self) -> &[Unit<'a>] {
        &self.units
    }

    pub fn names_of_batch(&self, stage: usize) -> Vec<&'a str> {
        self.units_of(stage..=stage).flat_map(Unit::names).collect()
    }

    /// The hosts whose machines are still to go once this stage is applied.
    pub fn hosts_after(&self, stage: usize) -> BTreeSet<&'a str> {
        self.units_of(stage + 1..=usize::MAX)
            .flat_map(|unit| unit.hosts.iter().copied())
            .collect()
    }

    /// `None` for a resource that the plan leaves alone.
    pub fn turn_of(&self, resource: &Resource) -> Option<Turn> {
        self.turns.get(&resource.id).copied()
    }

    /// Those that have their first turn at this stage, or with `None` after the last batch.
    pub fn starting_at(&self, stage: Option<usize>) -> impl Iterator<Item = &'a Resource<'a>> {
        self.resources
            .changing()
            .filter(move |it| self.turns[&it.id].start() == stage)
    }

    pub fn is_machine(&self, resource: &Resource) -> bool {
        self.machines.contains(&resource.id)
    }

    /// What these stages apply, if they are taken together.
    pub fn due(&self, stages: RangeInclusive<usize>) -> Vec<&'a Resource<'a>> {
        let is_due = |resource: &&Resource| match self.turns[&resource.id] {
            Turn::At(stage) => stages.contains(&stage),
            Turn::From(stage) => stage <= *stages.end(),
            Turn::Last => false,
        };
        self.resources.changing().filter(is_due).collect()
    }

    /// Whether it changes, and not by the end of this stage.
    pub fn comes_after(&self, resource: &Resource, stage: usize) -> bool {
        self.turn_of(resource)
            .is_some_and(|turn| turn.start().is_none_or(|start| start > stage))
    }
}

/// A machine is replaced after those that it depends on, and destroyed before them. One that is out of service
/// already comes before its peers, so that a second try does not take another out beside it.
fn put_in_order(units: &mut [Unit], resources: &Resources, states: &HashMap<&str, HostState>) {
    let blocks: BTreeSet<&str> = objects_of(units).map(|it| it.block.as_str()).collect();
    units.sort_by_cached_key(|unit| {
        let depth = blocks.iter().filter(|block| unit.depends_on(block, resources)).count();
        let place = if unit.is_replaced { depth } else { usize::MAX - depth };
        let worst = unit.hosts.iter().map(|host| soundness(states.get(host))).min();
        (
            !unit.cannot_wait(resources),
            place,
            worst.unwrap_or(u8::MAX),
            unit.names(),
        )
    });
}

fn soundness(state: Option<&HostState>) -> u8 {
    match state {
        Some(HostState::Unfinished | HostState::Unreachable) => 0,
        Some(HostState::New) => 1,
        _ => 2,
    }
}
