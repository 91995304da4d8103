//! What the binary does around the engine: plan, gather the input, try the stages, and execute.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_model::graph::Graph;
use tfleet_model::plan::{Plan as ShownPlan, ResourceChange};
use tfleet_model::{Amount, BatchSize};

use super::effects::Effects;
use super::project::Terraform;
use super::promises::PARALLELISM;
use super::run::Run;
use super::terraform::{Instance, Kind, Plan};
use crate::effects::World;
use crate::executor::{Ending, Failure, execute, observe_units};
use crate::next::StopReason;
use crate::observation::Observation;
use crate::planner::{ConfirmedPlan, DisruptedHost, PlanningInput, ResourceTypes, StagingInput, add_restarts, plan};
use crate::policy::RolloutPolicy;
use crate::preflight::try_stages;
use crate::rollout::{Disruption, Rollout};
use crate::schedule::Schedule;

static TYPES: LazyLock<ResourceTypes> = LazyLock::new(|| ResourceTypes {
    machines: [Kind::Machine.name().to_owned()].into(),
    declarations: [Kind::Declaration.name().to_owned()].into(),
    ..ResourceTypes::default()
});

/// Runs the scenario's command to its end.
pub fn run(mut run: Run) -> Run {
    let command = &run.scenario.command;
    if command.terraform != Terraform::NotRun {
        run.confirmed = Some(Plan::new(&run.world.code, &run.world.state, &BTreeSet::new()));
        run.latest.clone_from(&run.confirmed);
    }
    let cell = RefCell::new(run);
    let ending = plan_and_execute(Effects(&cell));
    let mut run = cell.into_inner();
    run.failure = match ending.map(|it| it.failure) {
        Ok(None) => None,
        Ok(Some(Failure::Stopped(StopReason::Blocked(shortage)))) => {
            run.is_rightly_blocked = run.cannot_end(&shortage);
            Some(shortage.to_string())
        }
        Ok(Some(failure)) => Some(format!("{failure:?}")),
        Err(refusal) => Some(refusal.to_string()),
    };
    match run.failure {
        None => run.check_done(),
        Some(_) => run.check_stopped(),
    }
    run
}

fn plan_and_execute(mut effects: Effects) -> Result<Ending> {
    let mut seen = Observation::of(effects.0.borrow().describe_fleet());
    let mut rollout = plan_rollout(effects, &mut seen)?;
    effects.0.borrow_mut().applies_in_stages = rollout.is_in_stages();
    // What is executed could have come from a record.
    if effects.0.borrow().keeps_history {
        rollout = serde_json::from_str(&serde_json::to_string(&rollout).unwrap()).unwrap();
    }
    try_stages(&rollout, &Schedule::expected(&rollout, &seen), &mut effects)?;
    let world = World {
        infrastructure: Some(&mut { effects }),
        hosts: &effects,
        workers: &mut { effects },
        enrollment: &effects,
        records: &mut { effects },
        operator: &effects,
        clock: &effects,
    };
    Ok(execute(&rollout, seen, world))
}

fn plan_rollout(effects: Effects, seen: &mut Observation) -> Result<Rollout> {
    let run = effects.0.borrow();
    let (command, work, key) = (&run.scenario.command, run.work, run.key.clone());
    let (shown, graph) = (
        run.confirmed.as_ref().map(Plan::shown_with_state),
        run.world.code.graph(),
    );
    let confirmed = shown
        .as_ref()
        .map(|shown| confirmed_plan(&run, shown, &graph, &key))
        .transpose()?;
    let mut policy = RolloutPolicy {
        batch: command.batch.iter().copied().map(BatchSize::hosts).collect(),
        max_failures: command.max_failures.map(Amount::Hosts),
        is_rolling: command.is_rolling || run.has_budgets(),
        ignores_budgets: false,
        soak: Duration::from_secs(run.scenario.settings.soaks.into()),
        timeout: Duration::from_secs(2),
        parallelism: PARALLELISM,
    };
    if command.is_rolling && policy.batch.is_empty() {
        policy.batch.push(BatchSize::ONE);
    }
    let has_collectors = run.world.exports.is_some();
    drop(run);
    if let Some(confirmed) = confirmed.as_ref().filter(|it| it.staging.is_some()) {
        observe_units(&effects, confirmed.disrupted.iter().map(|it| &it.name), seen)?;
    }
    plan(PlanningInput {
        work,
        policy,
        has_collectors,
        seen,
        confirmed,
    })
}

fn confirmed_plan<'a>(run: &Run, shown: &'a ShownPlan, graph: &'a Graph, key: &'a Keyed) -> Result<ConfirmedPlan<'a>> {
    let (world, command) = (&run.world, &run.scenario.command);
    let instances = &run.confirmed.as_ref().unwrap().instances;
    let change_of = |wanted: Instance| -> Option<&ResourceChange> {
        Some(&shown.resource_changes[instances.keys().position(|&it| it == wanted)?])
    };
    let machines = Vec::from_iter(
        instances
            .keys()
            .filter(|it| world.code.blocks[it.0].kind == Kind::Machine),
    );
    let (mut disrupted, mut objects_of_hosts, mut selected) = (Vec::new(), Vec::new(), Vec::new());
    for &&instance in &machines {
        let (name, machine) = (world.host_of(instance), change_of(instance).unwrap());
        selected.push(name.clone());
        if run.fleet.contains_key(&name) || !machine.change.only_leaves() {
            objects_of_hosts.push((name.clone(), machine));
        }
        if machine.change.deletes() && run.fleet.contains_key(&name) {
            let disruption = if machine.change.creates() {
                Disruption::Replace
            } else {
                Disruption::Destroy
            };
            disrupted.push(DisruptedHost {
                objects: vec![machine],
                ..DisruptedHost::new(name, disruption)
            });
        }
    }
    add_restarts(&mut disrupted, shown, &objects_of_hosts, &TYPES)?;
    for host in &mut disrupted {
        let machine = machines.iter().find(|it| world.host_of(***it) == host.name).unwrap();
        host.declarations
            .extend(world.declaration_of(**machine).and_then(change_of));
    }
    let deletes = shown.managed_changes().any(|it| it.change.deletes());
    let rolls = command.terraform == Terraform::Apply && (command.is_rolling || run.has_budgets());
    let is_staged = rolls && (!disrupted.is_empty() || (command.is_rolling && deletes));
    Ok(ConfirmedPlan {
        plan: shown,
        disrupted,
        dead: run.dead.clone(),
        selected,
        staging: is_staged.then_some(StagingInput {
            graph,
            objects_of_hosts,
            types: &TYPES,
            key,
        }),
    })
}
