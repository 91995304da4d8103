//! The actions of a stage that go through Terraform.

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Status};

use super::observe::observe;
use super::passes::record_as_due;
use super::state::{Execution, ROLLOUT_STEP};
use crate::changes::Changes;
use crate::effects::{Event, Infrastructure, World};
use crate::preflight::plan_stage;
use crate::progress::{ActionResult, StagePlan};
use crate::rollout::Disruption;
use crate::staging::UnitId;
use crate::status::Basis;
use crate::timeline::{Stage, Timeline};

/// What a host whose machine Terraform failed on is reported under.
pub const APPLY_STEP: &str = "apply";

pub fn plan(run: &mut Execution, stage: Stage, units: &[UnitId]) -> Result<ActionResult> {
    let rollout = run.rollout;
    // A machine that Terraform failed to make may never have booted.
    let tainted = rollout.hosts_of(units.iter().copied().filter(|&id| rollout.units[id].is_tainted));
    let tainted = tainted
        .into_iter()
        .filter(|host| run.seen.steps_of(host).has_any_before_apply());
    observe(
        run.world.hosts,
        tainted.map(|host| (host, Basis::Receipt)).collect(),
        &mut run.seen,
    )?;
    let Some(timeline) = Timeline::new(rollout, &run.progress.schedule) else {
        let (destroyed, restarted) = units
            .iter()
            .partition(|&&id| rollout.units[id].disruption.ends_machine());
        // Even a plan with no changes may carry refreshed addresses into the state.
        return Ok(ActionResult::Planned(StagePlan {
            ends_plan: true,
            has_changes: true,
            destroyed,
            restarted,
        }));
    };
    if let Stage::Batch(number) = stage {
        announce(run, number, units);
    }
    let changes = plan_stage(
        rollout,
        &run.progress.schedule,
        &timeline,
        stage,
        infrastructure(&mut run.world)?,
    )?;
    let ends_plan = timeline.ends_with(stage);
    Ok(ActionResult::Planned(StagePlan {
        ends_plan,
        has_changes: changes.has_any || ends_plan || timeline.reads_in(stage).next().is_some(),
        ..disruptions(run, units, &changes)
    }))
}

fn announce(run: &mut Execution, number: usize, units: &[UnitId]) {
    if run.expected.batches.get(number - 1).is_none_or(|batch| batch != units) {
        let mut earlier = run.progress.schedule.clone();
        earlier.batches.pop();
        run.expected = earlier.continued(run.rollout, &run.seen);
    }
    run.world.operator.report(Event::Batch {
        number,
        batches: run.expected.batches.len().max(number),
        names: &run.rollout.names_of(units),
    });
}

/// The whole plan changes a machine for a value that may change. By its turn that value is known.
fn disruptions(run: &Execution, units: &[UnitId], changes: &Changes) -> StagePlan {
    let current = || changes.resources.iter().filter(|it| it.deposed.is_none());
    let deleted: QuickSet<_> = current().filter(|it| it.deletes()).map(|it| &it.address).collect();
    let interrupted: QuickSet<_> = current().filter(|it| it.may_interrupt).map(|it| &it.address).collect();

    let mut plan = StagePlan::default();
    for &id in units {
        let unit = &run.rollout.units[id];
        if unit.objects.is_empty()
            || unit
                .objects
                .iter()
                .chain(&unit.declarations)
                .any(|it| deleted.contains(it))
        {
            plan.destroyed.push(id);
        } else if unit
            .objects
            .iter()
            .chain(&unit.parts)
            .any(|it| interrupted.contains(it))
        {
            plan.restarted.push(id);
        } else if unit.disruption != Disruption::RestartAgain {
            run.note(format!(
                "{} can stay: what it depends on came out the same",
                unit.names().join(", ")
            ));
        }
    }
    plan
}

pub fn apply(run: &mut Execution, due: &[HostName]) -> Result<ActionResult> {
    let (rollout, plan) = (run.rollout, run.progress.stage.plan.clone());
    for unit in plan
        .destroyed
        .iter()
        .map(|&id| &rollout.units[id])
        .filter(|unit| unit.is_tainted)
    {
        for host in unit.hosts.iter().filter(|host| run.seen.is_unreachable(host)) {
            run.note(format!(
                "{host} goes without any drain, since it is tainted and does not answer"
            ));
        }
    }
    record_as_due(run, due)?;
    if !plan.destroyed.is_empty() {
        run.world
            .hosts
            .expect_departure(&rollout.hosts_of(plan.destroyed.iter().copied()))?;
    }
    let drained = std::mem::take(&mut run.progress.drained);
    if plan.has_changes {
        let hosts = rollout.hosts_of(plan.disrupted());
        run.report_turn(&hosts, true);
        run.world.operator.report(Event::Applying(&hosts));
    }
    if plan.has_changes
        && let Err(error) = infrastructure(&mut run.world)?.apply()
    {
        // After an interrupt, the cloud may still be stopping a machine that the state has as it was.
        let may_put_back = !drained.is_empty() && !run.world.operator.has_interrupted();
        for unit in plan.disrupted().map(|id| &rollout.units[id]) {
            if may_put_back && infrastructure(&mut run.world)?.still_has(&unit.objects) {
                run.progress
                    .drained
                    .extend(unit.hosts.iter().filter(|it| drained.contains(*it)).cloned());
            }
            for host in unit.hosts.iter().filter(|_| rollout.is_in_stages()) {
                run.results
                    .add(Outcome::new(host.clone(), APPLY_STEP, Status::Failed, &error.message));
            }
        }
        return Err(error);
    }
    if plan.ends_plan {
        run.world.operator.report(Event::Applied);
    }
    Ok(ActionResult::Done)
}

pub fn read_fleet(run: &mut Execution) -> Result<ActionResult> {
    let mut arrivals = run.seen.update_fleet(run.world.hosts.read_fleet()?);
    if run.progress.stage.stage.is_none() {
        arrivals = QuickSet::default();
    }
    for host in run.rollout.hosts_of(run.progress.stage.plan.disrupted()) {
        if let Some(known) = run.seen.hosts.get_mut(&host) {
            (known.unreachable, known.unhealthy, known.status) = (None, None, None);
            known.has_had_turn = false;
            arrivals.insert(host);
        }
    }
    Ok(ActionResult::FleetRead { arrivals })
}

pub fn skip_waiting_machines(run: &mut Execution) {
    if !run.rollout.is_in_stages() {
        return;
    }
    for host in run
        .progress
        .schedule
        .hosts_after(run.rollout, run.progress.batches_applied())
    {
        if run.results.of(host).is_none_or(|it| it.last.status == Status::Ok) {
            let detail = "it keeps its machine, since the rollout stopped";
            run.results
                .replace(Outcome::new(host.clone(), ROLLOUT_STEP, Status::Skipped, detail));
        }
    }
}

fn infrastructure<'a>(world: &'a mut World) -> Result<&'a mut dyn Infrastructure> {
    match &mut world.infrastructure {
        Some(infrastructure) => Ok(&mut **infrastructure),
        None => Err(error!("the rollout has a plan, and no Terraform to apply it with")),
    }
}
