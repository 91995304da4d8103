//! The plans that Terraform cannot apply in stages.

use std::collections::HashSet;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::maps::QuickMap;
use tfleet_base::wording::first_few;
use tfleet_model::plan::Cause;

use super::resources::{PlannedResource, Resources};
use super::units::Machines;
use crate::observation::Observation;
use crate::preflight::AT_ONCE;
use crate::rollout::Rollout;
use crate::schedule::Schedule;
use crate::staging::{Role, Timing};
use crate::timeline::{Due, Timeline};

pub fn check(
    rollout: &Rollout,
    seen: &Observation,
    resources: &Resources,
    machines: &Machines,
    triggers: &HashSet<&str>,
) -> Result<()> {
    let schedule = &Schedule::expected(rollout, seen);
    if let Some(timeline) = Timeline::new(rollout, schedule) {
        refuse_moves_in_batches(&timeline)?;
        refuse_repeated_actions(&timeline, triggers)?;
        refuse_shared_triggers(&timeline, resources, machines)?;
    }
    refuse_several_removed_modules(schedule, resources, machines)
}

/// Terraform makes no partial plan that leaves a move out, and the first one must not touch these.
fn refuse_moves_in_batches(timeline: &Timeline) -> Result<()> {
    let mut late = Vec::new();
    for (approved, due) in timeline
        .changes()
        .filter(|(it, _)| it.change.previous_address.is_some())
    {
        if approved.role == Role::Machine || due.start() != Some(timeline.staging.first_stage) {
            late.push(approved.change.address.as_str());
        }
    }
    if late.is_empty() {
        return Ok(());
    }
    bail!("the plan both moves and changes {}, and Terraform does every move in its first apply", first_few(&late);
        "apply the `moved` blocks alone first, {AT_ONCE}")
}

/// The plan invokes an action once. A balancer's pool, say, can neither wait for the last batch nor invoke it with each.
fn refuse_repeated_actions(timeline: &Timeline, triggers: &HashSet<&str>) -> Result<()> {
    for (approved, _) in timeline
        .changes()
        .filter(|(it, _)| triggers.contains(it.change.address.as_str()))
    {
        if matches!(&approved.timing, Timing::From { any, .. } if any.len() > 1) {
            bail!("{} changes with each batch, and would invoke its action each time", approved.change.address;
                "move its `action_trigger` to a `terraform_data` resource, which waits for the last batch, {AT_ONCE}");
        }
    }
    Ok(())
}

/// A trigger fires only in the plan that changes it. Once it is applied, no later run could tell which machines it has
/// yet to replace.
fn refuse_shared_triggers(timeline: &Timeline, resources: &Resources, machines: &Machines) -> Result<()> {
    let ids = resources.changing().map(|it| it.id);
    let due: QuickMap<usize, Due> = ids.zip(timeline.changes().map(|(_, due)| due)).collect();
    for machine in machines.objects().filter(|it| it.planned.cause() == Cause::Trigger) {
        let blocks = resources.graph.ancestors(&machine.block);
        let mut triggers: Vec<&PlannedResource> = blocks
            .flat_map(|block| resources.counterparts(machine, block))
            .collect();
        triggers.retain(|it| it.change().updates() || it.change().is_replacement());
        if triggers
            .iter()
            .all(|it| due[&it.id].start() != due[&machine.id].start())
        {
            let triggers: Vec<&str> = triggers.iter().map(|it| it.name()).collect();
            bail!("{} is replaced by a `replace_triggered_by` that fires once for several machines: {}",
                machine.name(), first_few(&triggers);
                "give each machine a trigger of its own, with the same `count` or `for_each`, {AT_ONCE}");
        }
    }
    Ok(())
}

fn refuse_several_removed_modules(schedule: &Schedule, resources: &Resources, machines: &Machines) -> Result<()> {
    let removed = Vec::from_iter(machines.units.iter().filter(|unit| unit.cannot_wait(resources)));
    if removed.len() <= schedule.batches.first().map_or(0, Vec::len) {
        return Ok(());
    }
    let objects: Vec<&str> = removed
        .iter()
        .flat_map(|unit| &unit.objects)
        .map(|it| it.name())
        .collect();
    bail!("Terraform destroys the removed instances of a module in one apply, whatever the target: {}", first_few(&objects);
        "remove one at a time from the code, or let them go together with `--batch {},1`", removed.len())
}
