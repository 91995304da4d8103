//! The batches of a rolling update, and the arguments that make Terraform plan one stage alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::resources::{Resource, Resources};
use super::turns;
use super::turns::Turn;
use super::units::{Machines, Unit};
use crate::base::error::Result;
use crate::declare::OUTPUT;
use crate::rollout::batches::Pace;
use crate::rollout::receipt::State;
use crate::state::address::Address;
use crate::terraform::plan::{Cause, Plan};

/// A target brings along every instance of each block that it depends on, unless that block is a target too. So a
/// target for a key that the block does not have is a fence: it keeps all of the block's instances out.
const FENCE: &str = r#"["tfleet:none"]"#;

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
    /// The data sources that the plan read, each after its block.
    data: Vec<(String, &'a str)>,
}

impl<'a> Schedule<'a> {
    /// `states` has that of each host that goes.
    pub fn new(
        plan: &'a Plan,
        resources: &'a Resources<'a>,
        mut machines: Machines<'a>,
        states: &HashMap<&str, State>,
        pace: &Pace,
    ) -> Result<Self> {
        put_in_order(&mut machines.units, resources, states);
        let sizes = pace.sizes(machines.units.len(), 1).into_iter().zip(1..);
        let stages: Vec<usize> = sizes
            .flat_map(|(size, stage)| std::iter::repeat_n(stage, size))
            .collect();
        let read = plan.prior_resources().into_iter().filter(|it| it["mode"] == "data");
        let mut data = Vec::new();
        for address in read.filter_map(|it| it["address"].as_str()) {
            data.push((address.parse::<Address>()?.block(), address));
        }
        let first_stage = machines.units.iter().any(|unit| unit.cannot_wait(resources)).into();
        Ok(Self {
            first_stage,
            plan,
            resources,
            turns: turns::assign(resources, &machines, &stages, first_stage),
            machines: machines
                .units
                .iter()
                .flat_map(|unit| &unit.objects)
                .map(|it| it.id)
                .collect(),
            units: machines.units,
            stages,
            data,
        })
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

    /// The `-target` flags for these stages and no later one. The `tfleet` output is brought up to date as well.
    pub fn targets(&self, stages: RangeInclusive<usize>) -> Vec<String> {
        let graph = &self.resources.graph;
        let is_later = |it: &Resource| {
            self.turn_of(it)
                .is_some_and(|turn| turn.start().is_none_or(|start| start > *stages.end()))
        };
        let mut due = self.due(stages.clone());
        let due_blocks: BTreeSet<&str> = due.iter().map(|it| it.block.as_str()).collect();
        let brought: BTreeSet<&str> = due_blocks.iter().flat_map(|block| graph.ancestors(block)).collect();
        let mut fenced: BTreeSet<&str> = self
            .resources
            .changing()
            .filter(|it| is_later(it))
            .map(|it| it.block.as_str())
            .collect();
        fenced.retain(|block| brought.contains(block));
        // A `replace_triggered_by` fails unless what it names is in the plan, changed or not.
        let limited = brought
            .iter()
            .filter(|&block| fenced.contains(block) || due_blocks.contains(block));
        due.extend(
            limited
                .flat_map(|block| self.resources.in_block(block))
                .filter(|it| !is_later(it)),
        );
        // Terraform works an output out only if the plan takes in each block that it depends on.
        let for_output: BTreeSet<&str> = graph
            .ancestors_of_output(OUTPUT)
            .filter(|it| !brought.contains(it))
            .collect();
        fenced.extend(&for_output);
        fenced.retain(|block| graph.is_in_code(block));

        let mut addresses = BTreeSet::new();
        for resource in due {
            addresses.insert(resource.name().to_owned());
            addresses.extend(
                resource
                    .planned
                    .previous_address
                    .clone()
                    .filter(|_| stages.contains(&self.first_stage)),
            );
        }
        addresses.extend(fenced.iter().map(|block| format!("{block}{FENCE}")));
        let data = self
            .data
            .iter()
            .filter(|(block, _)| for_output.contains(block.as_str()));
        addresses.extend(data.map(|(_, address)| (*address).to_owned()));
        addresses.iter().map(|address| format!("-target={address}")).collect()
    }

    /// The `-replace` flags for what has its first turn in these stages, or with `None` after them all. A partial plan
    /// would forget what the user asked to replace, and what an earlier stage triggered.
    pub fn replacements(&self, stages: Option<RangeInclusive<usize>>) -> Vec<String> {
        let is_due = |resource: &&Resource| match (self.turns[&resource.id].start(), &stages) {
            (Some(start), Some(stages)) => stages.contains(&start),
            (start, stages) => start.is_none() && stages.is_none(),
        };
        let forced = self
            .resources
            .changing()
            .filter(|it| matches!(it.planned.cause(), Cause::Request | Cause::Trigger));
        forced
            .filter(is_due)
            .map(|it| format!("-replace={}", it.name()))
            .collect()
    }
}

/// A machine is replaced after those that it depends on, and destroyed before them. One that is out of service
/// already comes before its peers, so that a second try does not take another out beside it.
fn put_in_order(units: &mut [Unit], resources: &Resources, states: &HashMap<&str, State>) {
    let blocks: BTreeSet<String> = units
        .iter()
        .flat_map(|unit| &unit.objects)
        .map(|it| it.block.clone())
        .collect();
    units.sort_by_cached_key(|unit| {
        let is_above = |block: &&String| {
            unit.objects.iter().all(|it| it.block != **block)
                && unit
                    .objects
                    .iter()
                    .any(|it| resources.graph.depends_on(&it.block, block))
        };
        let depth = blocks.iter().filter(is_above).count();
        let soundness = unit.hosts.iter().map(|host| match states.get(host) {
            Some(State::Unfinished | State::Unreachable) => 0,
            Some(State::New) => 1,
            _ => 2,
        });
        let place = if unit.is_replaced { depth } else { usize::MAX - depth };
        (
            !unit.cannot_wait(resources),
            place,
            soundness.min().unwrap_or(usize::MAX),
            unit.names(),
        )
    });
}
