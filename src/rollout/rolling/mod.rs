//! `up --rolling`: applies one confirmed plan in parts, so that its machines go a batch at a time.

mod check;
mod ending;
mod flags;
mod holding;
mod hosts;
mod parts;
mod rehearsal;
mod resources;
mod schedule;
mod stages;
mod turns;
mod units;

use std::collections::HashMap;

use tfleet_base::bail;
use tfleet_base::error::{Error, Result};
use tfleet_base::wording::first_few;
use tfleet_inventory::declare::ansible_inventory;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::terraform::arguments;
use tfleet_model::fleet::Host;
use tfleet_model::graph::Graph;
use tfleet_model::{BatchSize, Version};
use tfleet_process::DeferInterrupts;
use tfleet_tools::tool::diff::HostAction;
use tfleet_tools::tool::events::Event;

use self::holding::Holding;
use self::hosts::Hosts;
use self::parts::Parts;
use self::resources::{Resource, Resources};
use self::schedule::Schedule;
use self::stages::{Progress, Stages};
use self::units::Machines;
use super::batches::RolloutPolicy;
use super::diff::ObjectsByHost;
use super::receipt::HostState;
use super::up::{Proposal, Up};

const OLDEST_TERRAFORM: Version = Version(1, 0, 0);

pub fn check_arguments(terraform_arguments: &[String]) -> Result<()> {
    for argument in arguments::parse(terraform_arguments) {
        if matches!(argument.name, "destroy" | "refresh-only" | "invoke") {
            bail!("a plan with `-{}` cannot be applied in parts", argument.name; "leave out that, or --rolling");
        }
    }
    Ok(())
}

pub fn run(up: &Up, proposal: &Proposal) -> Result<()> {
    let untouched = |error: Error| error.further_hint("nothing was applied");
    let (change, plan) = (proposal.change, proposal.change.plan());
    let program = &change.workplace.driver.program;
    if program.version < OLDEST_TERRAFORM {
        bail!("--rolling needs Terraform {OLDEST_TERRAFORM} or later, and this is {}", program.version;
            "upgrade it, or leave --rolling out");
    }
    let policy = policy_of(up);
    let is_in_parts = plan.managed_changes().any(|it| it.change.deletes()) || !proposal.diff.leaving().is_empty();
    let graph = if is_in_parts {
        change.workplace.driver.graph().map_err(untouched)?
    } else {
        Graph::default()
    };
    let resources = Resources::of(plan, graph)?;
    let before = fleet_before(proposal).map_err(untouched)?;
    let probe = hosts::probe(up, proposal, before).map_err(untouched)?;
    let schedule = schedule(up, proposal, &resources, &probe.states, &policy).map_err(untouched)?;
    let parts = Parts {
        options: &up.options,
        change,
        schedule: &schedule,
    };
    let holding = Holding::new(up.options.project, &change.workplace, &schedule, before)?;
    change.show(&proposal.diff);
    if is_in_parts {
        show(up, &schedule);
        rehearsal::rehearse(&parts).map_err(untouched)?;
        holding.warn_of_what_the_state_gets_wrong();
    }
    change.confirm()?;

    let _deferred = DeferInterrupts::start()?;
    let mut stages = Stages {
        parts: &parts,
        hosts: Hosts::new(up, proposal, &policy, before, &probe),
        holding,
        progress: Progress::Nothing,
    };
    let outcome = if is_in_parts {
        stages.run()
    } else {
        stages.run_at_once()
    };
    ending::conclude(up, proposal, stages, outcome)
}

/// One host at a time, unless the user says otherwise, and no failure is put up with.
fn policy_of(up: &Up) -> RolloutPolicy {
    let mut batch = up.configure.policy.batch.clone();
    if batch.is_empty() {
        batch.push(BatchSize::ONE);
    }
    RolloutPolicy {
        batch,
        max_failures: None,
    }
}

fn fleet_before<'a>(proposal: &Proposal<'a>) -> Result<&'a Loaded> {
    match &proposal.change.before {
        Some(before) => Ok(before),
        None => {
            bail!("--rolling needs the fleet as it is, and that cannot be read";
                "fix the fleet first, with a plain `tfleet up`")
        }
    }
}

fn schedule<'a>(
    up: &Up,
    proposal: &'a Proposal,
    resources: &'a Resources<'a>,
    states: &HashMap<&str, HostState>,
    policy: &RolloutPolicy,
) -> Result<Schedule<'a>> {
    let (project, plan, fleets) = (up.options.project, proposal.change.plan(), &proposal.fleets);
    refuse_unselected_replacements(up, proposal)?;
    let before = fleets.before.as_ref().map_err(Error::clone)?;
    refuse_hosts_of_data_sources(proposal, before)?;
    let objects = ObjectsByHost::of(project, plan, before, &fleets.after)?;
    let machines = Machines::find(project, resources, &proposal.diff, &objects)?;
    Ok(Schedule::new(plan, resources, machines, states, policy))
}

/// Terraform reads a data source only once all that it depends on is applied, so between two batches the state would
/// give a new machine's host the address of the old one.
fn refuse_hosts_of_data_sources(proposal: &Proposal, before: &Loaded) -> Result<()> {
    let mut replaced: Vec<&str> = proposal.diff.with_action(HostAction::Replace).collect();
    let is_of_inventory = |host: &Host| host.origins().any(|it| it.place().contains(ansible_inventory::TYPE));
    replaced.retain(|&name| before.fleet.hosts.get(name).is_some_and(is_of_inventory));
    if !replaced.is_empty() {
        bail!("the plan replaces {}, and `{}` cannot follow one batch at a time",
            first_few(&replaced), ansible_inventory::TYPE;
            "declare them with `ansible_host` resources, or leave --rolling out");
    }
    Ok(())
}

/// Such a host would lose its machine, and the rollout would go on with the new one bare and unchecked.
fn refuse_unselected_replacements(up: &Up, proposal: &Proposal) -> Result<()> {
    let Some(target) = up.configure.target else {
        return Ok(());
    };
    let selected = proposal.fleets.after.loaded.select(Some(target)).unwrap_or_default();
    let mut left_out: Vec<&str> = proposal.diff.with_action(HostAction::Replace).collect();
    left_out.retain(|&name| !selected.iter().any(|host| *host.name == *name));
    if !left_out.is_empty() {
        bail!("the plan replaces {}, which `{}` leaves out", first_few(&left_out), target.expression;
            "widen the target, or narrow the plan with `-- -target=ADDRESS`");
    }
    Ok(())
}

fn show(up: &Up, schedule: &Schedule) {
    let names = |stage| schedule.starting_at(stage).map(Resource::name).collect::<Vec<_>>();
    let batches: Vec<_> = (1..=schedule.batch_count())
        .map(|stage| schedule.names_of_batch(stage))
        .collect();
    (up.options.report)(Event::Schedule {
        first: &names(Some(0)),
        batches: &batches,
        last: &names(None),
    });
}
