//! What the binary does around the engine: plan, gather the input, try the stages, and execute.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan as ShownPlan, ResourceChange};
use tfleet_model::{Amount, BatchSize};

use super::effects::Effects;
use super::promises::PARALLELISM;
use super::run::Run;
use super::scenario::Terraform;
use super::terraform::{Instance, Kind, Plan};
use crate::effects::World;
use crate::executor::{Ending, execute, observe};
use crate::observation::{Basis, Observation};
use crate::planner::{ConfirmedPlan, LeavingHost, PlanningInput, StagingInput, needs_stages, plan};
use crate::policy::RolloutPolicy;
use crate::preflight::try_stages;
use crate::rollout::{Rollout, Work};
use crate::schedule::Schedule;

/// Runs the scenario's command to its end.
pub fn run(mut run: Run) -> Run {
    let command = &run.scenario.command;
    if command.terraform != Terraform::NotRun {
        run.confirmed = Some(Plan::new(&run.world.code, &run.world.state, &BTreeSet::new()));
        run.latest.clone_from(&run.confirmed);
    }
    // As the hint of an earlier try has told the user to.
    if command.work != Work::Rolling {
        let never_booted = run.world.machines.values().filter(|it| !it.has_booted);
        run.dead = never_booted.map(|it| it.host.clone()).collect();
    }

    let cell = RefCell::new(run);
    let ending = plan_and_execute(Effects(&cell));
    let mut run = cell.into_inner();
    run.failure = match ending {
        Ok(ending) => ending.failure.map(|failure| format!("{failure:?}")),
        Err(refusal) => Some(refusal.to_string()),
    };
    if run.failure.is_none() {
        run.check_done();
    }
    run
}

fn plan_and_execute(mut effects: Effects) -> Result<Ending> {
    let mut seen = Observation::of(effects.0.borrow().describe_fleet());
    let mut rollout = plan_rollout(effects, &mut seen)?;
    // What is executed could have come from a record.
    if effects.0.borrow().keeps_history {
        rollout = serde_json::from_str(&serde_json::to_string(&rollout).unwrap()).unwrap();
    }
    try_stages(&rollout, &Schedule::expected(&rollout, &seen), &mut effects)?;
    let world = World {
        infrastructure: Some(&mut { effects }),
        hosts: &mut { effects },
        records: &mut { effects },
        operator: &effects,
    };
    Ok(execute(&rollout, seen, world))
}

fn plan_rollout(mut effects: Effects, seen: &mut Observation) -> Result<Rollout> {
    let scenario = effects.0.borrow().scenario;
    let command = &scenario.command;
    let shown = effects.0.borrow().confirmed.as_ref().map(Plan::shown);
    let (graph, key) = (effects.0.borrow().world.code.graph(), effects.0.borrow().key.clone());
    let confirmed = shown
        .as_ref()
        .map(|shown| confirmed_plan(&effects.0.borrow(), shown, &graph, &key));
    if let Some(confirmed) = confirmed.as_ref().filter(|_| command.work == Work::Rolling) {
        let leaving = Vec::from_iter(confirmed.leaving.iter().map(|it| (it.name.clone(), Basis::Receipt)));
        observe(&mut effects, &leaving, seen)?;
    }
    plan(PlanningInput {
        work: command.work,
        policy: RolloutPolicy {
            batch: command.batch.iter().copied().map(BatchSize::hosts).collect(),
            max_failures: command.max_failures.map(Amount::Hosts),
        },
        parallelism: PARALLELISM,
        has_collectors: effects.0.borrow().world.exports.is_some(),
        seen,
        confirmed,
    })
}

fn confirmed_plan<'a>(run: &Run, shown: &'a ShownPlan, graph: &'a Graph, key: &'a Keyed) -> ConfirmedPlan<'a> {
    const MACHINES: &[&str] = &[Kind::Machine.name()];
    const DECLARATIONS: &[&str] = &[Kind::Declaration.name()];
    let (world, command) = (&run.world, &run.scenario.command);
    let instances = &run.confirmed.as_ref().unwrap().instances;
    let change_of = |wanted: Instance| -> Option<&ResourceChange> {
        Some(&shown.resource_changes[instances.keys().position(|&it| it == wanted)?])
    };

    let (mut leaving, mut objects_of_hosts, mut selected) = (Vec::new(), Vec::new(), Vec::new());
    for &instance in instances
        .keys()
        .filter(|it| world.code.blocks[it.0].kind == Kind::Machine)
    {
        let (name, machine) = (world.host_of(instance), change_of(instance).unwrap());
        selected.push(name.clone());
        if run.fleet.contains_key(&name) || machine.change.creates() {
            objects_of_hosts.push((name.clone(), machine));
        }
        if machine.change.deletes() && run.fleet.contains_key(&name) {
            leaving.push(LeavingHost {
                name,
                objects: vec![machine],
                declarations: Vec::from_iter(world.declaration_of(instance).and_then(change_of)),
                is_replaced: machine.change.creates(),
            });
        }
    }
    let is_staged = command.work == Work::Rolling && needs_stages(shown, &leaving);
    ConfirmedPlan {
        plan: shown,
        leaving,
        dead: run.dead.clone(),
        selected,
        staging: is_staged.then_some(StagingInput {
            graph,
            objects_of_hosts,
            machine_types: MACHINES,
            declaration_types: DECLARATIONS,
            key,
        }),
    }
}
