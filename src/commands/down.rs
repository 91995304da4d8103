//! Destroys what Terraform made.

use tfleet_base::error::{Error, Result};
use tfleet_inventory::terraform::Goal;
use tfleet_model::fleet::Host;
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{Ending, Failure, PlanningInput, Rollout, Work, World};
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::events;

use super::ending;
use super::proposal::at_once;
use crate::receipt::ReceiptCache;
use crate::steps::step::Steps;
use crate::steps::targets;
use crate::terraform::change::{Change, ChangeOptions};
use crate::world::{CloneRecords, Console, HostOptions, RealHosts, Reload, Task, Terraform, drain};

/// Destroys, and forgets the keys and the receipts of the hosts that are gone.
pub fn down(options: &ChangeOptions, host_options: HostOptions) -> Result<()> {
    let project = options.project;
    let steps = Steps::of(project)?;
    let change = Change::new(options, Goal::Destroy, &steps)?;
    let diff = change.diff_of_destroy(&steps)?;
    let (before, leaving) = (change.before.as_deref(), diff.leaving());
    if let Some(before) = before.filter(|_| !leaving.is_empty()) {
        targets::refuse_unknown_groups(project, &steps.before_destroy, &[before])?;
    }
    drain::check(project, before, &steps.before_destroy, &leaving, options.dead)
        .map_err(|error| error.further_hint("nothing was applied"))?;

    let cache = &ReceiptCache::open(project, &change.workplace.state)?;
    let mut hosts = RealHosts::new(
        host_options,
        &steps,
        Task::Nothing,
        Reload::AfterDestroy,
        cache,
        change.before.as_ref(),
    )?;
    let seen = hosts.first_observation()?;
    let rollout = tfleet_rollout::plan(PlanningInput {
        confirmed: Some(at_once(&change, &diff)),
        ..PlanningInput::of(Work::Nothing, &seen)
    })?;
    change.show(&diff);
    change.confirm()?;

    let _deferred = DeferInterrupts::start()?;
    let world = World {
        infrastructure: Some(&mut Terraform::new(&change)?),
        hosts: &mut hosts,
        records: &mut CloneRecords { cache, pins: None },
        operator: &Console(options.report),
    };
    let ended = tfleet_rollout::execute(&rollout, seen, world);
    hosts.disconnect();
    // Only now, since a server that has left the fleet is known by its host key.
    if let Some((before, after)) = before.zip(hosts.loaded()) {
        let gone: Vec<&Host> = before
            .fleet
            .hosts
            .values()
            .filter(|host| !after.fleet.has_host(&host.name))
            .collect();
        Connector::new(project, &before.fleet).forget(&gone)?;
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
