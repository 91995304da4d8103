//! Waits for the hosts and runs the steps. `up` is an apply and then this.

use std::collections::BTreeSet;

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::first_few;
use tfleet_config as config;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_model::fleet;
use tfleet_model::fleet::Host;
use tfleet_process as process;
use tfleet_process::DeferInterrupts;
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::events::{Event, Report, Results};
use tfleet_tools::tool::{Consent, Parallelism, Sessions, StepContext};
use tfleet_tools::toolset;

use super::batches::RolloutPolicy;
use super::pass::{Course, Pass};
use super::receipt::{AttemptStatus, CurrentExports, HostState, InputKind, InputReader, Receipts};
use super::receipt_cache::ReceiptCache;
use super::rerun::{Apply, Remaining, Rerun};
use super::scope::{Portion, Scope, Search, TIME_TO_ANSWER};
use super::step_choice::{ChosenSteps, Extent, StepChoice};
use super::steps::Steps;
use super::wait::Readiness;
use super::{change, preflight, step_targets};

#[derive(Clone)]
pub struct Configure<'a> {
    pub project: &'a Project,
    pub target: Option<Target<'a>>,
    pub scope: Scope,
    pub choice: StepChoice,
    pub policy: RolloutPolicy,
    pub is_dry_run: bool,
    pub shows_diffs: bool,
    pub parallelism: Parallelism,
    pub readiness: Readiness,
    /// The target and the flags that a second try needs too, as the user would type them.
    pub own_arguments: Vec<String>,
    pub report: Report<'a>,
    pub consent: Consent<'a>,
}

/// What a run works on.
pub(super) struct Subject<'a> {
    pub loaded: &'a Loaded,
    pub steps: &'a Steps,
    pub chosen: &'a ChosenSteps,
    pub cache: ReceiptCache<'a>,
    /// The hosts that an apply has just made.
    pub arrivals: BTreeSet<String>,
    pub portion: Option<&'a Portion>,
}

impl Configure<'_> {
    /// The command `configure`.
    pub fn run(&self) -> Result<()> {
        let project = self.project;
        let steps = Steps::of(project)?;
        let chosen = self.choice.choose(&steps)?;
        let _lock = change::lock(project)?;
        let loaded = toolset::load_fleet_to_connect(project, self.target)?;
        loaded.select_to_change(self.target)?;
        step_targets::refuse_unknown_groups(project, &steps.configure, &[&loaded])?;
        (self.report)(Event::Started);
        let subject = Subject {
            loaded: &loaded,
            steps: &steps,
            chosen: &chosen,
            cache: ReceiptCache::of_project(project, &loaded)?,
            arrivals: BTreeSet::new(),
            portion: None,
        };
        let mut results = self.work_on(subject, || {
            preflight::check_without_plan(project, &loaded, &chosen.steps)
        })?;
        let updated = self.update_servers(&loaded, &mut results);
        let remaining = self.remaining_work(&loaded, &chosen, &results);
        let rerun = self.rerun(&loaded.workspace, None);
        match results.conclude(self.report) {
            Err(error) if !self.is_dry_run => Err(error.hint(rerun.hint(remaining))),
            concluded => concluded.and(updated),
        }
    }

    fn context<'a>(&'a self, loaded: &'a Loaded, shared: Option<&'a SharedConnections>) -> StepContext<'a> {
        StepContext {
            shared,
            wait: self.readiness.deadline,
            consent: self.consent,
            shows_diffs: self.shows_diffs,
            ..StepContext::new(self.project, loaded, self.parallelism, self.report)
        }
    }

    /// Not after a failure, since the code that failed on a first batch must not reach the other hosts by that way.
    pub(super) fn update_servers(&self, loaded: &Loaded, results: &mut Results) -> Result<()> {
        if self.is_dry_run || self.choice.is_given() || results.failed().next().is_some() || process::interrupted() {
            return Ok(());
        }
        let shared = SharedConnections::to_jump_hosts(self.project, loaded.fleet.hosts.len());
        let context = self.context(loaded, shared.as_ref());
        let failures = toolset::update_servers(&context, None)
            .map_err(|error| error.further_hint("the steps are done; after that, run this again with --changed"))?;
        let hosts: Vec<&Host> = failures
            .iter()
            .filter_map(|it| loaded.fleet.hosts.get(it.host.as_str()))
            .collect();
        if let Some(step) = failures.first().map(|failure| failure.step.clone()) {
            let mut receipts = Receipts::new(&context, ReceiptCache::of_project(self.project, loaded)?)?;
            receipts.probe(&hosts, TIME_TO_ANSWER)?;
            receipts.withdraw(&hosts, &AttemptStatus::Failed { step })?;
        }
        results.extend(failures);
        Ok(())
    }

    /// Whether the run is meant for each selected host, whatever happens to the others. One that it never gets to
    /// is then unfinished.
    pub(super) fn takes_up_all(&self) -> bool {
        self.scope == Scope::All && self.policy.is_all_at_once() && !self.choice.is_given() && !self.is_dry_run
    }

    pub(super) fn rerun<'a>(&'a self, workspace: &'a str, apply: Option<Apply<'a>>) -> Rerun<'a> {
        Rerun {
            flags: self.project.flags(),
            workspace,
            own_arguments: &self.own_arguments,
            scope: self.scope,
            needs_all_hosts: self.scope == Scope::All && !self.takes_up_all(),
            further_arguments: !self.choice.further_arguments.is_empty(),
            apply,
        }
    }

    /// `check` runs before any host is touched, and only if there may be work to do.
    pub(super) fn work_on(&self, subject: Subject, check: impl Fn() -> Result<()>) -> Result<Results> {
        let Subject {
            loaded,
            mut cache,
            portion,
            ..
        } = subject;
        let mut selected = loaded.select(self.target)?;
        // A rolling update gets to the others in its later runs.
        let rolling_reach = portion.map(|_| names_of(&selected));
        selected.retain(|host| portion.is_none_or(|portion| portion.hosts.contains(&*host.name)));
        let _deferred = DeferInterrupts::start()?;
        let shared = SharedConnections::open(self.project, selected.len());
        let sessions = Sessions::default();
        let context = StepContext {
            // A dry run neither undoes another run's work, nor is undone by it.
            sessions: (!self.is_dry_run).then_some(&sessions),
            ..self.context(loaded, shared.as_ref())
        };
        let course = Course::new(subject.chosen, &context)?;
        if portion.is_none() {
            self.keep_those_with_steps(&mut selected, &course)?;
        }
        if self.scope == Scope::All {
            check()?;
        }
        let reader = InputReader::new(self.project, loaded, &subject.steps.configure)?;
        cache.forget_departed(&loaded.fleet);
        if self.takes_up_all() {
            cache.take_up(&selected);
            cache.save()?;
        }

        let mut receipts = Receipts::new(&context, cache)?;
        let search = Search {
            scope: self.scope,
            context: &context,
            receipts: &receipts,
            reader: &reader,
            readiness: self.readiness,
            portion,
        };
        let (hosts, mut results) = search.hosts(&selected)?;
        if self.scope != Scope::All && !hosts.is_empty() {
            check()?;
        }
        let candidates = if self.scope == Scope::Outdated {
            &selected
        } else {
            &hosts
        };
        let pass = Pass {
            context: &context,
            course: &course,
            reader: &reader,
            arrivals: &subject.arrivals,
            within_reach: &rolling_reach.unwrap_or_else(|| names_of(candidates)),
        };
        let is_selection = self.target.is_some() || self.scope != Scope::All || portion.is_some();
        if self.is_dry_run {
            pass.dry_run(&hosts, is_selection, &receipts, &mut results)?;
            return Ok(results);
        }
        tell_which_keep_no_receipt(&hosts, &receipts);
        receipts.cache_answers(&selected);
        receipts.cache.save()?;
        self.roll_out(&pass, &hosts, is_selection, &mut receipts, &mut results)?;
        if !hosts.is_empty() && results.failed().next().is_none() && !process::interrupted() {
            self.follow_exports(&pass, candidates, hosts.len(), portion, &mut receipts, &mut results)?;
            tell_what_stays_outdated(&pass, &hosts, &receipts);
        }
        Ok(results)
    }

    fn keep_those_with_steps(&self, hosts: &mut Vec<&Host>, course: &Course) -> Result<()> {
        if course.steps.is_empty() {
            let file = config::FILE;
            log::warn!(
                "there is no step to configure the hosts with; run `tfleet init --ansible`, `--salt` or `--puppet`, or list \
                `steps` in {file}"
            );
        }
        for assignment in &course.steps {
            assignment.warn_if_idle();
        }
        if self.choice.names.is_empty() || hosts.is_empty() {
            return Ok(());
        }
        hosts.retain(|host| course.has_step_for(host));
        if hosts.is_empty() {
            let error =
                error!("no chosen step is for any of these hosts"; "see the step's `target` in {}", config::FILE);
            return Err(error.kind(ErrorKind::NoMatch));
        }
        Ok(())
    }

    fn roll_out(
        &self,
        pass: &Pass,
        hosts: &[&Host],
        is_selection: bool,
        receipts: &mut Receipts,
        results: &mut Results,
    ) -> Result<()> {
        self.policy.roll_out(pass.context, hosts, results, |batch, results| {
            // What a tool does beyond the fleet is done once, with the last batch.
            pass.run(batch.hosts, is_selection || !batch.is_last, receipts, results)
        })
    }

    /// A host may have had its turn before another published what it needs. It gets one more.
    fn follow_exports(
        &self,
        pass: &Pass,
        candidates: &[&Host],
        worked_on: usize,
        portion: Option<&Portion>,
        receipts: &mut Receipts,
        results: &mut Results,
    ) -> Result<()> {
        if !pass.course.publishes() || self.choice.is_given() {
            return Ok(());
        }
        let were_settled_together = self.policy.is_all_at_once() && worked_on == candidates.len();
        let exports = CurrentExports::read(pass.reader)?;
        let mut behind = candidates.to_vec();
        behind.retain(|host| {
            let status = receipts.status(host, |then| {
                let is_shown_the_same = then.parts.get(&InputKind::ShownExports) == exports.shown_to(host).as_ref();
                if were_settled_together && is_shown_the_same {
                    return Vec::new();
                }
                if portion.is_some_and(|portion| portion.spares(host)) {
                    return exports.changes_by_others(host, then);
                }
                exports.known_changes(host, then)
            });
            status.state == HostState::Outdated
        });
        if behind.is_empty() {
            return Ok(());
        }
        log::info!(
            "this run changed the exports of other hosts, so it goes on to {}",
            first_few(&fleet::names(&behind))
        );
        self.roll_out(pass, &behind, true, receipts, results)
    }

    /// What would find all that a failure has left to do.
    pub(super) fn remaining_work(&self, loaded: &Loaded, chosen: &ChosenSteps, results: &Results) -> Remaining {
        let has_failed_beyond_fleet = results.failed().any(|name| !loaded.fleet.has_host(name));
        // A host that failed has published nothing, and its collectors must run again once it has.
        let has_collectors = chosen.steps.iter().any(|step| step.action.collector().is_some());
        if has_failed_beyond_fleet || (self.scope == Scope::All && has_collectors) {
            Remaining::Everything
        } else {
            Remaining::Unfinished
        }
    }
}

fn names_of(hosts: &[&Host]) -> BTreeSet<String> {
    hosts.iter().map(|host| host.name.to_string()).collect()
}

fn tell_which_keep_no_receipt(hosts: &[&Host], receipts: &Receipts) {
    let mut closed = hosts.to_vec();
    closed.retain(|host| receipts.has_no_place(host));
    if !closed.is_empty() {
        let names = first_few(&fleet::names(&closed));
        log::warn!("only this clone will know of this run on {names}: a receipt needs `sh` and a writable home");
    }
}

fn tell_what_stays_outdated(pass: &Pass, hosts: &[&Host], receipts: &Receipts) {
    let changed = pass.reader.code_changed_since();
    if !changed.is_empty() {
        let files = first_few(&changed.iter().map(String::as_str).collect::<Vec<_>>());
        log::warn!(
            "{files} changed during the run, so hosts are outdated again; \
            if a step writes there, leave that out with `code = [\"!PATH\"]` on the step in {}",
            config::FILE
        );
    }
    let mut partial = hosts.to_vec();
    partial.retain(|host| pass.extent(host) != Extent::Whole && !receipts.recorded_state(host).is_up_to_date());
    if !partial.is_empty() {
        let names = first_few(&fleet::names(&partial));
        log::info!("this run did only part of the work, so it does not make {names} current");
    }
}
