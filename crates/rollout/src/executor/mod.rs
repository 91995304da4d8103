//! The one loop: ask what is next, record it as in flight, do it, and record what came of it.

mod jobs;
mod observe;
mod passes;
mod stages;
mod state;

use tfleet_base::error::{Error, Result};
use tfleet_model::outcome::Results;

pub use self::observe::{observe, observe_units};
pub use self::stages::APPLY_STEP;
use self::state::Execution;
pub use self::state::ROLLOUT_STEP;
use crate::effects::World;
use crate::next::{Decision, StopReason, next};
use crate::observation::Observation;
use crate::progress::{Action, ActionResult, Progress};
use crate::rollout::Rollout;

pub struct Ending {
    pub results: Results,
    pub progress: Progress,
    pub seen: Observation,
    /// `None` if all the work is done, and no host has failed.
    pub failure: Option<Failure>,
}

#[derive(Debug)]
pub enum Failure {
    Stopped(StopReason),
    /// Of the action that is still in flight, or of a lane's job.
    Error(Error),
}

/// `seen` is what the rollout was planned with.
pub fn execute(rollout: &Rollout, seen: Observation, world: World) -> Ending {
    let mut run = Execution::new(rollout, seen, world);
    let failure = match run_to_end(&mut run) {
        Ok(stop) => stop.map(Failure::Stopped),
        Err(error) => Some(Failure::Error(error)),
    };
    if failure.is_some() {
        jobs::wind_up(&mut run);
        stages::skip_waiting_machines(&mut run);
    }
    Ending {
        results: run.results,
        progress: run.progress,
        seen: run.seen,
        failure,
    }
}

fn run_to_end(run: &mut Execution) -> Result<Option<StopReason>> {
    let mut error_of_lane = None;
    loop {
        run.seen.now = run.world.clock.elapsed();
        run.seen.is_interrupted = run.world.operator.has_interrupted();
        match next(run.rollout, &run.progress, &run.seen) {
            Decision::Do(action) => {
                run.world.records.confirm_lease()?;
                run.progress.begin(&action, run.seen.now);
                run.world.records.save(run.rollout, &run.progress)?;
                let result = perform(run, &action)?;
                run.progress.finish(action, result);
            }
            Decision::Wait => error_of_lane = error_of_lane.or(jobs::await_lane(run).err()),
            Decision::Stop { reason, skipped } => {
                error_of_lane.map_or(Ok(()), Err)?;
                run.skip(skipped, &reason);
                return Ok(Some(reason));
            }
            Decision::Done => return Ok(None),
        }
        run.world.records.save(run.rollout, &run.progress)?;
    }
}

fn perform(run: &mut Execution, action: &Action) -> Result<ActionResult> {
    match action {
        Action::Plan { stage, units } => stages::plan(run, *stage, units),
        Action::Work(job, then) => jobs::work(run, job, *then),
        Action::Apply { due } => stages::apply(run, due),
        Action::ReadFleet => stages::read_fleet(run),
        Action::BeginPass { pass, candidates } => passes::begin(run, *pass, candidates),
        Action::Enqueue(queue) => passes::enqueue(run, queue),
        Action::StartBatch { lane, hosts, job } => {
            passes::announce_batch(run, hosts);
            Ok(jobs::start(run, *lane, job))
        }
        Action::StartJob { lane, job } => Ok(jobs::start(run, *lane, job)),
        Action::Select(_) | Action::EndWave => Ok(ActionResult::Done),
        Action::CompareExports(candidates) => passes::compare_exports(run, candidates),
        Action::Enroll => {
            let failures = run.world.enrollment.update_servers()?;
            let failed = failures.iter().map(|failure| failure.host.clone()).collect();
            run.results.extend(failures);
            Ok(ActionResult::HostsFailed(failed))
        }
    }
}
