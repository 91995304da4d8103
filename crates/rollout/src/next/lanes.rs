//! The turn of a batch within its lane: check the hosts that stay, drain, work, and soak.

use tfleet_model::HostName;

use super::decision::{Decision, StopReason};
use super::first_run::that_may_be_serving;
use super::situation::Situation;
use crate::budget::{Availability, Shortage};
use crate::job::{Batch, Exporters, Job};
use crate::pass::Pass;
use crate::progress::Action;
use crate::queue::{Lane, LanePhase};
use crate::rollout::{Scope, Work};

/// What a lane that has no job can do.
enum Step {
    Do(Action),
    Blocked(Shortage),
    Nothing,
}

/// `None` once the last wave has ended.
pub fn next(now: &Situation) -> Option<Decision> {
    let pass = now.progress.pass();
    let lanes = pass.queue.lanes();
    let halt = reason_to_halt(now);
    let is_under_way = |lane: &&Lane| lane.in_flight.is_some() || lane.phase == LanePhase::Drained;
    let has_room = lanes.iter().filter(is_under_way).count() < now.rollout.policy.parallelism;

    let mut shortage = None;
    for (number, lane) in lanes.iter().enumerate().filter(|(_, lane)| lane.in_flight.is_none()) {
        if let Some(job) = next_in_turn(now, lane, halt.as_ref()) {
            return Some(Decision::Do(Action::StartJob { lane: number, job }));
        }
        if halt.is_none() && has_room {
            match next_batch(now, number, lane) {
                Step::Do(action) => return Some(Decision::Do(action)),
                Step::Blocked(blocked) => shortage = shortage.or(Some(blocked)),
                Step::Nothing => {}
            }
        }
    }
    if lanes.iter().any(|lane| lane.in_flight.is_some()) {
        return Some(Decision::Wait);
    }
    if let Some(reason) = halt.or(shortage.map(StopReason::Blocked)) {
        let drained = now.progress.drained.iter();
        let skipped = pass.queue.waiting().chain(drained).cloned().collect();
        return Some(Decision::Stop { reason, skipped });
    }
    (!lanes.is_empty()).then_some(Decision::Do(Action::EndWave))
}

fn reason_to_halt(now: &Situation) -> Option<StopReason> {
    let (policy, queue) = (&now.rollout.policy, &now.progress.pass().queue);
    let failed = now.progress.failed.len() - queue.failed_ahead.len();
    let tolerated = policy.tolerated_failures(queue.total);
    if now.seen.is_interrupted || now.progress.has_error {
        Some(StopReason::Interrupted)
    } else if failed > tolerated && !policy.is_all_at_once() {
        Some(StopReason::HostsFailed { failed, tolerated })
    } else {
        None
    }
}

/// For the batch that is under way. One that is only drained when the run halts is left to be put back.
fn next_in_turn(now: &Situation, lane: &Lane, halt: Option<&StopReason>) -> Option<Job> {
    let soak = now.rollout.policy.soak;
    if lane.batch.is_empty() || halt == Some(&StopReason::Interrupted) {
        return None;
    }
    match lane.phase {
        LanePhase::Drained if halt.is_none() => Some(run(now, &lane.batch, 0)),
        // The hosts of a stage soak once their watchers have followed.
        LanePhase::Worked if !soak.is_zero() && now.progress.pass().pass != Pass::Arrivals => {
            Some(Job::Soak(lane.batch.clone(), soak))
        }
        // A new pool may fail as a whole for a cause outside it, and has no other hosts to fall back on.
        LanePhase::FailedSoak if !lane.is_out_of_service => Some(now.drain_of_failed(lane.batch.clone())),
        _ => None,
    }
}

fn next_batch(now: &Situation, number: usize, lane: &Lane) -> Step {
    let pass = now.progress.pass();
    let runs_without_hosts = pass.queue.total == 0 && pass.queue.batches_begun == 0;
    if lane.waiting.is_empty() && !runs_without_hosts {
        return Step::Nothing;
    }
    let start = |job| Step::Do(Action::StartJob { lane: number, job });
    if lane.phase != LanePhase::Checked && !lane.to_check.is_empty() {
        return start(Job::Check(lane.to_check.clone()));
    }
    match lane.next_batch(&pass.queue, &now.rollout.policy, now.seen) {
        Ok(hosts) => Step::Do(Action::StartBatch {
            lane: number,
            job: first_job(now, lane, &hosts),
            hosts,
        }),
        Err(_) if may_leave_for_later(now) => Step::Nothing,
        Err(shortage) if now.may_wait_out(&shortage, lane.blocked_since) => start(Job::Pause(shortage)),
        Err(shortage) => Step::Blocked(shortage),
    }
}

/// The next batch of machines may be the very hosts that use the budget up. Watchers can wait only for one that serves
/// nobody.
fn may_leave_for_later(now: &Situation) -> bool {
    let schedule = &now.progress.schedule;
    match now.progress.pass().pass {
        Pass::Repairs => true,
        Pass::Watchers => {
            let next = schedule.batch_at(schedule.batches.len() + 1, now.rollout, now.seen);
            let hosts = now.rollout.hosts_of(next.unwrap_or_default());
            !hosts.is_empty() && hosts.iter().all(|host| now.seen.availability_of(host).is_out())
        }
        Pass::Arrivals | Pass::Selected(_) => false,
    }
}

fn first_job(now: &Situation, lane: &Lane, batch: &[HostName]) -> Job {
    let mut hosts = Vec::new();
    if now.rollout.policy.is_rolling {
        hosts.extend(batch.iter().filter(|host| now.seen.steps_of(host).has_drain).cloned());
    }
    if lane.is_out_of_service {
        let may_serve = that_may_be_serving(now, batch);
        hosts.retain(|host| may_serve.contains(host));
    }
    if hosts.is_empty() {
        return run(now, batch, batch.len());
    }
    let mut best_effort = hosts.clone();
    best_effort.retain(|host| match now.seen.availability_of(host) {
        // Its drain may need the very service that the steps are about to fix.
        Availability::Down | Availability::Drained => true,
        // Its steps may be what installs its drain, and nothing says that it serves.
        Availability::NeverConfigured => !now.seen.steps_of(host).has_health_check,
        _ => false,
    });
    Job::Drain { hosts, best_effort }
}

/// `still_waiting` of the batch's hosts have not been taken from their lane yet.
fn run(now: &Situation, batch: &[HostName], still_waiting: usize) -> Job {
    let (progress, pass) = (now.progress, now.progress.pass());
    let hosts = Vec::from_iter(batch.iter().filter(|host| !progress.failed.contains(*host)).cloned());
    let drained_lanes = pass.queue.lanes().iter().filter(|lane| is_draining(lane)).count();
    let is_last = pass.queue.waiting_count() == still_waiting && drained_lanes <= usize::from(still_waiting == 0);
    let mut restarted = now.rollout.hosts_of(progress.stage.plan.restarted.iter().copied());
    restarted.retain(|host| hosts.binary_search(host).is_ok());
    Job::Run(Batch {
        is_last_of_all: is_last
            && pass.pass == Pass::Selected(Scope::All)
            && !pass.follows_exports
            && hosts.is_empty() == batch.is_empty(),
        hosts,
        restarted,
        exporters: exporters(now),
    })
}

fn is_draining(lane: &Lane) -> bool {
    match &lane.in_flight {
        Some(job) => matches!(job, Job::Drain { .. }),
        None => lane.phase == LanePhase::Drained,
    }
}

fn exporters(now: &Situation) -> Exporters {
    let (rollout, progress) = (now.rollout, now.progress);
    if !rollout.has_collectors {
        return Exporters::default();
    }
    let reaches_all = match rollout.work {
        Work::Steps(Scope::Changed) => rollout.applies(),
        _ => rollout.is_in_stages() || rollout.work.scope() == Some(Scope::Outdated),
    };
    Exporters {
        failed: progress.failed.iter().cloned().collect(),
        arrivals: progress.stage.arrivals.iter().cloned().collect(),
        within_reach: if reaches_all {
            &now.seen.selected
        } else {
            &progress.pass().hosts
        }
        .clone(),
    }
}
