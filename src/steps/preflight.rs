//! What can be checked against the planned fleet, so that a mistake shows before anything is changed.

use std::collections::BTreeMap;

use tfleet_base::error::{At, Result};
use tfleet_base::wording::count;
use tfleet_base::{error, wording};
use tfleet_config as config;
use tfleet_config::{Project, ProjectDir};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_inventory::select::{Reading, Target};
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::plan::Plan;
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::Preflight;
use tfleet_tools::{ssh, toolset};

use crate::diff::outline;
use crate::steps::budgets;
use crate::steps::step::{Assignment, Step, Steps};
use crate::terraform::change::Change;

pub fn check(
    project: &Project,
    change: &Change,
    planned: &Planned,
    target: Option<Target>,
    all: &Steps,
    steps: &[Step],
) -> Result<()> {
    let fleet = &planned.loaded.fleet;
    check_folders_own_settings(project, change, steps)?;
    if planned.own_source.is_none() {
        check_hosts_reach_the_fleet(project, change)?;
    }
    if let Some(target) = target {
        check_target(planned, target)?;
    }
    if fleet.hosts.is_empty() && !planned.may_lack_hosts() {
        return Ok(());
    }
    check_wiring(project, &planned.loaded)?;
    let preflight = Preflight {
        project,
        fleet,
        plan: change.plan(),
    };
    budgets::check(&project.settings().budgets, &planned.loaded)?;
    for step in steps.iter().chain(all.of_service()) {
        if may_have_hosts(planned, step).at(&step.place)? {
            step.action.check(&preflight).at(&step.place)?;
        }
    }
    if !change.plan().is_empty() {
        check_logins(project, planned, target)?;
    }
    if !steps.is_empty() {
        name_hosts_of_other_sources(planned, target);
    }
    Ok(())
}

/// A vault that stays shut must not show only once the machines are made.
fn check_logins(project: &Project, planned: &Planned, target: Option<Target>) -> Result<()> {
    let hosts = planned.loaded.select(target).unwrap_or_default();
    toolset::logins(project, &planned.loaded, &hosts)?;
    Ok(())
}

/// The same for `configure`, whose fleet is as it is.
pub fn check_without_plan(project: &Project, loaded: &Loaded, all: &Steps, steps: &[Step]) -> Result<()> {
    check_wiring(project, loaded)?;
    budgets::check(&project.settings().budgets, loaded)?;
    for steps in [steps, &all.drain, &all.health, &all.undrain] {
        check_steps(
            project,
            &loaded.fleet,
            &Assignment::of_each(steps, loaded)?,
            &loaded.fleet.sorted(),
        )?;
    }
    Ok(())
}

/// Checks the steps that will run on any of `hosts`, with no apply before them.
pub fn check_steps(project: &Project, fleet: &Fleet, steps: &[Assignment], hosts: &[&Host]) -> Result<()> {
    let preflight = Preflight {
        project,
        fleet,
        plan: &Plan::default(),
    };
    for assignment in steps {
        if hosts.iter().any(|host| assignment.runs_on(host, fleet)) {
            assignment.step.action.check(&preflight).at(&assignment.step.place)?;
        }
    }
    Ok(())
}

fn check_wiring(project: &Project, loaded: &Loaded) -> Result<()> {
    ssh::OPENSSH.find()?;
    for host in loaded.fleet.hosts.values() {
        Connector::new(project, &loaded.fleet).refuse_jump_cycle(host)?;
    }
    for tool in toolset::TOOLS {
        tool.wiring.check_settings(project.settings(), &loaded.registry)?;
    }
    Ok(())
}

/// `--from` takes a folder's code and state, and not the steps in its settings.
fn check_folders_own_settings(project: &ProjectDir, change: &Change, steps: &[Step]) -> Result<()> {
    let folder = &change.workplace.root.dir;
    let file = folder.join(config::FILE);
    if !file.exists() || fs_err::canonicalize(folder)? == project.dir() {
        return Ok(());
    }
    let error = error!("{} is not read, because the project is {}", file.display(), project.dir().display();
        "to run its steps, use `--dir {}`", folder.display());
    if steps.is_empty() {
        return Err(error);
    }
    log::warn!("{error}");
    Ok(())
}

/// For a plan whose state no source is known to read.
fn check_hosts_reach_the_fleet(project: &Project, change: &Change) -> Result<()> {
    // The diff is of the fleet, which lacks these very hosts.
    let outline = outline(project, change.plan())?;
    let made: Vec<&str> = outline.arriving().collect();
    if made.is_empty() {
        return Ok(());
    }
    let folder = change.workplace.root.dir.display();
    let error = error!("no source reads the state of {folder}, so no step would reach {}", wording::first_few(&made);
        "add that folder to `sources` in {}", config::FILE);
    // A file or a URL may carry those hosts in a way that we cannot see.
    if project
        .sources()
        .iter()
        .all(|source| source.terraform_folder().is_some())
    {
        return Err(error);
    }
    log::warn!("{error}, unless another source lists them");
    Ok(())
}

/// The log names one folder, and the steps go further than that.
fn name_hosts_of_other_sources(planned: &Planned, target: Option<Target>) {
    let mut by_source: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for host in planned.loaded.select(target).unwrap_or_default() {
        if let Some(state) = planned.loaded.state_of(host)
            && planned.own_source.as_ref() != Some(&state.label)
        {
            by_source.entry(&state.label).or_default().push(&host.name);
        }
    }
    for (source, names) in by_source {
        log::info!(
            "the steps also reach {} of {source}: {}",
            count(names.len(), "host"),
            wording::first_few(&names)
        );
    }
}

fn check_target(planned: &Planned, target: Target) -> Result<()> {
    let Err(no_match) = planned.loaded.select_to_change(Some(target)) else {
        return Ok(());
    };
    let matched = planned.loaded.registry.evaluate_rule(&planned.loaded.fleet, target)?;
    if !planned.leaves_open(&matched) {
        return Err(no_match);
    }
    log::warn!(
        "no host matches `{}` yet; only the apply can tell whether one will",
        target.expression
    );
    Ok(())
}

fn may_have_hosts(planned: &Planned, step: &Step) -> Result<bool> {
    let Some(target) = &step.target else { return Ok(true) };
    let matched = planned.loaded.evaluate_rule(target)?;
    if planned.leaves_open(&matched) {
        return Ok(true);
    }
    if matched.hosts.is_empty() && !matched.readings.iter().any(Reading::is_of_group) {
        log::warn!("{}: no host matches `{target}`, so the step will not run", step.place);
    }
    Ok(!matched.hosts.is_empty())
}
