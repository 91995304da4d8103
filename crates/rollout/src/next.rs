//! What a rollout does next. The order of all its work is here, and nowhere else.
//!
//! Each stage is a plan, a drain, an apply and a read of the fleet. Passes over the hosts follow it: each finds the
//! hosts that need the steps, waits for them, and takes them in batches.

use std::collections::BTreeSet;
use std::fmt;

use tfleet_base::wording::count;
use tfleet_model::HostName;

use crate::Scope;
use crate::observation::{Basis, HostState, Observation};
use crate::pass::{Pass, PassProgress};
use crate::progress::{Action, Phase, Progress};
use crate::rollout::{Apply, Rollout, Work};
use crate::timeline::Stage;

#[derive(Debug, PartialEq)]
pub enum Decision {
    Do(Action),
    Stop {
        reason: StopReason,
        /// The hosts that were next in line, and that no step has touched.
        skipped: Vec<HostName>,
    },
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason {
    Interrupted,
    /// A host that was to be drained did not answer.
    Unreachable,
    HostsFailed {
        failed: usize,
        tolerated: usize,
    },
}

pub fn next(rollout: &Rollout, progress: &Progress, seen: &Observation) -> Decision {
    let situation = Situation {
        rollout,
        progress,
        seen,
    };
    let decision = situation.decide();
    if !seen.is_interrupted {
        return decision;
    }
    let skipped = match decision {
        Decision::Do(Action::Drain(hosts) | Action::Enqueue(hosts)) | Decision::Stop { skipped: hosts, .. } => hosts,
        Decision::Do(Action::Run(_)) => situation.queued(),
        _ => Vec::new(),
    };
    Decision::Stop {
        reason: StopReason::Interrupted,
        skipped,
    }
}

struct Situation<'a> {
    rollout: &'a Rollout,
    progress: &'a Progress,
    seen: &'a Observation,
}

impl Situation<'_> {
    fn decide(&self) -> Decision {
        let has_failures = !self.progress.failed.is_empty();
        match self.progress.phase {
            Phase::Start => Decision::Do(self.first_action()),
            Phase::Planned => Decision::Do(Action::Reach(self.hosts_to_drain())),
            // Nothing will be applied, so no other host may be taken out of service.
            Phase::Reached if has_failures => Decision::Stop {
                reason: StopReason::Unreachable,
                skipped: self.hosts_to_drain(),
            },
            Phase::Reached => Decision::Do(Action::Drain(self.hosts_to_drain())),
            Phase::Drained | Phase::Enrolled if has_failures => self.stop_for_failures(0, Vec::new()),
            Phase::Drained => Decision::Do(self.apply()),
            Phase::Applied => Decision::Do(Action::ReadFleet),
            Phase::FleetRead => self.after_pass(None),
            Phase::PassBegun if self.rollout.work == Work::Command => {
                Decision::Do(Action::Enqueue(self.hosts_in_need()))
            }
            Phase::PassBegun => Decision::Do(Action::Wait(self.hosts_in_need())),
            Phase::Waited | Phase::ExportsCompared => Decision::Do(Action::Enqueue(self.hosts_in_need())),
            Phase::Working => self.next_batch_of_hosts(),
            Phase::Enrolled => Decision::Done,
        }
    }

    fn first_action(&self) -> Action {
        match self.rollout.apply {
            Apply::Nothing => Action::ReadFleet,
            Apply::AtOnce { .. } => Action::Plan {
                stage: Stage::Whole,
                units: (0..self.rollout.units.len()).collect(),
            },
            Apply::InStages(_) => Action::Plan {
                stage: Stage::First,
                units: Vec::new(),
            },
        }
    }

    fn hosts_to_drain(&self) -> Vec<HostName> {
        let mut hosts = Vec::new();
        for unit in self.progress.stage.leaving.iter().map(|&id| &self.rollout.units[id]) {
            for host in &unit.hosts {
                let has_drain = self.seen.hosts.get(host).is_some_and(|it| it.has_drain);
                // Its making failed, and its forerunner was drained then.
                let never_served = unit.is_tainted && self.seen.is_unreachable(host);
                if has_drain && !never_served && !self.rollout.dead.contains(host) {
                    hosts.push(host.clone());
                }
            }
        }
        hosts.sort_unstable();
        hosts
    }

    fn apply(&self) -> Action {
        let take_up = match &self.rollout.apply {
            Apply::AtOnce { selected } if self.rollout.takes_up_all() => selected.clone(),
            _ => Vec::new(),
        };
        Action::Apply { take_up }
    }

    /// The next pass of this stage, else the next stage, else the end.
    fn after_pass(&self, done: Option<Pass>) -> Decision {
        if let Some(pass) = self.pass_after(done) {
            let candidates = self.candidates(pass);
            return Decision::Do(Action::BeginPass { pass, candidates });
        }
        if matches!(self.rollout.apply, Apply::InStages(_)) && !self.progress.is_wholly_applied {
            let schedule = &self.progress.schedule;
            let units = schedule.next_batch(self.rollout, self.seen);
            let stage = if units.is_empty() {
                Stage::Rest
            } else {
                Stage::Batch(schedule.batches.len() + 1)
            };
            return Decision::Do(Action::Plan { stage, units });
        }
        match self.rollout.work {
            // A server would hand on code that the hosts have not all been given.
            Work::Command | Work::DryRun(_) | Work::SomeSteps(_) => Decision::Done,
            Work::Nothing | Work::Steps(_) | Work::Rolling => Decision::Do(Action::Enroll),
        }
    }

    fn pass_after(&self, done: Option<Pass>) -> Option<Pass> {
        let is_first_stage = self.progress.stage.stage == Some(Stage::First);
        let scope = match (self.rollout.work, done) {
            (Work::Command, None) => Scope::All,
            (Work::DryRun(scope) | Work::Steps(scope) | Work::SomeSteps(scope), None) => scope,
            (Work::Rolling, None) => return Some(Pass::Arrivals),
            // What an earlier run left unfinished must pass before anything else is touched.
            (Work::Rolling, Some(Pass::Arrivals))
                if is_first_stage || self.progress.stage.stage == Some(Stage::Whole) =>
            {
                Scope::Changed
            }
            // A balancer would take back a host that an earlier run has drained.
            (Work::Rolling, Some(Pass::Selected(Scope::Changed))) if is_first_stage && self.has_drained_host() => {
                return None;
            }
            (Work::Rolling, Some(Pass::Arrivals | Pass::Selected(Scope::Changed))) => Scope::Outdated,
            _ => return None,
        };
        Some(Pass::Selected(scope))
    }

    /// Those whose machines are still to go.
    fn waiting_hosts(&self) -> BTreeSet<&HostName> {
        let schedule = &self.progress.schedule;
        schedule.hosts_after(self.rollout, schedule.batches.len()).collect()
    }

    fn has_drained_host(&self) -> bool {
        let mut waiting = self.waiting_hosts().into_iter();
        waiting.any(|host| self.seen.state_of(host) == Some(HostState::Unfinished))
    }

    fn candidates(&self, pass: Pass) -> Vec<(HostName, Option<Basis>)> {
        let (stage, waiting) = (&self.progress.stage, self.waiting_hosts());
        let without_machines = self.progress.schedule.hosts_without_machines(self.rollout);
        let mut candidates = Vec::new();
        for host in self
            .seen
            .selected
            .iter()
            .filter(|host| !without_machines.contains(host))
        {
            let basis = match pass {
                Pass::Arrivals if !stage.arrivals.contains(host) => continue,
                Pass::Arrivals | Pass::Selected(Scope::All) => None,
                Pass::Selected(Scope::Changed) if waiting.contains(host) => continue,
                Pass::Selected(Scope::Changed) => Some(Basis::Receipt),
                // It gets the new code with its new machine, unless it must keep up with another host sooner.
                Pass::Selected(Scope::Outdated) if waiting.contains(host) && !stage.with_other_vars.contains(host) => {
                    Some(Basis::Peers)
                }
                Pass::Selected(Scope::Outdated) => Some(Basis::Inputs),
            };
            candidates.push((host.clone(), basis));
        }
        candidates
    }

    fn hosts_in_need(&self) -> Vec<HostName> {
        let candidates = self.progress.pass().candidates.iter();
        let in_need = candidates
            .filter(|(host, basis)| self.progress.failed.contains(host) || needs_steps(self.seen, host, *basis));
        in_need.map(|(host, _)| host.clone()).collect()
    }

    fn next_batch_of_hosts(&self) -> Decision {
        let PassProgress {
            pass,
            queue,
            follows_exports,
            ..
        } = self.progress.pass();
        let policy = pass.policy(self.rollout);
        let tolerated = policy.tolerated_failures(queue.total);
        if self.progress.failed.len() - queue.failed_ahead.len() > tolerated {
            return self.stop_for_failures(tolerated, self.queued());
        }
        // A playbook may have plays for this computer, even beside an empty fleet.
        let runs_without_hosts = queue.batches_done == 0 && pass.is_for_all(self.rollout) && !follows_exports;
        if !queue.hosts.is_empty() || runs_without_hosts {
            let size = policy.batch_size(queue.batches_done, queue.total);
            return Decision::Do(Action::Run(queue.hosts.iter().take(size).cloned().collect()));
        }
        if !self.progress.failed.is_empty() {
            return self.stop_for_failures(tolerated, Vec::new());
        }
        let publishes = self.rollout.has_collectors && matches!(self.rollout.work, Work::Steps(_) | Work::Rolling);
        if publishes && queue.total > 0 && !follows_exports {
            return Decision::Do(Action::CompareExports(self.collectors()));
        }
        self.after_pass(Some(*pass))
    }

    /// A host may have had its turn before another published what it needs. It gets one more.
    fn collectors(&self) -> Vec<(HostName, Option<Basis>)> {
        let PassProgress {
            pass,
            candidates,
            hosts,
            ..
        } = self.progress.pass();
        let mut collectors = candidates.clone();
        if *pass != Pass::Selected(Scope::Outdated) {
            collectors.retain(|(host, _)| hosts.binary_search(host).is_ok());
        }
        let were_compiled_together = pass.is_all_at_once(self.rollout) && hosts.len() == collectors.len();
        for (_, basis) in collectors.iter_mut().filter(|(_, basis)| *basis != Some(Basis::Peers)) {
            *basis = Some(Basis::Exports { were_compiled_together });
        }
        collectors
    }

    fn queued(&self) -> Vec<HostName> {
        self.progress.pass().queue.hosts.iter().cloned().collect()
    }

    fn stop_for_failures(&self, tolerated: usize, skipped: Vec<HostName>) -> Decision {
        let ahead = skipped
            .iter()
            .filter(|host| self.progress.failed.contains(*host))
            .count();
        let failed = self.progress.failed.len() - ahead;
        Decision::Stop {
            reason: StopReason::HostsFailed { failed, tolerated },
            skipped,
        }
    }
}

/// A host that has not answered is waited for, unless it can do without the steps. So an old machine that is down does
/// not hold up the new ones.
pub(crate) fn needs_steps(seen: &Observation, host: &HostName, basis: Option<Basis>) -> bool {
    let (Some(basis), Some(state)) = (basis, seen.state_of(host)) else {
        return true;
    };
    match basis {
        Basis::Inputs if seen.is_unreachable(host) => true,
        Basis::Peers | Basis::Exports { .. } if seen.is_unreachable(host) => false,
        _ => basis.calls_for_steps(state),
    }
}

/// It completes "skipped, since …".
impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => f.write_str("the run was interrupted"),
            Self::Unreachable => f.write_str("another host did not answer"),
            Self::HostsFailed { failed, tolerated } => {
                write!(f, "{} failed, and the limit is {tolerated}", count(*failed, "host"))
            }
        }
    }
}
