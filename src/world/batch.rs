//! One batch's way through the steps: withdraw the receipts, run, and record what came of it.

use std::collections::BTreeMap;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Outcome, Results};
use tfleet_process as process;
use tfleet_rollout::BatchRequest;
use tfleet_tools::tool::{Others, StepContext};
use tfleet_tools::toolset;

use super::course::Course;
use crate::receipt::{AttemptStatus, CurrentExports, InputKind, InputReader, Inputs, Receipts, Verdict};
use crate::steps::choice::Extent;
use crate::steps::effects::Effects;
use crate::steps::pipeline::Pipeline;
use crate::steps::step::Assignment;

pub struct Batch<'a> {
    pub context: &'a StepContext<'a>,
    pub course: &'a Course<'a>,
    pub reader: &'a InputReader<'a>,
    pub receipts: &'a Receipts<'a>,
    pub request: &'a BatchRequest<'a>,
    pub hosts: &'a [&'a Host],
    pub is_selection: bool,
}

/// What a host's receipt will say, as far as that must be worked out before its old one is withdrawn.
struct Pending<'a> {
    host: &'a Host,
    inputs: Inputs,
    /// Set if the run does only part of its work.
    if_passed: Option<Verdict>,
    if_dry_run: Verdict,
    was_shown_exports: bool,
}

impl<'a> Batch<'a> {
    pub fn dry_run(&self) -> Result<Results> {
        let others = self.others();
        let mut results = Results::default();
        for step in &self.course.steps {
            self.pipeline(&others, true).run(step, &mut results)?;
        }
        Ok(results)
    }

    pub fn run(&self) -> Result<Results> {
        let others = self.others();
        let pipeline = self.pipeline(&others, false);
        let exports = CurrentExports::read(self.reader)?;
        let mut pending = Vec::from_iter(self.hosts.iter().map(|host| self.pending(host, &exports)));
        let mut results = Results::from_iter(self.receipts.withdraw(self.hosts, &AttemptStatus::Started)?);
        for server in toolset::servers() {
            server.before_steps(self.context, self.hosts);
        }
        let mut effects = Effects::default();
        for assignment in &self.course.steps {
            self.note_shown_exports(assignment, &mut pending)?;
            let earlier: Vec<usize> = self.hosts.iter().map(|host| steps_of(host, &results).len()).collect();
            pipeline.run(assignment, &mut results)?;
            for (host, earlier) in self.hosts.iter().zip(earlier) {
                for outcome in &steps_of(host, &results)[earlier..] {
                    effects.add(host, assignment.step, outcome.effect);
                }
            }
        }
        if process::interrupted() {
            return Ok(results);
        }
        let verdicts = verdicts(pending, &results, &effects, &exports);
        results.extend(self.receipts.record(verdicts)?);
        // Such a connection would serve the next run too.
        if self.context.project.settings().ssh.reuse_seconds() > 0 {
            self.context.prepare_sessions(&pipeline.passing(&results));
        }
        Ok(results)
    }

    fn pipeline<'p>(&'p self, others: &'p Others, is_dry_run: bool) -> Pipeline<'p> {
        Pipeline {
            context: self.context,
            hosts: self.hosts,
            is_selection: self.is_selection,
            others,
            is_dry_run,
        }
    }

    /// Only a step with exports asks.
    fn others(&self) -> Others {
        if self.course.steps.iter().all(|it| it.step.action.collector().is_none()) {
            return Others::default();
        }
        let (mut others, failed) = (self.receipts.others(self.request.arrivals), self.request.failed);
        others.unfinished.extend(failed.iter().cloned());
        others.within_reach = self
            .request
            .within_reach
            .iter()
            .filter(|it| !failed.contains(*it))
            .cloned()
            .collect();
        others
    }

    fn pending(&self, host: &'a Host, exports: &CurrentExports) -> Pending<'a> {
        let is_current = || {
            self.receipts
                .status(host, |then| exports.changes(host, then))
                .state
                .is_up_to_date()
        };
        let unfinished = if self.receipts.recorded_state(host).is_configured() {
            AttemptStatus::Partial
        } else {
            AttemptStatus::Incomplete
        };
        Pending {
            host,
            inputs: self.reader.of(host),
            if_passed: match self.course.extent(host, &self.context.loaded.fleet) {
                Extent::Whole => None,
                Extent::SomeSteps if is_current() => Some(Verdict::AsBefore),
                _ => Some(Verdict::Stopped(unfinished.clone())),
            },
            if_dry_run: Verdict::Stopped(unfinished),
            was_shown_exports: false,
        }
    }

    /// An earlier step may have published exports, and a later one may publish more.
    fn note_shown_exports(&self, assignment: &Assignment, pending: &mut [Pending]) -> Result<()> {
        if !assignment.step.action.shows_fleet() {
            return Ok(());
        }
        let exports = CurrentExports::read(self.reader)?;
        for it in pending
            .iter_mut()
            .filter(|it| assignment.is_for(it.host) && !it.was_shown_exports)
        {
            it.inputs.set(InputKind::ShownExports, exports.shown_to(it.host));
            it.was_shown_exports = true;
        }
        Ok(())
    }
}

fn verdicts<'a>(
    pending: Vec<Pending<'a>>,
    results: &Results,
    effects: &Effects,
    exports: &CurrentExports,
) -> Vec<(&'a Host, Verdict)> {
    let mut verdicts = Vec::new();
    let mut dry_runs: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for Pending {
        host,
        mut inputs,
        if_passed,
        if_dry_run,
        ..
    } in pending
    {
        let steps = steps_of(host, results);
        if let Some(collection) = steps.iter().rev().find_map(|step| step.collection.as_ref()) {
            exports.add_collection(&mut inputs, host, collection);
        }
        let verdict = if let Some(failure) = steps.iter().find(|step| step.has_failed()) {
            Verdict::Stopped(AttemptStatus::Failed {
                step: failure.step.clone(),
            })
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
    verdicts
}

fn steps_of<'a>(host: &Host, results: &'a Results) -> &'a [Outcome] {
    results.of(&host.name).map_or(&[], |result| &result.steps)
}
