//! What can be checked against the planned fleet, so that a mistake shows before anything is changed.

use super::steps::Step;
use crate::config::{self, Project};
use crate::error::{At, Error, Result};
use crate::load::planned::Planned;
use crate::process;
use crate::ssh::Access;
use crate::step::Preflight;
use crate::target::Target;
use crate::terraform::plan::Plan;

pub fn check(project: &Project, plan: &Plan, planned: &Planned, target: Option<Target>, steps: &[Step]) -> Result<()> {
    let fleet = &planned.loaded.fleet;
    if let Some(target) = target {
        check_target(planned, target)?;
    }
    if fleet.hosts.is_empty() && !planned.unknown.names {
        return Ok(());
    }
    process::find_program("ssh").map_err(|error| error.hint("install OpenSSH's client"))?;
    for host in fleet.hosts.values() {
        Access::new(project, fleet).refuse_jump_cycle(host)?;
    }
    if let Some(peers) = &project.settings.salt.peers {
        planned.loaded.registry.check(Target::guess(peers)).at(format_args!("{}: salt.peers", config::FILE))?;
    }
    let preflight = Preflight { project, fleet, plan };
    for step in steps {
        if may_have_hosts(planned, step).at(&step.place)? {
            step.action.check(&preflight).at(&step.place)?;
        }
    }
    Ok(())
}

fn check_target(planned: &Planned, target: Target) -> Result<()> {
    let Err(no_match) = planned.loaded.select(Some(target)) else { return Ok(()) };
    let aspects = planned.loaded.registry.evaluate_rule(&planned.loaded.fleet, target)?.aspects;
    if !aspects.overlaps(planned.unknown) {
        return Err(no_match);
    }
    log::warn!("no host matches `{}` yet; only the apply can tell whether one will", target.expression);
    Ok(())
}

fn may_have_hosts(planned: &Planned, step: &Step) -> Result<bool> {
    let Some(target) = &step.target else { return Ok(true) };
    let fleet = &planned.loaded.fleet;
    let matched = planned.loaded.registry.evaluate_rule(fleet, Target::guess(target))?;
    if matched.aspects.overlaps(planned.unknown) {
        return Ok(true);
    }
    // An empty group and a misspelt one look the same from here, so the user gets to judge before the apply.
    for group in &matched.absent_groups {
        let known = Error::unknown("group", group, fleet.group_and_nodegroup_names()).hint.unwrap_or_default();
        log::warn!("{}: no host is in a group `{group}`; {known}", step.place);
    }
    if matched.hosts.is_empty() {
        log::warn!("{}: no host matches `{target}`, so the step will not run", step.place);
    }
    Ok(!matched.hosts.is_empty())
}
