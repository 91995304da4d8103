//! The stage at which each change of a plan is due, under one schedule. Stage 0 comes before any batch, and stage N is
//! batch N.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::rollout::{Disruption, Rollout};
use crate::schedule::Schedule;
use crate::staging::{ApprovedChange, Read, Staging, Timing, UnitId};

/// The stage of a unit that is in no batch yet.
const LATER: usize = usize::MAX;

/// What one Terraform plan is to apply.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Stage {
    Whole,
    /// What the machines need, and the new machines.
    First,
    Batch(usize),
    /// All up to a batch, for a trial while nothing is applied yet.
    Through(usize),
    /// What is left after the last batch.
    Rest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Due {
    At(usize),
    /// At this stage and each later one.
    From(usize),
    Twice(usize, usize),
    Last,
}

pub struct Timeline<'a> {
    pub(crate) staging: &'a Staging,
    /// One for each of the staging's changes.
    due: Vec<Due>,
    /// The same for its reads.
    reads_due: Vec<Due>,
    /// That of the last unit.
    last_stage: usize,
}

impl Stage {
    pub(crate) fn numbers(self) -> Option<RangeInclusive<usize>> {
        match self {
            Self::First => Some(0..=0),
            Self::Batch(number) => Some(number..=number),
            Self::Through(number) => Some(0..=number),
            Self::Whole | Self::Rest => None,
        }
    }
}

impl Due {
    /// `None` after the last batch.
    pub fn start(self) -> Option<usize> {
        match self {
            Self::At(stage) | Self::From(stage) | Self::Twice(stage, _) => Some(stage),
            Self::Last => None,
        }
    }

    pub fn is_in(self, stages: &RangeInclusive<usize>) -> bool {
        match self {
            Self::At(stage) => stages.contains(&stage),
            Self::From(stage) => stage <= *stages.end(),
            Self::Twice(first, second) => stages.contains(&first) || stages.contains(&second),
            Self::Last => false,
        }
    }

    /// Whether it has a stage after this one to wait for.
    pub fn is_after(self, stage: usize) -> bool {
        match self {
            Self::At(own) | Self::From(own) | Self::Twice(_, own) => own > stage,
            Self::Last => true,
        }
    }
}

impl<'a> Timeline<'a> {
    /// `None` unless the rollout applies its plan in stages.
    pub fn new(rollout: &'a Rollout, schedule: &Schedule) -> Option<Self> {
        let staging = rollout.staging()?;
        let stages = stages_of_units(rollout, schedule);
        let last_of = |units: &[UnitId]| units.iter().map(|&it| stages[it]).fold(staging.first_stage, usize::max);
        let first_of = |units: &[UnitId]| units.iter().map(|&it| stages[it]).min().unwrap_or_default();
        let due = |timing: &Timing| match timing {
            Timing::Twice(first, second) => Due::Twice(last_of(&[*first]), stages[*second]),
            Timing::With(units) => Due::At(last_of(units)),
            Timing::From { any, all } => Due::From(first_of(any).max(last_of(all))),
            Timing::Last => Due::Last,
        };
        Some(Self {
            staging,
            due: staging.changes.iter().map(|it| due(&it.timing)).collect(),
            reads_due: staging.reads.iter().map(|it| due(&it.timing)).collect(),
            last_stage: stages.iter().copied().max().unwrap_or_default(),
        })
    }

    /// The resources that are applied before any batch.
    pub fn first(&self) -> Vec<&'a str> {
        self.addresses(|due| due.start() == Some(0))
    }

    /// Those that are applied after the last batch.
    pub fn last(&self) -> Vec<&'a str> {
        self.addresses(|due| due == Due::Last)
    }

    /// Those that are applied by the end of a batch.
    pub fn through(&self, batch: usize) -> Vec<&'a str> {
        self.addresses(|due| due.is_in(&(0..=batch)))
    }

    /// Whether a stage leaves nothing for later. It then needs no target, and no stage for the rest follows it.
    pub(crate) fn ends_with(&self, stage: Stage) -> bool {
        match stage.numbers() {
            Some(stages) => *stages.end() >= self.last_stage && !self.due.contains(&Due::Last),
            None => true,
        }
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = (&'a ApprovedChange, Due)> {
        self.staging.changes.iter().zip(self.due.iter().copied())
    }

    pub(crate) fn reads_in(&self, stage: Stage) -> impl Iterator<Item = &'a Read> {
        let is_due = move |due: &Due| stage.numbers().is_some_and(|stages| due.is_in(&stages));
        let reads = self.staging.reads.iter().zip(&self.reads_due);
        reads.filter_map(move |(read, due)| is_due(due).then_some(read))
    }

    fn addresses(&self, is_wanted: impl Fn(Due) -> bool) -> Vec<&'a str> {
        let wanted = self.changes().filter(|(_, due)| is_wanted(*due));
        wanted.map(|(approved, _)| approved.change.address.as_str()).collect()
    }
}

fn stages_of_units(rollout: &Rollout, schedule: &Schedule) -> Vec<usize> {
    let mut stages = vec![LATER; rollout.units.len()];
    for (batch, number) in schedule.batches.iter().zip(1..) {
        for &unit in batch {
            stages[unit] = number;
        }
    }
    for (id, unit) in rollout.units.iter().enumerate() {
        if let Disruption::Create { after } = &unit.disruption {
            stages[id] = after.iter().map(|&awaited| stages[awaited]).max().unwrap_or_default();
        }
    }
    stages
}
