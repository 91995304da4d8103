//! What `--rolling` adds to `up`: more input for the engine, more checks before the question, and its own ending.

use tfleet_base::bail;
use tfleet_base::digest::Keyed;
use tfleet_base::error::{Error, Result};
use tfleet_base::wording::first_few;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::{ansible_inventory, schema};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_inventory::terraform::arguments;
use tfleet_model::Version;
use tfleet_model::fleet::Host;
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{
    Basis, Ending, Failure, LeavingHost, Observation, Rollout, Schedule, StagingInput, Timeline, Work,
};
use tfleet_tools::tool::diff::HostAction;
use tfleet_tools::tool::events::{self, Event};

use super::configure::Configure;
use super::ending;
use super::proposal::{Proposal, at_once};
use super::rerun::{Apply, Remaining, Rerun};
use crate::diff::ObjectsByHost;
use crate::steps::choice::ChosenSteps;
use crate::world::{Pins, RealHosts, Terraform};

const OLDEST_TERRAFORM: Version = Version(1, 0, 0);

pub fn check_arguments(terraform_arguments: &[String]) -> Result<()> {
    for argument in arguments::parse(terraform_arguments) {
        if matches!(argument.name, "destroy" | "refresh-only" | "invoke") {
            bail!("a plan with `-{}` cannot be applied in parts", argument.name; "leave out that, or --rolling");
        }
    }
    Ok(())
}

pub fn plan(
    configure: &Configure,
    proposal: &Proposal,
    chosen: &ChosenSteps,
    key: &Keyed,
    hosts: &mut RealHosts,
    seen: &mut Observation,
) -> Result<Rollout> {
    let (change, plan) = (proposal.change, proposal.change.plan());
    let (driver, discovery) = (&change.workplace.driver, &change.options.project.settings().discovery);
    if driver.program.version < OLDEST_TERRAFORM {
        bail!("--rolling needs Terraform {OLDEST_TERRAFORM} or later, and this is {}", driver.program.version;
            "upgrade it, or leave --rolling out");
    }
    fleet_before(proposal)?;
    refuse_unselected_replacements(configure.hosts.target, proposal)?;
    let before = proposal.fleets.before.as_ref().map_err(Error::clone)?;
    refuse_hosts_of_data_sources(proposal, before)?;

    let objects = ObjectsByHost::of(discovery, plan, before, &proposal.fleets.after)?;
    let mut confirmed = at_once(change, &proposal.diff);
    for host in &mut confirmed.leaving {
        host.objects = objects.machine_of_leaving(&host.name);
        host.declarations.clone_from(&objects.of_host(&host.name).declarations);
    }
    observe(&confirmed.leaving, hosts, seen)?;

    let graph = tfleet_rollout::needs_stages(plan, &confirmed.leaving)
        .then(|| driver.graph())
        .transpose()?;
    let machine_types = MachineTypes::new(discovery)?;
    let machine_types = Vec::from_iter(machine_types.types.keys().map(String::as_str));
    let declaration_types = Vec::from_iter(schema::RESOURCE_TYPES.iter().map(|kind| kind.name));
    confirmed.staging = graph.as_ref().map(|graph| StagingInput {
        graph,
        objects_of_hosts: objects.machines(),
        machine_types: &machine_types,
        declaration_types: &declaration_types,
        key,
    });
    configure.plan(Work::Rolling, chosen, seen, Some(confirmed))
}

/// A host that is out of service goes first. No connection stays open, since Ctrl-C at the question would leave it so.
fn observe(leaving: &[LeavingHost], hosts: &mut RealHosts, seen: &mut Observation) -> Result<()> {
    let _deferred = DeferInterrupts::start()?;
    let known = leaving.iter().filter(|host| seen.hosts.contains_key(&host.name));
    let wanted = Vec::from_iter(known.map(|host| (host.name.clone(), Basis::Receipt)));
    let observed = tfleet_rollout::observe(hosts, &wanted, seen);
    hosts.disconnect();
    observed
}

/// Shows the schedule, and finds out whether Terraform can keep to it.
pub fn preflight<'a>(
    proposal: &'a Proposal,
    rollout: &Rollout,
    seen: &Observation,
    terraform: &mut Terraform,
) -> Result<Pins<'a>> {
    let change = proposal.change;
    let pins = Pins::new(change, rollout, fleet_before(proposal)?)?;
    let schedule = Schedule::expected(rollout, seen);
    let Some(timeline) = Timeline::new(rollout, &schedule) else {
        return Ok(pins);
    };
    (change.options.report)(Event::Schedule {
        first: &timeline.first(),
        batches: &Vec::from_iter(schedule.batches.iter().map(|units| rollout.names_of(units))),
        last: &timeline.last(),
    });
    if change.options.plan_file.is_some() {
        tfleet_rollout::check_code_against_plan(rollout, &schedule, terraform)?;
    }
    tfleet_rollout::try_stages(rollout, &schedule, terraform)?;
    for risk in tfleet_rollout::risks(rollout, &timeline) {
        log::warn!("{risk}");
    }
    if schedule.batches.len() > 1 {
        pins.warn_of_what_the_state_gets_wrong();
    }
    Ok(pins)
}

/// Gives one summary for the whole rollout, however it ended.
pub fn conclude(
    configure: &Configure,
    proposal: &Proposal,
    rollout: &Rollout,
    ended: Ending,
    hosts: &RealHosts,
) -> Result<()> {
    let report = configure.hosts.report;
    let of_servers = ending::error_of_servers(&ended);
    if ended.failure.is_none() || of_servers.is_some() {
        hosts.remind_of_outdated(&ended.results, &[])?;
        return events::conclude(ended.results, report).and(of_servers.map_or(Ok(()), Err));
    }
    let for_dead_machines = ending::hint_for_dead_machines(rollout, &ended);
    let way_on = format!(
        "the rollout has stopped; {}",
        way_on(configure, proposal, rollout, &ended)
    );
    let concluded = events::conclude(ended.results, report);
    let stopped = match (ended.failure, for_dead_machines) {
        (Some(Failure::Error(error)), _) => Err(error),
        (_, Some(hint)) => concluded.map_err(|error| error.hint(hint)),
        _ => concluded,
    };
    stopped.map_err(|error| error.further_hint(&way_on))
}

fn way_on(configure: &Configure, proposal: &Proposal, rollout: &Rollout, ended: &Ending) -> String {
    let (change, progress) = (proposal.change, &ended.progress);
    if change.options.plan_file.is_some() {
        return "make a new plan with the same arguments as this one, such as its `-var`, and give it to `tfleet up --rolling --plan`".to_owned();
    }
    // A `-replace` that is done would be done again.
    let timeline = Timeline::new(rollout, &progress.schedule).filter(|_| progress.applied.is_some());
    let applied = timeline
        .map(|it| it.through(progress.batches_applied()))
        .unwrap_or_default();
    let arguments = arguments::without(change.options.terraform_arguments, |it| {
        it.name == "replace"
            && it
                .value
                .is_some_and(|address| progress.is_wholly_applied || applied.contains(&address))
    });
    let apply = Apply {
        arguments: &arguments,
        plan: change.plan(),
        redactor: proposal.fleets.after.loaded.redactor(),
    };
    let rerun = Rerun {
        own_arguments: &[&["--rolling".to_owned()], &configure.own_arguments[..]].concat(),
        needs_all_hosts: true,
        ..configure.rerun(rollout, &change.workplace.state.workspace, Some(apply))
    };
    rerun.hint(Remaining::Plan)
}

fn fleet_before<'a>(proposal: &Proposal<'a>) -> Result<&'a Loaded> {
    let Some(before) = &proposal.change.before else {
        bail!("--rolling needs the fleet as it is, and that cannot be read"; "fix the fleet first, with a plain `tfleet up`")
    };
    Ok(before)
}

/// Terraform reads a data source only once all that it depends on is applied, so between two batches the state would
/// give a new machine's host the address of the old one.
fn refuse_hosts_of_data_sources(proposal: &Proposal, before: &Loaded) -> Result<()> {
    let mut replaced: Vec<&str> = proposal.diff.with_action(HostAction::Replace).collect();
    let is_of_inventory = |host: &Host| host.origins().any(|it| it.place().contains(ansible_inventory::TYPE));
    replaced.retain(|&name| before.fleet.hosts.get(name).is_some_and(is_of_inventory));
    if !replaced.is_empty() {
        bail!("the plan replaces {}, and `{}` cannot follow one batch at a time", first_few(&replaced), ansible_inventory::TYPE;
            "declare them with `ansible_host` resources, or leave --rolling out");
    }
    Ok(())
}

/// Such a host would lose its machine, and the rollout would go on with the new one bare and unchecked.
fn refuse_unselected_replacements(target: Option<Target>, proposal: &Proposal) -> Result<()> {
    let Some(target) = target else { return Ok(()) };
    let selected = proposal.fleets.after.loaded.select(Some(target)).unwrap_or_default();
    let mut left_out: Vec<&str> = proposal.diff.with_action(HostAction::Replace).collect();
    left_out.retain(|&name| selected.binary_search_by(|host| host.name.as_str().cmp(name)).is_err());
    if !left_out.is_empty() {
        bail!("the plan replaces {}, which `{}` leaves out", first_few(&left_out), target.expression;
            "widen the target, or narrow the plan with `-- -target=ADDRESS`");
    }
    Ok(())
}
