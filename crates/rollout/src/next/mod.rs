//! What a rollout does next. The order of all its work is here, and nowhere else.
//!
//! Each stage is a plan, a check of the hosts that stay, a drain, an apply and a read of the fleet. Passes over the
//! hosts follow it: each finds the hosts that need the steps, waits for them, and takes them in batches.

mod candidates;
mod decision;
mod first_run;
mod lanes;
mod situation;
mod stage;
mod waves;

pub use self::decision::{Decision, StopReason};
use self::situation::Situation;
use crate::job::{Job, Patience};
use crate::observation::Observation;
use crate::pass::Pass;
use crate::progress::{Action, Phase, Progress};
use crate::rollout::{Rollout, Work};
use crate::status::HostState;
use crate::timeline::Stage;

pub fn next(rollout: &Rollout, progress: &Progress, seen: &Observation) -> Decision {
    let now = &Situation {
        rollout,
        progress,
        seen,
    };
    if progress.phase == Phase::Working {
        return lanes::next(now).unwrap_or_else(|| after_lanes(now));
    }
    let decision = decide(now);
    if !seen.is_interrupted {
        return decision;
    }
    let skipped = match decision {
        Decision::Do(Action::Work(Job::Drain { hosts, .. }, _) | Action::Select(hosts))
        | Decision::Stop { skipped: hosts, .. } => hosts,
        Decision::Do(Action::Enqueue(queue)) => queue.waiting().cloned().collect(),
        _ => Vec::new(),
    };
    Decision::Stop {
        reason: StopReason::Interrupted,
        skipped,
    }
}

fn decide(now: &Situation) -> Decision {
    let (rollout, progress) = (now.rollout, now.progress);
    let has_failures = !progress.failed.is_empty();
    match progress.phase {
        Phase::Start => Decision::Do(stage::first_action(rollout)),
        Phase::Planned => work(Job::Check(stage::hosts_to_check(now)), Phase::Checked),
        Phase::Checked => stage::after_check(now),
        // Nothing will be applied, so no other host may be taken out of service.
        Phase::Reached if has_failures => Decision::Stop {
            reason: StopReason::Unreachable,
            skipped: stage::hosts_to_prepare(now),
        },
        Phase::Reached => work(stage::drain(now), Phase::Drained),
        Phase::Soaked if has_failures => work(
            now.drain_of_failed(Vec::from_iter(progress.failed.clone())),
            Phase::FailedSoak,
        ),
        Phase::Drained | Phase::ReadyToApply | Phase::CleanedUp | Phase::FailedSoak | Phase::Enrolled
            if has_failures =>
        {
            now.stop_for_failures(0, Vec::new())
        }
        Phase::Drained => work(
            Job::BeforeDestroy(stage::hosts_with_before_destroy(now)),
            Phase::ReadyToApply,
        ),
        Phase::ReadyToApply => Decision::Do(stage::apply(rollout)),
        Phase::Applied => Decision::Do(Action::ReadFleet),
        Phase::FleetRead if rollout.work.follows_terraform() => work(Job::AfterDestroy, Phase::CleanedUp),
        Phase::FleetRead | Phase::CleanedUp => after_pass(now, None),
        Phase::PassBegun => match rollout.work {
            Work::Command => Decision::Do(Action::Select(now.hosts_in_need())),
            Work::CommandInTurn => work(Job::Wait(now.hosts_in_need(), Patience::Brief), Phase::Waited),
            _ => work(Job::Wait(now.hosts_in_need(), Patience::UntilBooted), Phase::Waited),
        },
        Phase::Waited => Decision::Do(Action::Select(now.hosts_in_need())),
        Phase::Selected => work(Job::Check(waves::hosts_to_check(now)), Phase::ReadyToEnqueue),
        Phase::ReadyToEnqueue => match waves::watcher_left_behind(now) {
            Some(watcher) => Decision::Stop {
                reason: StopReason::WatcherBehind(watcher.clone()),
                skipped: progress.pass().due.clone(),
            },
            None => Decision::Do(waves::enqueue(now)),
        },
        Phase::Working => unreachable!("the lanes decide"),
        Phase::Soaked | Phase::FailedSoak => after_stage(now),
        Phase::Enrolled => Decision::Done,
    }
}

fn work(job: Job, then: Phase) -> Decision {
    Decision::Do(Action::Work(job, then))
}

fn after_lanes(now: &Situation) -> Decision {
    let (rollout, pass) = (now.rollout, now.progress.pass());
    if !now.progress.failed.is_empty() {
        let tolerated = rollout.policy.tolerated_failures(pass.queue.total);
        return now.stop_for_failures(tolerated, Vec::new());
    }
    let publishes = rollout.has_collectors && matches!(rollout.work, Work::Steps(_));
    if publishes && pass.queue.total > 0 && !pass.follows_exports {
        return Decision::Do(Action::CompareExports(candidates::collectors(now)));
    }
    after_pass(now, Some(pass.pass))
}

/// The next pass of this stage that has any host to look at, else what follows those.
fn after_pass(now: &Situation, done: Option<Pass>) -> Decision {
    let pass = match done {
        Some(Pass::Selected(_)) => return finish(now.rollout),
        None if !now.rollout.is_in_stages() => return after_stage(now),
        None => Pass::Arrivals,
        Some(Pass::Arrivals) => Pass::Repairs,
        Some(Pass::Repairs) if !would_announce_unfinished_host(now) => Pass::Watchers,
        Some(Pass::Repairs | Pass::Watchers) => return soak(now),
    };
    match candidates::of(now, pass) {
        candidates if candidates.is_empty() => after_pass(now, Some(pass)),
        candidates => Decision::Do(Action::BeginPass { pass, candidates }),
    }
}

/// A balancer would take back a host that an earlier run has left half done, and that is about to be replaced.
fn would_announce_unfinished_host(now: &Situation) -> bool {
    let is_unfinished = |host| now.seen.state_of(host) == Some(HostState::Unfinished);
    now.progress.stage.stage == Some(Stage::First) && now.waiting_hosts().into_iter().any(is_unfinished)
}

/// Only now do the stage's new machines get requests, since their watchers have followed.
fn soak(now: &Situation) -> Decision {
    let soak = now.rollout.policy.soak;
    if soak.is_zero() {
        return after_stage(now);
    }
    let arrivals = candidates::of(now, Pass::Arrivals).into_iter();
    work(Job::Soak(arrivals.map(|(host, _)| host).collect(), soak), Phase::Soaked)
}

/// The next stage, else the pass over all that are selected.
fn after_stage(now: &Situation) -> Decision {
    if now.rollout.is_in_stages() && !now.progress.is_wholly_applied {
        return Decision::Do(stage::plan_next(now));
    }
    let Some(scope) = now.rollout.work.scope() else {
        return finish(now.rollout);
    };
    let pass = Pass::Selected(scope);
    Decision::Do(Action::BeginPass {
        pass,
        candidates: candidates::of(now, pass),
    })
}

fn finish(rollout: &Rollout) -> Decision {
    match rollout.work {
        // A server would hand on code that the hosts have not all been given.
        Work::Command | Work::CommandInTurn | Work::DryRun(_) | Work::SomeSteps(_) => Decision::Done,
        Work::Nothing | Work::Steps(_) => Decision::Do(Action::Enroll),
    }
}
