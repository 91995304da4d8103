//! The one loop: ask what is next, record it as in flight, do it, and record what came of it.

use std::collections::{BTreeSet, HashSet};

use tfleet_base::error;
use tfleet_base::error::{Error, Result};
use tfleet_base::wording::first_few;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Results, Status};

use crate::Scope;
use crate::effects::{BatchRequest, Event, Hosts, Infrastructure, Patience, World};
use crate::next::{Decision, StopReason, needs_steps, next};
use crate::observation::{Basis, Observation};
use crate::pass::Pass;
use crate::preflight::plan_stage;
use crate::progress::{Action, ActionResult, Progress};
use crate::rollout::{Apply, Rollout, Work};
use crate::staging::UnitId;
use crate::timeline::{Stage, Timeline};

/// What a host that the rollout never got to is reported under.
pub const ROLLOUT_STEP: &str = "rollout";
/// What a host whose machine Terraform failed on is reported under.
pub const APPLY_STEP: &str = "apply";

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
    /// Of the action that is still in flight.
    Error(Error),
}

struct Executor<'a, 'w> {
    rollout: &'a Rollout,
    world: World<'w>,
    progress: Progress,
    seen: Observation,
    results: Results,
}

/// `seen` is what the rollout was planned with.
pub fn execute(rollout: &Rollout, seen: Observation, world: World) -> Ending {
    let mut executor = Executor {
        rollout,
        world,
        progress: Progress::default(),
        seen,
        results: Results::default(),
    };
    let failure = match executor.run() {
        Ok(stop) => stop.map(Failure::Stopped),
        Err(error) => Some(Failure::Error(error)),
    };
    if failure.is_some() {
        executor.skip_waiting_machines();
    }
    Ending {
        results: executor.results,
        progress: executor.progress,
        seen: executor.seen,
        failure,
    }
}

/// Asks hosts for their receipts, and compares each with its basis. It changes nothing, and is all that `status` does.
pub fn observe(hosts: &mut dyn Hosts, wanted: &[(HostName, Basis)], seen: &mut Observation) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(wanted.iter().map(|(name, _)| name.clone()));
    let mut unreachable = hosts.probe(&names)?;
    for name in names {
        let reason = unreachable.remove(&name);
        seen.hosts.entry(name).or_default().unreachable = reason;
    }
    compare(hosts, wanted.to_vec(), seen)
}

fn compare(hosts: &mut dyn Hosts, mut wanted: Vec<(HostName, Basis)>, seen: &mut Observation) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    // This clone's record has no inputs to compare.
    for (_, basis) in wanted.iter_mut().filter(|(name, _)| seen.is_unreachable(name)) {
        *basis = Basis::Receipt;
    }
    let statuses = hosts.statuses(&wanted)?;
    for ((name, _), status) in wanted.into_iter().zip(statuses) {
        seen.hosts.entry(name).or_default().status = Some(status);
    }
    Ok(())
}

impl Executor<'_, '_> {
    fn run(&mut self) -> Result<Option<StopReason>> {
        loop {
            self.seen.is_interrupted = self.world.operator.has_interrupted();
            let action = match next(self.rollout, &self.progress, &self.seen) {
                Decision::Do(action) => action,
                Decision::Done => return Ok(None),
                Decision::Stop { reason, skipped } => {
                    self.skip(skipped, reason);
                    return Ok(Some(reason));
                }
            };
            self.progress.begin(&action);
            self.world.records.save(self.rollout, &self.progress)?;
            let result = self.perform(&action)?;
            self.progress.finish(action, result);
            self.world.records.save(self.rollout, &self.progress)?;
        }
    }

    fn perform(&mut self, action: &Action) -> Result<ActionResult> {
        match action {
            Action::Reach(hosts) | Action::Drain(hosts) | Action::Wait(hosts) if hosts.is_empty() => {
                Ok(ActionResult::Done)
            }
            Action::Plan { stage, units } => self.plan(*stage, units),
            Action::Reach(hosts) => {
                let results = self.world.hosts.wait(hosts, Patience::Brief)?;
                Ok(self.absorb(results))
            }
            Action::Drain(hosts) => self.drain(hosts),
            Action::Apply { take_up } => self.apply(take_up),
            Action::ReadFleet => self.read_fleet(),
            Action::BeginPass { pass, candidates } => self.begin_pass(*pass, candidates),
            Action::Wait(hosts) => self.wait(hosts),
            Action::Enqueue(hosts) => {
                if self.progress.pass().follows_exports && !hosts.is_empty() {
                    self.note(format!(
                        "this run changed the exports of other hosts, so it goes on to {}",
                        few(hosts)
                    ));
                }
                Ok(ActionResult::Done)
            }
            Action::Run(batch) => self.run_batch(batch),
            Action::CompareExports(candidates) => {
                compare(self.world.hosts, with_basis(candidates), &mut self.seen)?;
                Ok(ActionResult::Done)
            }
            Action::Enroll => {
                let failures = self.world.hosts.update_servers()?;
                let failed = failures.iter().map(|failure| failure.host.clone()).collect();
                self.results.extend(failures);
                Ok(ActionResult::HostsFailed(failed))
            }
        }
    }

    fn plan(&mut self, stage: Stage, units: &[UnitId]) -> Result<ActionResult> {
        let (rollout, schedule) = (self.rollout, &self.progress.schedule);
        let Some(timeline) = Timeline::new(rollout, schedule) else {
            // Even a plan with no changes may carry refreshed addresses into the state.
            return Ok(ActionResult::Planned {
                ends_plan: true,
                has_changes: true,
                leaving: units.to_vec(),
            });
        };
        if let Stage::Batch(number) = stage {
            self.world.operator.report(Event::Batch {
                number,
                batches: schedule.clone().continued(rollout, &self.seen).batches.len(),
                names: &rollout.names_of(units),
            });
        }
        let changes = plan_stage(rollout, schedule, &timeline, stage, infrastructure(&mut self.world)?)?;
        let deletions = changes
            .resources
            .iter()
            .filter(|it| it.deletes() && it.deposed.is_none());
        let deleted: HashSet<_> = deletions.map(|it| &it.address).collect();
        let mut leaving = Vec::new();
        for &id in units {
            // The whole plan replaces a machine for a value that may change. By its turn that value is known.
            let unit = &rollout.units[id];
            if unit.objects.is_empty()
                || unit
                    .objects
                    .iter()
                    .chain(&unit.declarations)
                    .any(|it| deleted.contains(it))
            {
                leaving.push(id);
            } else {
                self.note(format!(
                    "{} can stay: what it depends on came out the same",
                    unit.names().join(", ")
                ));
            }
        }
        let tainted = leaving
            .iter()
            .map(|&id| &rollout.units[id])
            .filter(|unit| unit.is_tainted);
        for host in tainted
            .flat_map(|unit| &unit.hosts)
            .filter(|host| self.seen.is_unreachable(host))
        {
            self.note(format!(
                "{host} goes without any before-destroy step, since it is tainted and does not answer"
            ));
        }
        let ends_plan = timeline.ends_with(stage);
        Ok(ActionResult::Planned {
            ends_plan,
            has_changes: changes.has_any || ends_plan,
            leaving,
        })
    }

    fn drain(&mut self, hosts: &[HostName]) -> Result<ActionResult> {
        let results = self.world.hosts.drain(hosts)?;
        let is_all_out = results.failed().next().is_none() && !self.world.operator.has_interrupted();
        let result = self.absorb(results);
        // The summary of a plan that is applied at once is of the fleet after it.
        if is_all_out && self.progress.stage.stage == Some(Stage::Whole) {
            self.note(format!("the before-destroy steps passed on {}", few(hosts)));
            self.results = Results::default();
        }
        Ok(result)
    }

    fn apply(&mut self, take_up: &[HostName]) -> Result<ActionResult> {
        if !take_up.is_empty() {
            self.world.records.take_up(take_up)?;
        }
        if self.progress.stage.has_changes
            && let Err(error) = infrastructure(&mut self.world)?.apply()
        {
            if matches!(self.rollout.apply, Apply::InStages(_)) {
                for host in self.leaving_hosts() {
                    self.results
                        .add(Outcome::new(host, APPLY_STEP, Status::Failed, &error.message));
                }
            }
            return Err(error);
        }
        if self.progress.stage.ends_plan {
            self.world.operator.report(Event::Applied);
        }
        Ok(ActionResult::Done)
    }

    fn read_fleet(&mut self) -> Result<ActionResult> {
        let fleet = self.world.hosts.read_fleet()?;
        let changed = fleet.iter().filter(|host| host.has_other_vars);
        let with_other_vars = changed.map(|host| host.name.clone()).collect();
        let mut arrivals = self.seen.update_fleet(fleet);
        arrivals.extend(self.leaving_hosts());
        if self.progress.stage.stage.is_none() {
            arrivals = BTreeSet::new();
        }
        Ok(ActionResult::FleetRead {
            arrivals,
            with_other_vars,
        })
    }

    fn begin_pass(&mut self, pass: Pass, candidates: &[(HostName, Option<Basis>)]) -> Result<ActionResult> {
        if pass.takes_up_hosts(self.rollout) && !candidates.is_empty() {
            let hosts = Vec::from_iter(candidates.iter().map(|(host, _)| host.clone()));
            self.world.records.take_up(&hosts)?;
        }
        observe(self.world.hosts, &with_basis(candidates), &mut self.seen)?;
        for (host, basis) in candidates.iter().filter(|(_, basis)| *basis == Some(Basis::Receipt)) {
            if let Some(reason) = &self.seen.hosts[host].unreachable
                && !needs_steps(&self.seen, host, *basis)
            {
                self.world.operator.report(Event::Warning(format!(
                    "{host} does not answer, and is left alone since this clone has it as configured: {reason}"
                )));
            }
        }
        Ok(ActionResult::Done)
    }

    /// A host that answers late may turn out to need nothing, and is then no part of the run.
    fn wait(&mut self, hosts: &[HostName]) -> Result<ActionResult> {
        let mut results = self.world.hosts.wait(hosts, Patience::UntilBooted)?;
        let mut late = Vec::new();
        for (host, basis) in &self.progress.pass().candidates {
            let has_answered = results.of(host).is_some_and(|result| !result.last.has_failed());
            if has_answered && self.seen.is_unreachable(host) {
                self.seen.hosts.entry(host.clone()).or_default().unreachable = None;
                late.extend(basis.map(|basis| (host.clone(), basis)));
            }
        }
        compare(self.world.hosts, late.clone(), &mut self.seen)?;
        for (host, basis) in late {
            if !needs_steps(&self.seen, &host, Some(basis))
                && let Some(waited) = results.remove(&host)
            {
                let skipped = Outcome::skipped(host, &waited.last.step, "it answered and needs no work");
                self.world.operator.report(Event::Skipped(&skipped));
            }
        }
        Ok(self.absorb(results))
    }

    fn run_batch(&mut self, batch: &[HostName]) -> Result<ActionResult> {
        let (rollout, progress, pass) = (self.rollout, &self.progress, self.progress.pass());
        let batches = pass.pass.policy(rollout).batch_count(pass.queue.total);
        // In a rolling update, the only batches that the user is told of are those of machines.
        if batches > 1 && rollout.work != Work::Rolling {
            self.world.operator.report(Event::Batch {
                number: pass.queue.batches_done + 1,
                batches,
                names: &Vec::from_iter(batch.iter().map(HostName::as_str)),
            });
        }
        let may_reach_all = rollout.work == Work::Rolling || pass.pass == Pass::Selected(Scope::Outdated);
        let results = self.world.hosts.run(&BatchRequest {
            hosts: &Vec::from_iter(batch.iter().filter(|host| !progress.failed.contains(*host)).cloned()),
            is_last_of_all: pass.pass.is_for_all(rollout)
                && !pass.follows_exports
                && batch.len() == pass.queue.hosts.len(),
            failed: &progress.failed,
            arrivals: &progress.stage.arrivals,
            within_reach: if may_reach_all {
                &self.seen.selected
            } else {
                &pass.hosts
            },
        })?;
        if !pass.follows_exports {
            return Ok(self.absorb(results));
        }
        // What a step changed in the host's first turn stays in the summary.
        let failed = results.failed().cloned().collect();
        self.results
            .extend(results.into_sorted().into_iter().flat_map(|it| it.steps));
        Ok(ActionResult::HostsFailed(failed))
    }

    fn absorb(&mut self, results: Results) -> ActionResult {
        let failed = results.failed().cloned().collect();
        self.results.absorb(results);
        ActionResult::HostsFailed(failed)
    }

    fn leaving_hosts(&self) -> Vec<HostName> {
        let units = self.progress.stage.leaving.iter();
        units.flat_map(|&id| self.rollout.units[id].hosts.clone()).collect()
    }

    /// A host that never answered stays failed.
    fn skip(&mut self, hosts: Vec<HostName>, reason: StopReason) {
        for host in hosts.into_iter().filter(|host| !self.progress.failed.contains(host)) {
            let skipped = Outcome::skipped(host, ROLLOUT_STEP, &reason.to_string());
            self.world.operator.report(Event::Skipped(&skipped));
            self.results.replace(skipped);
        }
    }

    fn skip_waiting_machines(&mut self) {
        if !matches!(self.rollout.apply, Apply::InStages(_)) {
            return;
        }
        for host in self
            .progress
            .schedule
            .hosts_after(self.rollout, self.progress.batches_applied())
        {
            if !self.results.has_failed(host) {
                let detail = "it keeps its machine, since the rollout stopped";
                self.results
                    .replace(Outcome::new(host.clone(), ROLLOUT_STEP, Status::Skipped, detail));
            }
        }
    }

    fn note(&self, text: String) {
        self.world.operator.report(Event::Note(text));
    }
}

fn infrastructure<'a>(world: &'a mut World) -> Result<&'a mut dyn Infrastructure> {
    match &mut world.infrastructure {
        Some(infrastructure) => Ok(&mut **infrastructure),
        None => Err(error!("the rollout has a plan, and no Terraform to apply it with")),
    }
}

fn with_basis(candidates: &[(HostName, Option<Basis>)]) -> Vec<(HostName, Basis)> {
    candidates
        .iter()
        .filter_map(|(host, basis)| Some((host.clone(), (*basis)?)))
        .collect()
}

fn few(hosts: &[HostName]) -> String {
    first_few(&Vec::from_iter(hosts.iter().map(HostName::as_str)))
}
