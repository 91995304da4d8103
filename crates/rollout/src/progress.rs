//! How far a rollout has come, and the actions that take it further.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use crate::job::Job;
use crate::pass::{Candidate, Pass, PassProgress};
use crate::queue::{Lane, LanePhase, Queue};
use crate::schedule::Schedule;
use crate::staging::UnitId;
use crate::timeline::Stage;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Progress {
    pub phase: Phase,
    /// After a kill or an error, this is what was being done. Each lane has its own.
    pub in_flight: Option<Action>,
    /// The batches of machines that have begun.
    pub schedule: Schedule,
    /// The last stage that is applied.
    pub applied: Option<Stage>,
    pub is_wholly_applied: bool,
    pub stage: StageProgress,
    pub failed: BTreeSet<HostName>,
    /// The hosts that the run has taken out of service, and has not touched since.
    pub drained: BTreeSet<HostName>,
    /// A job has ended in an error of the command's own, so no lane starts another.
    pub has_error: bool,
}

/// What was done last.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Phase {
    #[default]
    Start,
    /// Also after a pause, when the hosts that stay are to be checked again.
    Planned,
    Checked,
    /// The hosts to drain were waited for.
    Reached,
    Drained,
    ReadyToApply,
    Applied,
    FleetRead,
    /// The `after-destroy` steps have run.
    CleanedUp,
    PassBegun,
    Waited,
    Selected,
    ReadyToEnqueue,
    Working,
    Soaked,
    FailedSoak,
    Enrolled,
}

/// One apply, with the work on hosts before and after it.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StageProgress {
    /// `None` in a rollout that applies nothing.
    pub stage: Option<Stage>,
    /// The units that it is for.
    pub units: Vec<UnitId>,
    pub plan: StagePlan,
    /// Since when its hosts cannot be spared.
    pub blocked_since: Option<Duration>,
    /// The hosts that it has given a machine, or restarted.
    pub arrivals: QuickSet<HostName>,
    pub pass: Option<PassProgress>,
}

/// What the plan of a stage does.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StagePlan {
    pub ends_plan: bool,
    pub has_changes: bool,
    /// The units whose machines it destroys or replaces.
    pub destroyed: Vec<UnitId>,
    pub restarted: Vec<UnitId>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Action {
    /// Makes and verifies the plan of a stage. It takes the place of an earlier one for that stage.
    Plan {
        stage: Stage,
        units: Vec<UnitId>,
    },
    /// A job that nothing runs beside, and the phase that it leads to.
    Work(Job, Phase),
    Apply {
        /// From before the apply on, a later run knows that these are still to be configured.
        due: Vec<HostName>,
    },
    ReadFleet,
    /// Asks for the receipt of each host whose need depends on it.
    BeginPass {
        pass: Pass,
        candidates: Vec<Candidate>,
    },
    /// Fixes the hosts that the batches are taken from.
    Select(Vec<HostName>),
    Enqueue(Queue),
    /// The next batch of a lane, with its first job.
    StartBatch {
        lane: usize,
        hosts: Vec<HostName>,
        job: Job,
    },
    StartJob {
        lane: usize,
        job: Job,
    },
    EndWave,
    /// Compares receipts that are known already with the exports as they are now.
    CompareExports(Vec<Candidate>),
    Enroll,
}

/// What came of an action.
pub enum ActionResult {
    Done,
    Planned(StagePlan),
    FleetRead { arrivals: QuickSet<HostName> },
    HostsFailed(Vec<HostName>),
}

impl StagePlan {
    pub fn disrupted(&self) -> impl Iterator<Item = UnitId> {
        self.destroyed.iter().chain(&self.restarted).copied()
    }
}

impl Progress {
    /// How many of the batches of machines are applied.
    pub fn batches_applied(&self) -> usize {
        match self.applied {
            None | Some(Stage::First) => 0,
            Some(Stage::Batch(number)) => number,
            Some(_) => self.schedule.batches.len(),
        }
    }

    pub(crate) fn begin(&mut self, action: &Action, now: Duration) {
        match action {
            Action::Plan { stage, units } => self.begin_stage(*stage, units, now),
            Action::Work(Job::Pause(_), _) => self.stage.blocked_since = self.stage.blocked_since.or(Some(now)),
            Action::StartBatch { lane, hosts, job } => {
                self.begin_batch(*lane, hosts);
                self.lane_mut(*lane).in_flight = Some(job.clone());
            }
            Action::StartJob { lane, job } => {
                let lane = self.lane_mut(*lane);
                if let Job::Pause(_) = job {
                    lane.blocked_since = lane.blocked_since.or(Some(now));
                }
                lane.in_flight = Some(job.clone());
            }
            _ => {}
        }
        self.in_flight = Some(action.clone());
    }

    pub(crate) fn finish(&mut self, action: Action, result: ActionResult) {
        self.in_flight = None;
        match result {
            ActionResult::Done => {}
            ActionResult::Planned(plan) => self.stage.plan = plan,
            ActionResult::FleetRead { arrivals } => self.stage.arrivals = arrivals,
            ActionResult::HostsFailed(hosts) => self.failed.extend(hosts),
        }
        self.phase = match action {
            Action::Plan { .. } => Phase::Planned,

            Action::Work(_, phase) => phase,
            Action::Apply { .. } => {
                self.applied = self.stage.stage;
                self.is_wholly_applied = self.stage.plan.ends_plan;
                Phase::Applied
            }
            Action::ReadFleet => Phase::FleetRead,
            Action::BeginPass { pass, candidates } => {
                self.stage.pass = Some(PassProgress {
                    pass,
                    candidates,
                    hosts: Vec::new(),
                    due: Vec::new(),
                    follows_exports: false,
                    queue: Queue::default(),
                });
                Phase::PassBegun
            }
            Action::Select(hosts) => {
                let pass = self.pass_mut();
                if !pass.follows_exports {
                    pass.hosts.clone_from(&hosts);
                }
                pass.due = hosts;
                Phase::Selected
            }
            Action::Enqueue(queue) => {
                self.pass_mut().queue = queue;
                Phase::Working
            }
            Action::StartBatch { .. } | Action::StartJob { .. } => Phase::Working,
            Action::EndWave => {
                self.pass_mut().queue.waves.pop_front();
                Phase::Working
            }
            Action::CompareExports(candidates) => {
                let pass = self.pass_mut();
                pass.candidates = candidates;
                pass.follows_exports = true;
                Phase::Waited
            }
            Action::Enroll => Phase::Enrolled,
        };
    }

    /// Returns the job that has ended.
    pub(crate) fn end_job(&mut self, lane: usize) -> Job {
        self.lane_mut(lane)
            .in_flight
            .take()
            .expect("only a job that was started can end")
    }

    /// `failed` is sorted.
    pub(crate) fn advance_lane(&mut self, lane: usize, job: &Job, failed: Vec<HostName>) {
        let lane = self.lane_mut(lane);
        let is_soak = matches!(job, Job::Soak(..));
        // Hosts that fail a soak are in service, and stay in the batch to be taken out.
        lane.batch.retain(|host| failed.binary_search(host).is_ok() == is_soak);
        lane.phase = match job {
            Job::Check(_) => LanePhase::Checked,
            Job::Drain { .. } if lane.phase != LanePhase::FailedSoak => LanePhase::Drained,
            Job::Run(_) => LanePhase::Worked,
            Job::Soak(..) if !failed.is_empty() => LanePhase::FailedSoak,
            _ => LanePhase::Unchecked,
        };
        self.failed.extend(failed);
    }

    pub(crate) fn pass(&self) -> &PassProgress {
        self.stage
            .pass
            .as_ref()
            .expect("the phases of a pass follow its beginning")
    }

    fn pass_mut(&mut self) -> &mut PassProgress {
        self.stage
            .pass
            .as_mut()
            .expect("the actions of a pass follow its beginning")
    }

    fn lane_mut(&mut self, lane: usize) -> &mut Lane {
        &mut self.pass_mut().queue.waves[0][lane]
    }

    fn begin_stage(&mut self, stage: Stage, units: &[UnitId], now: Duration) {
        // Another batch is planned in place of one that cannot be spared.
        let is_second_choice = self.stage.stage == Some(stage);
        if is_second_choice {
            self.schedule.batches.pop();
        }
        if !units.is_empty() {
            self.schedule.batches.push(units.to_vec());
        }
        self.stage = StageProgress {
            stage: Some(stage),
            units: units.to_vec(),
            blocked_since: self.stage.blocked_since.or(Some(now)).filter(|_| is_second_choice),
            ..StageProgress::default()
        };
    }

    fn begin_batch(&mut self, lane: usize, hosts: &[HostName]) {
        let queue = &mut self.pass_mut().queue;
        let lane = &mut queue.waves[0][lane];
        lane.take(hosts);
        lane.batch.retain(|host| !queue.failed_ahead.remove(host));
        queue.batches_begun += 1;
        queue.batches_in_turn += usize::from(!lane.is_out_of_service);
    }
}
