//! How far a rollout has come, and the actions that take it further.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tfleet_model::HostName;

use crate::observation::Basis;
use crate::pass::{Pass, PassProgress, Queue};
use crate::schedule::Schedule;
use crate::staging::UnitId;
use crate::timeline::Stage;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Progress {
    pub phase: Phase,
    /// After a kill or an error, this is what was being done.
    pub in_flight: Option<Action>,
    /// The batches of machines that have begun.
    pub schedule: Schedule,
    /// The last stage that is applied.
    pub applied: Option<Stage>,
    pub is_wholly_applied: bool,
    pub stage: StageProgress,
    pub failed: BTreeSet<HostName>,
}

/// What was done last.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum Phase {
    #[default]
    Start,
    Planned,
    /// The hosts to drain were waited for.
    Reached,
    Drained,
    Applied,
    FleetRead,
    PassBegun,
    Waited,
    Working,
    ExportsCompared,
    Enrolled,
}

/// One apply, with the work on hosts before and after it.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StageProgress {
    /// `None` in a rollout that applies nothing.
    pub stage: Option<Stage>,
    pub ends_plan: bool,
    pub has_changes: bool,
    /// The units whose machines go in it.
    pub leaving: Vec<UnitId>,
    /// The hosts that it has given a machine.
    pub arrivals: BTreeSet<HostName>,
    pub with_other_vars: BTreeSet<HostName>,
    pub pass: Option<PassProgress>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Action {
    /// Makes and verifies the plan of a stage.
    Plan {
        stage: Stage,
        units: Vec<UnitId>,
    },
    /// Waits for the hosts that are to be drained.
    Reach(Vec<HostName>),
    Drain(Vec<HostName>),
    Apply {
        /// These count as unfinished from before the apply on.
        take_up: Vec<HostName>,
    },
    ReadFleet,
    /// Asks each host that has a basis for its receipt.
    BeginPass {
        pass: Pass,
        candidates: Vec<(HostName, Option<Basis>)>,
    },
    Wait(Vec<HostName>),
    /// Fixes the hosts that the batches are taken from.
    Enqueue(Vec<HostName>),
    Run(Vec<HostName>),
    /// Compares receipts that are known already with the exports as they are now.
    CompareExports(Vec<(HostName, Option<Basis>)>),
    Enroll,
}

/// What came of an action.
pub enum ActionResult {
    Done,
    Planned {
        ends_plan: bool,
        has_changes: bool,
        leaving: Vec<UnitId>,
    },
    FleetRead {
        arrivals: BTreeSet<HostName>,
        with_other_vars: BTreeSet<HostName>,
    },
    HostsFailed(Vec<HostName>),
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

    pub(crate) fn begin(&mut self, action: &Action) {
        if let Action::Plan { stage, units } = action {
            if !units.is_empty() {
                self.schedule.batches.push(units.clone());
            }
            self.stage = StageProgress {
                stage: Some(*stage),
                ..StageProgress::default()
            };
        }
        self.in_flight = Some(action.clone());
    }

    pub(crate) fn finish(&mut self, action: Action, result: ActionResult) {
        self.in_flight = None;
        match result {
            ActionResult::Done => {}
            ActionResult::Planned {
                ends_plan,
                has_changes,
                leaving,
            } => {
                self.stage.ends_plan = ends_plan;
                self.stage.has_changes = has_changes;
                self.stage.leaving = leaving;
            }
            ActionResult::FleetRead {
                arrivals,
                with_other_vars,
            } => {
                self.stage.arrivals = arrivals;
                self.stage.with_other_vars = with_other_vars;
            }
            ActionResult::HostsFailed(hosts) => self.failed.extend(hosts),
        }
        self.phase = match action {
            Action::Plan { .. } => Phase::Planned,
            Action::Reach(_) => Phase::Reached,
            Action::Drain(_) => Phase::Drained,
            Action::Apply { .. } => {
                self.applied = self.stage.stage;
                self.is_wholly_applied = self.stage.ends_plan;
                Phase::Applied
            }
            Action::ReadFleet => Phase::FleetRead,
            Action::BeginPass { pass, candidates } => {
                self.stage.pass = Some(PassProgress {
                    pass,
                    candidates,
                    hosts: Vec::new(),
                    follows_exports: false,
                    queue: Queue::default(),
                });
                Phase::PassBegun
            }
            Action::Wait(hosts) => {
                self.pass_mut().hosts = hosts;
                Phase::Waited
            }
            Action::Enqueue(hosts) => {
                self.enqueue(hosts);
                Phase::Working
            }
            Action::Run(batch) => {
                self.dequeue(&batch);
                Phase::Working
            }
            Action::CompareExports(candidates) => {
                let pass = self.pass_mut();
                pass.candidates = candidates;
                pass.follows_exports = true;
                Phase::ExportsCompared
            }
            Action::Enroll => Phase::Enrolled,
        };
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

    fn enqueue(&mut self, hosts: Vec<HostName>) {
        let failed_ahead = hosts
            .iter()
            .filter(|host| self.failed.contains(*host))
            .cloned()
            .collect();
        let pass = self.pass_mut();
        pass.queue = Queue {
            hosts: hosts.iter().cloned().collect(),
            total: hosts.len(),
            batches_done: 0,
            failed_ahead,
        };
        if !pass.follows_exports {
            pass.hosts = hosts;
        }
    }

    fn dequeue(&mut self, batch: &[HostName]) {
        let queue = &mut self.pass_mut().queue;
        queue.batches_done += 1;
        for host in queue.hosts.drain(..batch.len()) {
            queue.failed_ahead.remove(&host);
        }
    }
}
