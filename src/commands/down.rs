//! Destroys what Terraform made.

use tfleet_base::error::{Error, Result};
use tfleet_inventory::terraform::Goal;
use tfleet_model::fleet::Host;
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{ConfirmedPlan, Ending, Failure, Observation, PlanningInput, Rollout, RolloutPolicy, Work};
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::events;

use super::{drains, ending, schedule};
use crate::diff::Disruptions;
use crate::steps::step::Steps;
use crate::steps::targets;
use crate::terraform::change::{Change, ChangeOptions};
use crate::world;
use crate::world::{HostOptions, Pins, RealHosts, Reload, Task, TeamRecords, Terraform};

/// Destroys, and forgets the keys and the receipts of the hosts that are gone.
pub fn down(options: &ChangeOptions, host_options: HostOptions, policy: RolloutPolicy) -> Result<()> {
    let project = options.project;
    let steps = Steps::of(project)?;
    let change = Change::new(options, Goal::Destroy, &steps)?;
    let diff = change.diff_of_destroy(&steps)?;
    let (before, disruptions) = (change.before.as_deref(), Disruptions::by_name(&diff));
    if let Some(before) = before.filter(|_| !disruptions.hosts.is_empty()) {
        targets::refuse_unknown_groups(project, steps.of_destruction().chain(&steps.drain), &[before])?;
    }
    drains::check(&change, &steps, &disruptions).map_err(|error| error.further_hint("nothing was applied"))?;

    let recorded = &change.recorded;
    let hosts = RealHosts::new(
        host_options,
        &steps,
        Task::Nothing,
        Reload::AfterDestroy,
        recorded,
        change.before.as_ref(),
    )?;
    let mut view = schedule::first_view(project.settings(), &steps, recorded, before, None)?;
    // A pool that ends as a whole has nothing left to protect.
    let leaving = diff.leaving();
    view.budgets
        .retain(|it| it.can_block() && it.hosts.iter().any(|host| !leaving.contains(host.as_str())));
    let seen = Observation::of(view);
    let confirmed = ConfirmedPlan {
        plan: change.plan(),
        disrupted: disruptions.hosts.clone(),
        dead: options.dead.clone(),
        selected: Vec::new(),
        staging: None,
    };
    let rollout = tfleet_rollout::plan(PlanningInput {
        policy,
        confirmed: Some(confirmed),
        ..PlanningInput::of(Work::Nothing, &seen)
    })?;
    change.show(&diff);
    change.confirm(&diff, &disruptions.names())?;

    options.run.begin()?;
    let pins = Some(Pins::new(&change, &rollout)?);
    let _deferred = DeferInterrupts::start()?;
    let mut terraform = Terraform::new(&change)?;
    let ended = world::execute(
        &rollout,
        seen,
        &hosts,
        Some(&mut terraform),
        &mut TeamRecords { recorded, pins },
    );
    if ended.progress.is_wholly_applied && !change.is_narrowed() {
        options.run.forget_deployment();
    }
    // Only now, since a server that has left the fleet is known by its host key.
    if let Some((before, after)) = before.zip(hosts.loaded()) {
        let gone: Vec<&Host> = before
            .fleet
            .hosts
            .values()
            .filter(|host| !after.fleet.has_host(&host.name))
            .collect();
        Connector::new(project, &before.fleet).forget(&gone, &before.team)?;
    }
    conclude(options, &rollout, ended)
}

fn conclude(options: &ChangeOptions, rollout: &Rollout, ended: Ending) -> Result<()> {
    if !ending::has_apply_begun(&ended) {
        return ending::before_apply(rollout, ended, options.report);
    }
    let destroyed = |error: Error| error.further_hint("the machines are destroyed");
    match ended.failure {
        None => Ok(()),
        Some(Failure::Error(error)) if ended.progress.is_wholly_applied => Err(destroyed(error)),
        Some(Failure::Error(error)) => Err(error),
        Some(Failure::Stopped(_)) => events::conclude(ended.results, options.report).map_err(destroyed),
    }
}
