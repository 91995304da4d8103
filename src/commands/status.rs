//! Asks each host what it was built from, and compares. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::load::team::TeamRecord;
use tfleet_model::HostName;
use tfleet_process::DeferInterrupts;
use tfleet_rollout::{Basis, HostObservation, HostState, HostStatus, Hosts, Observation};
use tfleet_tools::toolset;

use crate::receipt::{RecordedReceipts, UNMANAGED};
use crate::steps::step::{Assignment, Steps};
use crate::steps::targets;
use crate::team::{self, Head};
use crate::world::{HostOptions, RealHosts, Reload, Task, failed_checks};

/// What is done besides reading the receipts.
#[derive(Clone, Copy)]
pub struct Checks {
    pub health: bool,
    /// The caller holds the clone's lock.
    pub drift: bool,
    /// For each host's answer.
    pub timeout: Duration,
}

pub fn status(options: HostOptions, checks: Checks) -> Result<BTreeMap<HostName, HostStatus>> {
    let project = options.project;
    let loaded = Arc::new(toolset::load_fleet_to_connect(project, options.target)?);
    let steps = Steps::of(project)?;
    targets::refuse_unknown_groups(project, steps.configure.iter().chain(&steps.health), &[&loaded])?;
    let assignments = Assignment::of_each(&steps.configure, &loaded)?;
    for assignment in &assignments {
        assignment.warn_if_idle();
    }
    let recorded = &RecordedReceipts::of_project(project, &loaded, None)?;
    let _deferred = DeferInterrupts::start()?;
    let hosts = RealHosts::new(
        options,
        &steps,
        Task::Status(checks.timeout),
        Reload::Never,
        recorded,
        Some(&loaded),
    )?;
    let mut seen = Observation::of(hosts.read_fleet()?);
    let wanted = Vec::from_iter(seen.selected.iter().map(|host| (host.clone(), Basis::Inputs)));
    tfleet_rollout::observe(&hosts, wanted, &mut seen)?;
    let mut unhealthy = BTreeMap::new();
    if checks.health {
        let unreachable = seen
            .hosts
            .iter()
            .filter_map(|(name, host)| Some((name.clone(), host.unreachable.clone()?)));
        unhealthy = hosts.on_hosts(|on| failed_checks(on, &on.fleet.hosts(&seen.selected)?, &unreachable.collect()))?;
    }

    let mut statuses = BTreeMap::new();
    for (
        name,
        HostObservation {
            status,
            unreachable,
            steps,
            ..
        },
    ) in seen.hosts
    {
        let Some(mut status) = status else { continue };
        let failed_check = unhealthy.remove(&name);
        status.healthy = checks
            .health
            .then_some(failed_check.is_none() && (steps.has_health_check || unreachable.is_none()));
        let failed_check = failed_check.filter(|reason| Some(reason) != unreachable.as_ref());
        if let Some(reason) = unreachable {
            status = status.overruled(HostState::Unreachable, reason);
        }
        let host = loaded.fleet.host(&name)?;
        let has_step = assignments.iter().any(|it| it.runs_on(host, &loaded.fleet));
        if !has_step && status.state != HostState::Unfinished {
            status = status.overruled(HostState::Unmanaged, UNMANAGED);
        }
        status.reasons.splice(0..0, failed_check);
        statuses.insert(name, status);
    }
    if checks.drift {
        hosts.on_hosts(|on| super::drift::add(on, &assignments, &mut statuses))?;
    }
    Ok(statuses)
}

/// What to do if the hosts only look outdated, because this clone's commit is not the one to deploy.
pub fn advice_on_commit(project: &Project, statuses: &BTreeMap<HostName, HostStatus>) -> Option<String> {
    let deployed = TeamRecord::of(project)
        .and_then(|record| record.read::<Head>(Head::NAME))
        .ok()
        .and_then(|(head, _)| head.deployed);
    let on_hosts = statuses.values().filter_map(|status| status.commit.as_deref());
    let commits = BTreeSet::from_iter(on_hosts.chain(deployed.as_ref().and_then(|run| run.commit.as_deref())));
    if let Some(lacked) = commits.into_iter().find(|commit| team::is_behind(project, commit)) {
        return Some(format!(
            "this clone lacks the commit {lacked:.10}, which is deployed; pull or merge that, and ask again"
        ));
    }
    let rollback = deployed.filter(|run| run.deployment.as_ref().is_some_and(|it| it.rolled_back_to.is_some()))?;
    Some(format!(
        "run {} has rolled back to {}; revert or fix what came after that, and then deploy",
        rollback.id,
        rollback.short_commit()
    ))
}
