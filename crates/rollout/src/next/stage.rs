//! From the plan of a stage to its apply: whether its hosts can be spared, and how each is taken out.

use tfleet_model::HostName;

use super::decision::{Decision, StopReason};
use super::situation::Situation;
use crate::budget::Availability;
use crate::job::{Job, Patience};
use crate::progress::{Action, Phase};
use crate::rollout::{Apply, Rollout};
use crate::schedule::can_spare;
use crate::staging::UnitId;
use crate::timeline::Stage;

pub fn first_action(rollout: &Rollout) -> Action {
    match rollout.apply {
        Apply::Nothing => Action::ReadFleet,
        Apply::AtOnce { .. } => Action::Plan {
            stage: Stage::Whole,
            units: (0..rollout.units.len()).collect(),
        },
        Apply::InStages(_) => Action::Plan {
            stage: Stage::First,
            units: Vec::new(),
        },
    }
}

/// A plan may take minutes, so the batch is chosen by what is known, and the hosts are checked after it.
pub fn plan_next(now: &Situation) -> Action {
    let schedule = &now.progress.schedule;
    let number = schedule.batches.len() + 1;
    let units = schedule
        .batch_at(number, now.rollout, now.seen)
        .unwrap_or_else(|unit| vec![unit]);
    let stage = if units.is_empty() {
        Stage::Rest
    } else {
        Stage::Batch(number)
    };
    Action::Plan { stage, units }
}

pub fn hosts_to_check(now: &Situation) -> Vec<HostName> {
    let disrupted = now.progress.stage.plan.disrupted();
    now.seen
        .hosts_to_check(disrupted.flat_map(|id| &now.rollout.units[id].hosts))
}

pub fn after_check(now: &Situation) -> Decision {
    let (rollout, stage, schedule) = (now.rollout, &now.progress.stage, &now.progress.schedule);
    let disrupted = Vec::from_iter(stage.plan.disrupted());
    let Err(shortage) = can_spare(&disrupted, schedule.batches.len(), rollout, now.seen) else {
        return Decision::Do(Action::Work(
            Job::Wait(hosts_to_reach(now), Patience::Brief),
            Phase::Reached,
        ));
    };
    if let Some(own @ Stage::Batch(number)) = stage.stage
        && let Ok(units) = schedule.batch_at(number, rollout, now.seen)
        && units != stage.units
        && now.has_time_left(stage.blocked_since)
    {
        return Decision::Do(Action::Plan { stage: own, units });
    }
    if now.may_wait_out(&shortage, stage.blocked_since) {
        return Decision::Do(Action::Work(Job::Pause(shortage), Phase::Planned));
    }
    Decision::Stop {
        reason: StopReason::Blocked(shortage),
        skipped: rollout.hosts_of(disrupted),
    }
}

/// Those that get any step before the apply.
pub fn hosts_to_prepare(now: &Situation) -> Vec<HostName> {
    merged(hosts_with_drain(now), hosts_with_before_destroy(now))
}

pub fn hosts_with_before_destroy(now: &Situation) -> Vec<HostName> {
    let mut hosts = living_hosts(now, now.progress.stage.plan.destroyed.iter().copied());
    hosts.retain(|host| now.seen.steps_of(host).has_before_destroy);
    hosts
}

pub fn drain(now: &Situation) -> Job {
    let hosts = hosts_with_drain(now);
    let mut best_effort = hosts.clone();
    // A host that only fails its check may still get requests, and its machine is about to stop.
    best_effort.retain(|host| {
        let status = now.seen.hosts[host].status.as_ref();
        status.is_some_and(|it| it.availability == Availability::Drained)
    });
    Job::Drain { hosts, best_effort }
}

pub fn apply(rollout: &Rollout) -> Action {
    let due = match &rollout.apply {
        Apply::AtOnce { selected } if rollout.is_for_all() => selected.clone(),
        _ => Vec::new(),
    };
    Action::Apply { due }
}

fn hosts_to_reach(now: &Situation) -> Vec<HostName> {
    let mut hosts = hosts_with_drain(now);
    hosts.retain(|host| now.seen.steps_of(host).drains_on_host);
    merged(hosts, hosts_with_before_destroy(now))
}

fn hosts_with_drain(now: &Situation) -> Vec<HostName> {
    let mut hosts = living_hosts(now, now.progress.stage.plan.disrupted());
    hosts.retain(|host| now.seen.steps_of(host).has_drain);
    hosts
}

fn living_hosts(now: &Situation, units: impl Iterator<Item = UnitId>) -> Vec<HostName> {
    let mut hosts = Vec::new();
    for unit in units.map(|id| &now.rollout.units[id]) {
        for host in &unit.hosts {
            // Its making failed, and its forerunner was drained then.
            let never_served = unit.is_tainted && now.seen.is_unreachable(host);
            if !never_served && !now.rollout.dead.contains(host) {
                hosts.push(host.clone());
            }
        }
    }
    merged(hosts, Vec::new())
}

fn merged(mut hosts: Vec<HostName>, more: Vec<HostName>) -> Vec<HostName> {
    hosts.extend(more);
    hosts.sort_unstable();
    hosts.dedup();
    hosts
}
