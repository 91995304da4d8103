//! Hands jobs to the hosts, and takes in what came of them.

use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::outcome::Results;

use super::passes;
use super::state::{Execution, few};
use crate::effects::Event;
use crate::job::{Job, JobResult};
use crate::progress::{ActionResult, Phase};
use crate::timeline::Stage;

/// A job that nothing runs beside.
pub fn work(run: &mut Execution, job: &Job, then: Phase) -> Result<ActionResult> {
    if is_for_nobody(job) {
        return Ok(ActionResult::Done);
    }
    prepare(run, job, run.progress.stage.blocked_since);
    let mut result = run.world.hosts.work(job)?;
    if then == Phase::Waited {
        passes::after_wait(run, &mut result.results)?;
    }
    let failed = take_in(run, job, result);
    // The summary of a plan that is applied at once is of the fleet after it.
    if let Job::BeforeDestroy(hosts) = job
        && run.progress.stage.stage == Some(Stage::Whole)
        && failed.is_empty()
        && !run.world.operator.has_interrupted()
    {
        run.note(format!("the before-destroy steps passed on {}", few(hosts)));
        run.results = Results::default();
    }
    Ok(ActionResult::HostsFailed(failed))
}

pub fn start(run: &mut Execution, lane: usize, job: &Job) -> ActionResult {
    prepare(run, job, run.progress.pass().queue.lanes()[lane].blocked_since);
    run.world.workers.start(lane, job.clone());
    run.running_jobs += 1;
    ActionResult::Done
}

pub fn await_lane(run: &mut Execution) -> Result<()> {
    let (lane, result) = run.world.workers.next_to_end();
    run.running_jobs -= 1;
    let job = run.progress.end_job(lane);
    // The run stops for the interrupt itself, with a summary.
    if result.is_err() && run.world.operator.has_interrupted() {
        return Ok(());
    }
    let result = result.inspect_err(|_| run.progress.has_error = true)?;
    let failed = take_in(run, &job, result);
    run.progress.advance_lane(lane, &job, failed);
    Ok(())
}

/// After a failure: lets the lanes' jobs end, and puts back the hosts that were drained and then not touched.
pub fn wind_up(run: &mut Execution) {
    while run.running_jobs > 0 {
        if let Err(error) = await_lane(run) {
            run.warn(error.to_string());
        }
    }
    let hosts = Vec::from_iter(std::mem::take(&mut run.progress.drained));
    if hosts.is_empty() {
        return;
    }
    // The run that has the lease now may have taken them for its own turn.
    if run.world.records.confirm_lease().is_err() {
        return run.warn(format!(
            "{} may still be drained, since this run has lost its lock",
            few(&hosts)
        ));
    }
    let mut ended = Ok(JobResult::default());
    let job = Job::PutBack(hosts.clone());
    run.world
        .operator
        .despite_interrupt(&mut || ended = run.world.hosts.work(&job));
    let results = match ended {
        Ok(result) => result.results,
        Err(error) => return run.warn(format!("{} may still be drained: {error}", few(&hosts))),
    };
    let (left_out, back): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| results.has_failed(host));
    if !back.is_empty() {
        run.note(format!(
            "put back in service, since the work did not begin: {}",
            few(back)
        ));
    }
    for last in left_out.into_iter().filter_map(|host| Some(&results.of(host)?.last)) {
        run.warn(format!("{} stays drained: {}: {}", last.host, last.step, last.detail));
    }
}

fn is_for_nobody(job: &Job) -> bool {
    match job {
        Job::Wait(hosts, _)
        | Job::Check(hosts)
        | Job::Drain { hosts, .. }
        | Job::BeforeDestroy(hosts)
        | Job::PutBack(hosts)
        | Job::Soak(hosts, _) => hosts.is_empty(),
        Job::Pause(_) | Job::AfterDestroy | Job::Run(_) => false,
    }
}

fn prepare(run: &mut Execution, job: &Job, blocked_since: Option<Duration>) {
    match job {
        Job::Pause(shortage) => run.world.operator.report(Event::Waiting {
            shortage,
            waited: blocked_since.map_or(Duration::ZERO, |since| run.seen.now - since),
            limit: run.rollout.policy.timeout,
        }),
        Job::Drain { hosts, .. } => {
            let was_serving =
                |host: &&HostName| !run.seen.availability_of(host).is_out() && !run.progress.failed.contains(*host);
            let serving = Vec::from_iter(hosts.iter().filter(was_serving).cloned());
            run.progress.drained.extend(serving);
            run.report_turn(hosts, true);
        }
        Job::Run(batch) => {
            for host in &batch.hosts {
                run.progress.drained.remove(host);
            }
            run.report_turn(&batch.hosts, true);
        }
        Job::Soak(hosts, _) => run.report_turn(hosts, false),
        _ => {}
    }
}

/// Returns the hosts that have failed, sorted.
fn take_in(run: &mut Execution, job: &Job, JobResult { results, checks }: JobResult) -> Vec<HostName> {
    let failed = Vec::from_iter(results.failed().cloned());
    run.seen.note(checks);
    if let Job::Run(batch) = job {
        for host in &batch.hosts {
            let known = &mut run.seen.hosts[host];
            known.has_had_turn = failed.binary_search(host).is_err();
            known.unhealthy.take_if(|_| known.has_had_turn);
        }
    }
    match job {
        // What a step changed in the host's first turn stays in the summary.
        Job::Run(_) if run.progress.pass().follows_exports => {
            run.results
                .extend(results.into_sorted().into_iter().flat_map(|it| it.steps));
        }
        _ => run.results.absorb(results),
    }
    failed
}
