//! What Terraform is asked, so that it plans one stage alone.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use tfleet_model::{OUTPUT, ResourceAddress};

use crate::staging::Staging;
use crate::timeline::{Due, Stage, Timeline};

/// A target brings along every instance of each block that it depends on, unless that block is a target too. So a
/// target for a key that the block does not have is a fence: it keeps all of the block's instances out.
const FENCE: &str = r#"["tfleet:none"]"#;

#[derive(Clone, Debug, PartialEq)]
pub struct PlanRequest {
    /// For `-target`. With none, the plan is of all that is left.
    pub targets: BTreeSet<String>,
    /// For `-replace`.
    pub replace: Vec<ResourceAddress>,
}

impl PlanRequest {
    pub(crate) const ALL_THAT_IS_LEFT: Self = Self {
        targets: BTreeSet::new(),
        replace: Vec::new(),
    };
    /// `None` if the stage has nothing to apply.
    pub(crate) fn of(timeline: &Timeline, stage: Stage) -> Option<Self> {
        let targets = match stage.numbers() {
            Some(stages) if !timeline.ends_with(stage) => targets(timeline, stage, &stages)?,
            _ => BTreeSet::new(),
        };
        let starts_now = |due: Due| match (stage.numbers(), due.start()) {
            (Some(stages), Some(start)) => stages.contains(&start),
            (Some(_), None) => false,
            (None, start) => stage == Stage::Whole || start.is_none(),
        };
        let forced = timeline.changes().filter(|&(it, due)| it.is_forced && starts_now(due));
        let replace = forced.map(|(it, _)| it.change.address.clone()).collect();
        Some(Self { targets, replace })
    }
}

/// For these stages and no later one. The `tfleet` output is brought up to date as well.
fn targets(timeline: &Timeline, stage: Stage, stages: &RangeInclusive<usize>) -> Option<BTreeSet<String>> {
    let staging = timeline.staging;
    let is_later = |due: Due| due.is_after(*stages.end());
    let mut targets = BTreeSet::new();
    let (mut due_blocks, mut later_blocks) = (HashSet::new(), HashSet::new());
    for (approved, due) in timeline.changes() {
        if due.is_in(stages) {
            targets.insert(approved.change.address.to_string());
            if stages.contains(&staging.first_stage) {
                targets.extend(approved.change.previous_address.as_deref().map(str::to_owned));
            }
            due_blocks.insert(approved.block.as_str());
        } else if is_later(due) && approved.change.deposed.is_none() {
            later_blocks.insert(approved.block.as_str());
        }
    }
    // A target takes in what it depends on, and never what depends on it.
    for read in timeline.reads_in(stage) {
        targets.insert(read.address.to_string());
        due_blocks.insert(&read.block);
    }
    if *stages.end() < staging.first_stage || (targets.is_empty() && !staging.changes_output) {
        return None;
    }

    let brought: BTreeSet<&str> = due_blocks
        .iter()
        .flat_map(|block| staging.graph.ancestors(block))
        .collect();
    let mut fenced = brought.clone();
    fenced.retain(|block| {
        staging.graph.is_in_code(block) && (later_blocks.contains(block) || due_blocks.contains(block))
    });
    // A `replace_triggered_by` fails unless what it names is in the plan, changed or not.
    for &block in &fenced {
        targets.insert(format!("{block}{FENCE}"));
        targets.extend(
            staging
                .unchanged
                .get(block)
                .into_iter()
                .flatten()
                .map(ToString::to_string),
        );
    }
    for (approved, due) in timeline.changes() {
        if fenced.contains(approved.block.as_str()) && !is_later(due) && approved.change.deposed.is_none() {
            targets.insert(approved.change.address.to_string());
        }
    }
    targets.extend(targets_for_output(staging, &brought));
    // Without any target, the plan would be the whole one.
    (!targets.is_empty()).then_some(targets)
}

/// Terraform works an output out only if the plan takes in each block that it depends on.
fn targets_for_output(staging: &Staging, brought: &BTreeSet<&str>) -> Vec<String> {
    let mut targets = Vec::new();
    for block in staging
        .graph
        .ancestors_of_output(OUTPUT)
        .filter(|block| !brought.contains(block))
    {
        targets.push(format!("{block}{FENCE}"));
        // Behind a fence, a data source would not be read.
        targets.extend(
            staging
                .data_of_output
                .get(block)
                .into_iter()
                .flatten()
                .map(ToString::to_string),
        );
    }
    targets
}
