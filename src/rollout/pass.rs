//! One batch's way through the steps: withdraw the receipts, run, and record what came of it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_model::fleet::Host;
use tfleet_process as process;
use tfleet_tools::tool::events::{Outcome, Results};
use tfleet_tools::tool::{Others, StepContext};
use tfleet_tools::toolset;

use super::batches;
use super::effects::Effects;
use super::pipeline::Pipeline;
use super::receipt::{AttemptStatus, CurrentExports, InputKind, InputReader, Inputs, Receipts, Verdict};
use super::step_choice::{ChosenSteps, Extent};
use super::steps::Assignment;

/// The steps of one run, and the hosts that each is for.
pub struct Course<'a> {
    pub steps: Vec<Assignment<'a>>,
    left_out: Vec<Assignment<'a>>,
    altered: Vec<Assignment<'a>>,
}

impl<'a> Course<'a> {
    pub fn new(chosen: &'a ChosenSteps, context: &StepContext<'a>) -> Result<Self> {
        Ok(Self {
            steps: Assignment::of_each(&chosen.steps, context.loaded)?,
            left_out: Assignment::of_each(&chosen.left_out, context.loaded)?,
            altered: Assignment::of_each(&chosen.altered, context.loaded)?,
        })
    }

    pub fn publishes(&self) -> bool {
        self.steps
            .iter()
            .any(|assignment| assignment.step.action.collector().is_some())
    }

    pub fn has_step_for(&self, host: &Host) -> bool {
        self.steps.iter().any(|step| step.is_for(host))
    }
}

pub struct Pass<'a> {
    pub context: &'a StepContext<'a>,
    pub course: &'a Course<'a>,
    pub reader: &'a InputReader<'a>,
    /// The hosts that an apply has just made.
    pub arrivals: &'a BTreeSet<String>,
    pub within_reach: &'a BTreeSet<String>,
}

impl Pass<'_> {
    pub fn dry_run(
        &self,
        hosts: &[&Host],
        is_selection: bool,
        receipts: &Receipts,
        results: &mut Results,
    ) -> Result<()> {
        let pipeline = Pipeline {
            context: self.context,
            hosts,
            is_selection,
            others: &self.others(receipts),
            is_dry_run: true,
        };
        for step in &self.course.steps {
            pipeline.run(step, results)?;
        }
        Ok(())
    }

    pub fn run(
        &self,
        batch: &[&Host],
        is_selection: bool,
        receipts: &mut Receipts,
        results: &mut Results,
    ) -> Result<()> {
        let pipeline = Pipeline {
            context: self.context,
            hosts: batch,
            is_selection,
            others: &self.others(receipts),
            is_dry_run: false,
        };
        let hosts = pipeline.passing(results);
        if process::interrupted() {
            batches::skip(self.context, &hosts, batches::INTERRUPTED, results);
            return Ok(());
        }
        let exports = CurrentExports::read(self.reader)?;
        let if_passed: Vec<Option<Verdict>> = hosts
            .iter()
            .map(|host| self.verdict_of_part(host, receipts, &exports))
            .collect();
        let if_dry_run: Vec<Verdict> = hosts.iter().map(|host| unfinished_verdict(host, receipts)).collect();
        let mut inputs: HashMap<&str, Inputs> = hosts.iter().map(|host| (&*host.name, self.reader.of(host))).collect();

        results.extend(receipts.withdraw(&hosts, &AttemptStatus::Started)?);

        for server in toolset::servers() {
            server.before_steps(self.context, &hosts);
        }
        let mut were_shown = HashSet::new();
        let mut effects = Effects::default();
        for assignment in &self.course.steps {
            if assignment.step.action.shows_fleet() {
                // An earlier step may have published exports, and a later one may publish more.
                let exports = CurrentExports::read(self.reader)?;
                for host in hosts
                    .iter()
                    .filter(|host| assignment.is_for(host) && were_shown.insert(&host.name))
                {
                    inputs
                        .entry(&host.name)
                        .and_modify(|it| it.set(InputKind::ShownExports, exports.shown_to(host)));
                }
            }
            let earlier: Vec<usize> = hosts.iter().map(|host| steps_of(host, results).len()).collect();
            pipeline.run(assignment, results)?;
            for (host, earlier) in hosts.iter().zip(earlier) {
                for outcome in &steps_of(host, results)[earlier..] {
                    effects.add(host, assignment.step, outcome.effect);
                }
            }
        }
        if process::interrupted() {
            return Ok(());
        }

        let mut verdicts = Vec::new();
        let mut dry_runs: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (host, (if_passed, if_dry_run)) in hosts.into_iter().zip(if_passed.into_iter().zip(if_dry_run)) {
            let (Some(result), Some(mut inputs)) = (results.of(&host.name), inputs.remove(&*host.name)) else {
                continue;
            };
            if let Some(collection) = result.steps.iter().rev().find_map(|step| step.collection.as_ref()) {
                exports.add_collection(&mut inputs, host, collection);
            }
            let step = result.last.step.clone();
            let verdict = if result.last.has_failed() {
                Verdict::Stopped(AttemptStatus::Failed { step })
            } else if let Some(dry) = effects.only_dry_run(host) {
                dry_runs.entry(&dry.place).or_default().push(&host.name);
                if_dry_run
            } else {
                let is_unmanaged = effects.are_none(host);
                if_passed.unwrap_or(Verdict::Configured { inputs, is_unmanaged })
            };
            verdicts.push((host, verdict));
        }
        for (step, names) in dry_runs {
            log::warn!(
                "{step} was a dry run, so it does not make {} current",
                first_few(&names)
            );
        }
        results.extend(receipts.record(verdicts)?);
        // Such a connection would serve the next run too.
        if self.context.project.settings().ssh.reuse_seconds() > 0 {
            self.context.prepare_sessions(&pipeline.passing(results));
        }
        Ok(())
    }

    /// Only a step with exports asks.
    fn others(&self, receipts: &Receipts) -> Others {
        if !self.course.publishes() {
            return Others::default();
        }
        Others {
            within_reach: self.within_reach.clone(),
            ..receipts.others(self.arrivals)
        }
    }

    pub fn extent(&self, host: &Host) -> Extent {
        let has_any = |steps: &[Assignment]| steps.iter().any(|step| step.runs_on(host, &self.context.loaded.fleet));
        if has_any(&self.course.altered) {
            Extent::Altered
        } else if has_any(&self.course.left_out) {
            Extent::SomeSteps
        } else {
            Extent::Whole
        }
    }

    /// What a host will be once it has passed, if the run does only part of its work.
    fn verdict_of_part(&self, host: &Host, receipts: &Receipts, exports: &CurrentExports) -> Option<Verdict> {
        let is_current = || {
            receipts
                .status(host, |then| exports.changes(host, then))
                .state
                .is_up_to_date()
        };
        match self.extent(host) {
            Extent::Whole => None,
            Extent::SomeSteps if is_current() => Some(Verdict::AsBefore),
            _ => Some(unfinished_verdict(host, receipts)),
        }
    }
}

/// For a host on which only part of the work was done.
fn unfinished_verdict(host: &Host, receipts: &Receipts) -> Verdict {
    if receipts.recorded_state(host).is_configured() {
        Verdict::Stopped(AttemptStatus::Partial)
    } else {
        Verdict::Stopped(AttemptStatus::Incomplete)
    }
}

fn steps_of<'a>(host: &Host, results: &'a Results) -> &'a [Outcome] {
    results.of(&host.name).map_or(&[], |result| &result.steps)
}
