//! One batch's way through the steps: withdraw the receipts, run, and record what came of it.

use std::collections::BTreeMap;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Outcome, Results};
use tfleet_process as process;
use tfleet_rollout::Batch as BatchRequest;
use tfleet_tools::tool::Others;
use tfleet_tools::toolset;

use super::fleet::OnHosts;
use super::service;
use crate::receipt::{
    AttemptStatus, Comparison, CurrentExports, InputKind, InputReader, Inputs, Receipt, StepReader, Verdict,
};
use crate::steps::choice::Extent;
use crate::steps::effects::Effects;
use crate::steps::pipeline::Pipeline;
use crate::steps::step::Assignment;

pub struct Batch<'a> {
    pub on: OnHosts<'a>,
    pub reader: &'a InputReader<'a>,
    pub request: &'a BatchRequest,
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
        for step in &self.on.fleet.course.steps {
            self.pipeline(&others, true).run(step, &mut results)?;
        }
        Ok(results)
    }

    pub fn run(&self) -> Result<Results> {
        let others = self.others();
        let pipeline = self.pipeline(&others, false);
        let comparison = Comparison::new(self.reader)?;
        let mut pending = Vec::from_iter(self.hosts.iter().map(|host| self.pending(host, &comparison)));
        let mut new_with_undrain =
            self.on
                .passing_with(&self.on.fleet.service.undrain, self.hosts, &Results::default());
        new_with_undrain.retain(|host| self.on.receipts.receipt_of(host) == Receipt::default());
        let mut results = Results::from_iter(self.on.receipts.withdraw(self.hosts, &AttemptStatus::Started)?);
        // A new host is out of service until it is undrained, as one that was drained is.
        results.extend(self.on.receipts.mark_drain(&new_with_undrain, Some(true))?);
        for server in toolset::servers() {
            server.before_steps(self.on.context, self.hosts);
        }
        let mut effects = Effects::default();
        for assignment in &self.on.fleet.course.steps {
            self.note_shown_exports(assignment, &mut pending)?;
            let earlier: Vec<usize> = self.hosts.iter().map(|host| steps_of(host, &results).len()).collect();
            pipeline.run(assignment, &mut results)?;
            for (host, earlier) in self.hosts.iter().zip(earlier) {
                for outcome in &steps_of(host, &results)[earlier..] {
                    effects.add(host, assignment.step, outcome.clone());
                }
            }
        }
        service::end_turn(
            self.on,
            &self.on.fleet.service.health,
            self.hosts,
            &self.request.restarted,
            &mut results,
        )?;
        if process::interrupted() {
            return Ok(results);
        }
        self.note_reads(&effects, &results, &mut pending);
        let verdicts = verdicts(pending, &results, &effects, &comparison.exports);
        results.extend(self.on.receipts.record(verdicts)?);
        // Such a connection would serve the next run too.
        if self.on.context.project.settings().ssh.reuse_seconds() > 0 {
            self.on.context.prepare_sessions(&pipeline.passing(&results));
        }
        Ok(results)
    }

    fn pipeline<'p>(&'p self, others: &'p Others, is_dry_run: bool) -> Pipeline<'p> {
        Pipeline {
            context: self.on.context,
            hosts: self.hosts,
            is_selection: self.is_selection,
            others,
            is_dry_run,
        }
    }

    /// Only a step with exports asks.
    fn others(&self) -> Others {
        if self
            .on
            .fleet
            .course
            .steps
            .iter()
            .all(|it| it.step.action.collector().is_none())
        {
            return Others::default();
        }
        let exporters = &self.request.exporters;
        let mut others = self.on.receipts.others(&exporters.arrivals);
        others.unfinished.extend(exporters.failed.iter().cloned());
        others.within_reach = exporters
            .within_reach
            .iter()
            .filter(|it| !exporters.failed.contains(it))
            .cloned()
            .collect();
        others
    }

    fn pending(&self, host: &'a Host, comparison: &Comparison) -> Pending<'a> {
        // Its drain for this very turn says nothing of its configuration.
        let status = self.on.receipts.status_apart_from_drain(host, |then| {
            match self.on.fleet.course.extent(host, &self.on.context.loaded.fleet) {
                Extent::SomeSteps => comparison.changes(host, then),
                _ => Vec::new(),
            }
        });
        let is_current = || status.state.is_up_to_date();
        let unfinished = if status.state.is_configured() {
            AttemptStatus::Partial
        } else {
            AttemptStatus::Incomplete
        };
        Pending {
            host,
            inputs: self.reader.of(host),
            if_passed: match self.on.fleet.course.extent(host, &self.on.context.loaded.fleet) {
                Extent::Whole => None,
                Extent::SomeSteps if is_current() => Some(Verdict::AsBefore),
                _ => Some(Verdict::Stopped(unfinished.clone())),
            },
            if_dry_run: Verdict::Stopped(unfinished),
            was_shown_exports: false,
        }
    }

    fn note_reads(&self, effects: &Effects, results: &Results, pending: &mut [Pending]) {
        let steps = StepReader::new(self.reader, true);
        for Pending { host, inputs, .. } in pending.iter_mut().filter(|it| !results.has_failed(&it.host.name)) {
            let read = |(label, number)| {
                (
                    label,
                    steps.after_run(host, number, effects.built_from(host, self.reader.step(number))),
                )
            };
            inputs.steps = Some(self.reader.numbered_steps(host).into_iter().map(read).collect());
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
