//! Finds out, before anything is touched, whether the plan can be applied in parts.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_model::plan::Cause;

use super::parts::Parts;
use super::resources::Resource;
use super::schedule::Schedule;
use super::turns::Turn;
use super::units::objects_of;

const AT_ONCE: &str = "or apply it at once, without --rolling";

pub fn rehearse(parts: &Parts) -> Result<()> {
    let schedule = parts.schedule;
    refuse_moves_in_batches(schedule)?;
    refuse_shared_triggers(schedule)?;
    refuse_several_removed_modules(schedule)?;
    if parts.options.plan_file.is_some() {
        let checked = parts.check_code_against_saved_plan();
        checked.map_err(|error| error.hint("check out the code that the plan was made from, or make a new plan"))?;
    }
    // A batch of the same blocks as an earlier one can be applied if that can.
    let mut dry_runs = HashSet::new();
    for stage in 0..=schedule.batch_count() {
        let own = schedule.starting_at(Some(stage));
        let shape: BTreeSet<(&str, bool)> = own.map(|it| (it.block.as_str(), it.change().creates())).collect();
        if dry_runs.insert(shape) {
            // The earlier stages are not applied yet, so the plan takes them in.
            let planned = parts.of_stages(0..=stage);
            planned.map_err(|error| error.further_hint(&format!("make that change apart, {AT_ONCE}")))?;
        }
    }
    warn_of_risks(schedule);
    warn_of_replacements_at_the_end(schedule);
    Ok(())
}

/// Terraform makes no partial plan that leaves a move out, and the first one must not touch these.
fn refuse_moves_in_batches(schedule: &Schedule) -> Result<()> {
    let moved = schedule
        .resources
        .changing()
        .filter(|it| it.planned.previous_address.is_some());
    let late: Vec<&str> = moved
        .filter(|it| {
            schedule.is_machine(it) || schedule.turn_of(it).and_then(Turn::start) != Some(schedule.first_stage)
        })
        .map(Resource::name)
        .collect();
    if late.is_empty() {
        return Ok(());
    }
    bail!("the plan both moves and changes {}, and Terraform does every move in its first apply", first_few(&late);
        "apply the `moved` blocks alone first, {AT_ONCE}")
}

/// A trigger fires only in the plan that changes it. Once it is applied, no later run could tell which machines it has
/// yet to replace.
fn refuse_shared_triggers(schedule: &Schedule) -> Result<()> {
    for machine in objects_of(schedule.units()).filter(|it| it.planned.cause() == Cause::Trigger) {
        let blocks = schedule.resources.graph.ancestors(&machine.block);
        let mut triggers: Vec<&Resource> = blocks
            .flat_map(|block| schedule.resources.counterparts(machine, block))
            .collect();
        triggers.retain(|it| it.change().updates() || it.change().is_replacement());
        if !triggers
            .iter()
            .any(|it| schedule.turn_of(it) == schedule.turn_of(machine))
        {
            let triggers: Vec<&str> = triggers.iter().map(|it| it.name()).collect();
            bail!("{} is replaced by a `replace_triggered_by` that fires once for several machines: {}",
                machine.name(), first_few(&triggers);
                "give each machine a trigger of its own, with the same `count` or `for_each`, {AT_ONCE}");
        }
    }
    Ok(())
}

fn refuse_several_removed_modules(schedule: &Schedule) -> Result<()> {
    if !schedule
        .units_of(2..=usize::MAX)
        .any(|unit| unit.cannot_wait(schedule.resources))
    {
        return Ok(());
    }
    let removed: Vec<_> = schedule
        .units()
        .iter()
        .filter(|unit| unit.cannot_wait(schedule.resources))
        .collect();
    let machines: Vec<&str> = removed
        .iter()
        .flat_map(|unit| &unit.objects)
        .map(|it| it.name())
        .collect();
    bail!("Terraform destroys the removed instances of a module in one apply, whatever the target: {}",
        first_few(&machines);
        "remove one at a time from the code, or let them go together with `--batch {},1`", removed.len())
}

/// Nothing tells us that these are no machines.
fn warn_of_replacements_at_the_end(schedule: &Schedule) {
    let mut by_block: BTreeMap<&str, usize> = BTreeMap::new();
    for resource in schedule.starting_at(None).filter(|it| it.change().is_replacement()) {
        *by_block.entry(&resource.block).or_default() += 1;
    }
    for (block, instances) in by_block.into_iter().filter(|(_, instances)| *instances > 1) {
        log::warn!(
            "{instances} instances of {block} are replaced at once, after the last batch. \
            If they are hosts' machines, say so with each host's `machine_id`"
        );
    }
}

fn warn_of_risks(schedule: &Schedule) {
    let machines: BTreeSet<&str> = objects_of(schedule.units()).map(|it| &*it.block).collect();
    for resource in schedule.starting_at(Some(0)).filter(|it| it.change().is_replacement()) {
        let mut users = Vec::from_iter(machines.iter().copied());
        users.retain(|block| schedule.resources.graph.depends_on(block, &resource.block));
        if !users.is_empty() {
            log::warn!(
                "{} is replaced before the first batch, while the old machines of {} still depend on it",
                resource.name(),
                first_few(&users)
            );
        }
    }
    let hostless = schedule.units().iter().filter(|unit| unit.hosts.is_empty());
    let hostless: Vec<&str> = hostless.flat_map(|unit| unit.names()).collect();
    if !hostless.is_empty() {
        log::warn!(
            "no host of the fleet is known to be on {}, so no step drains or checks it",
            first_few(&hostless)
        );
    }
}
