//! Finds out, before anything is touched, whether a plan can be applied in stages and at what risk.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;

use crate::changes::Changes;
use crate::effects::Infrastructure;
use crate::request::PlanRequest;
use crate::rollout::Rollout;
use crate::schedule::Schedule;
use crate::staging::Role;
use crate::timeline::{Due, Stage, Timeline};
use crate::verify::{refuse_any, verify, verify_final_values};

/// The end of each hint for a plan that cannot be applied in stages.
pub const AT_ONCE: &str = "or apply it at once, with `--batch 100%` and without --rolling";

/// Plans a stage, and lets no plan out unverified.
pub(crate) fn plan_stage(
    rollout: &Rollout,
    schedule: &Schedule,
    timeline: &Timeline,
    stage: Stage,
    infrastructure: &mut dyn Infrastructure,
) -> Result<Changes> {
    let Some(request) = PlanRequest::of(timeline, stage) else {
        return Ok(Changes::default());
    };
    let changes = infrastructure.plan(&request)?;
    let subject = match stage {
        Stage::Whole => "a plan of the code as it is now".to_owned(),
        Stage::First | Stage::Through(0) => "the plan for what comes first".to_owned(),
        Stage::Batch(number) | Stage::Through(number) => {
            format!(
                "the plan for {}",
                rollout.names_of(&schedule.batches[number - 1]).join(", ")
            )
        }
        Stage::Rest => "the plan for the rest".to_owned(),
    };
    let verdict = verify(timeline, stage, &changes);
    refuse_any(&verdict.violations, &subject)?;
    if verdict.interim.is_empty() || matches!(stage, Stage::Through(_)) {
        return Ok(changes);
    }
    let whole = infrastructure.preview(&PlanRequest::ALL_THAT_IS_LEFT)?;
    refuse_any(&verify_final_values(timeline, verdict.interim, &whole), &subject)?;
    Ok(changes)
}

/// The partial plans are made from the code as it is now, which a saved plan need not have been.
pub fn check_code_against_plan(
    rollout: &Rollout,
    schedule: &Schedule,
    infrastructure: &mut dyn Infrastructure,
) -> Result<()> {
    if let Some(timeline) = Timeline::new(rollout, schedule) {
        plan_stage(rollout, schedule, &timeline, Stage::Whole, infrastructure)
            .map_err(|error| error.hint("check out the code that the plan was made from, or make a new plan"))?;
    }
    Ok(())
}

/// Makes a trial plan for each stage, unless it changes the same blocks as an earlier one. A stage that ends the plan
/// needs none, since its trial would be the confirmed plan again.
pub fn try_stages(rollout: &Rollout, schedule: &Schedule, infrastructure: &mut dyn Infrastructure) -> Result<()> {
    let Some(timeline) = Timeline::new(rollout, schedule) else {
        return Ok(());
    };
    let mut shapes = vec![BTreeSet::new(); schedule.batches.len() + 1];
    for (approved, due) in timeline.changes() {
        if let Some(start) = due.start() {
            shapes[start].insert((approved.block.as_str(), approved.change.creates()));
        }
    }
    let mut tried = HashSet::new();
    for (number, shape) in shapes.into_iter().enumerate() {
        let stage = Stage::Through(number);
        if tried.insert(shape) && !timeline.ends_with(stage) {
            plan_stage(rollout, schedule, &timeline, stage, infrastructure)
                .map_err(|error| error.further_hint(&format!("make that change apart, {AT_ONCE}")))?;
        }
    }
    Ok(())
}

/// What the user should know before they confirm, in words.
pub fn risks(rollout: &Rollout, timeline: &Timeline) -> Vec<String> {
    let mut risks = replacements_under_old_machines(timeline);
    let hostless = rollout.disrupted_units().iter().filter(|unit| unit.hosts.is_empty());
    let hostless: Vec<&str> = hostless.flat_map(|unit| unit.names()).collect();
    if !hostless.is_empty() {
        risks.push(format!(
            "no host of the fleet is known to be on {}, so no step drains or checks it",
            first_few(&hostless)
        ));
    }
    risks.extend(replacements_at_the_end(timeline));
    risks
}

fn replacements_under_old_machines(timeline: &Timeline) -> Vec<String> {
    let machines = timeline.staging.changes.iter().filter(|it| it.role == Role::Machine);
    let machine_blocks: BTreeSet<&str> = machines.map(|it| it.block.as_str()).collect();
    let mut risks = Vec::new();
    for (approved, due) in timeline.changes() {
        if due.start() != Some(0) || !approved.change.is_replacement() {
            continue;
        }
        let mut users = Vec::from_iter(machine_blocks.iter().copied());
        users.retain(|block| timeline.staging.graph.depends_on(block, &approved.block));
        if !users.is_empty() {
            risks.push(format!(
                "{} is replaced before the first batch, while the old machines of {} still depend on it",
                approved.change.address,
                first_few(&users)
            ));
        }
    }
    risks
}

/// Nothing tells us that these are no machines.
fn replacements_at_the_end(timeline: &Timeline) -> Vec<String> {
    let mut by_block: BTreeMap<&str, usize> = BTreeMap::new();
    for (approved, due) in timeline.changes() {
        if due == Due::Last && approved.change.is_replacement() {
            *by_block.entry(&approved.block).or_default() += 1;
        }
    }
    let mut risks = Vec::new();
    for (block, instances) in by_block.into_iter().filter(|(_, instances)| *instances > 1) {
        risks.push(format!(
            "{instances} instances of {block} are replaced at once, after the last batch. \
             If they are hosts' machines, say so with each host's `machine_id`"
        ));
    }
    risks
}
