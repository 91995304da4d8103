//! From nothing to configured machines: plan, check, apply, wait, configure.

use std::collections::{BTreeMap, BTreeSet};

use super::change::{Change, ChangeOptions};
use super::configure::Configuration;
use super::journal::Journal;
use super::rerun::{Remaining, Rerun};
use super::steps::Step;
use super::wait::Readiness;
use super::{preflight, steps};
use crate::base::error::{At, Error, Result};
use crate::base::process;
use crate::base::process::DeferInterrupts;
use crate::base::stage::Stage;
use crate::fleet::Fleet;
use crate::load::{Loaded, planned};
use crate::select::{Registry, Target};
use crate::ssh::Connector;
use crate::terraform::Goal;
use crate::tool::events::{Event, Outcome};
use crate::tool::{Parallelism, Runner, events};
use crate::toolset;

pub struct Up<'a> {
    pub options: ChangeOptions<'a>,
    pub target: Option<Target<'a>>,
    /// The target and the flags of `up` itself, as the user would type them, for a hint.
    pub own_arguments: Vec<String>,
    pub only_changed: bool,
    pub parallelism: Parallelism,
    pub readiness: Readiness,
}

impl Up<'_> {
    pub fn run(&self) -> Result<()> {
        let project = self.options.project;
        let steps = steps::of(project)?;
        self.check_syntax(&steps)?;

        let change = Change::plan(&self.options, Goal::Apply)?;
        let planned = self
            .check_plan(&change, &steps)
            .map_err(|error| error.further_hint("nothing was applied"))?;
        change.confirm()?;
        let mut journal = self.record_intent(&change, &planned)?;

        let rerun = Rerun {
            flags: project.flags(),
            workspace: &change.workplace.state.workspace,
            own_arguments: &self.own_arguments,
            terraform_arguments: self.options.terraform_arguments,
            plan: &change.plan,
            redactor: planned.redactor(),
        };
        if let Err(error) = change.apply() {
            return Err(error.further_hint(&format!(
                "the plan may be partly applied; {}",
                rerun.hint(Remaining::Plan)
            )));
        }

        let after_apply = |error: Error| {
            error.further_hint(&format!(
                "the plan is applied; after that, {}",
                rerun.hint(Remaining::Unfinished)
            ))
        };
        let loaded = toolset::load_fleet_to_connect(project).map_err(after_apply)?;
        let outcomes = self.configure(&loaded, &steps, &mut journal).map_err(after_apply)?;
        (self.options.report)(Event::Summary { hosts: &outcomes });
        let remaining = self.remaining_work(&loaded.fleet, &steps, &outcomes);
        events::verdict(&outcomes).map_err(|error| error.hint(rerun.hint(remaining)))
    }

    /// Returns the fleet as the plan will leave it.
    fn check_plan(&self, change: &Change, steps: &[Step]) -> Result<Loaded> {
        let _stage = Stage::start("checking the plan");
        let project = self.options.project;
        let planned = planned::fleet(project, &change.workplace.state, &change.plan)?;
        preflight::check(project, change, &planned, self.target, steps)?;
        Ok(planned.loaded)
    }

    /// Whether `--changed` would find all that a failure has left to do.
    fn remaining_work(&self, fleet: &Fleet, steps: &[Step], outcomes: &[Outcome]) -> Remaining {
        let has_failed_beyond_fleet = outcomes
            .iter()
            .any(|outcome| outcome.has_failed() && !fleet.has_host(&outcome.host));
        // A host that failed has published nothing, and its collectors must run again once it has.
        let has_collectors = !self.only_changed && steps.iter().any(|step| step.action.collects_exports());
        if has_failed_beyond_fleet || has_collectors {
            Remaining::Everything
        } else {
            Remaining::Unfinished
        }
    }

    /// A malformed target needs no plan to be found out.
    fn check_syntax(&self, steps: &[Step]) -> Result<()> {
        let registry = Registry::of(self.options.project)?;
        if let Some(target) = self.target {
            registry.check(target)?;
        }
        for step in steps {
            if let Some(target) = &step.target {
                registry.check(Target::guess(target)).at(&step.place)?;
            }
        }
        Ok(())
    }

    /// Notes which machines there are and which hosts this run is for, so that a kill from here on loses neither.
    fn record_intent<'a>(&'a self, change: &Change, planned: &Loaded) -> Result<Journal<'a>> {
        let project = self.options.project;
        let mut journal = Journal::open(project, &change.workplace.state)?;
        if let Some(before) = &change.before {
            Connector::new(project, &before.fleet).update_known_hosts()?;
            journal.adopt_in_fresh_clone(&before.fleet);
        }
        if !self.only_changed {
            for loaded in change.before.iter().chain([planned]) {
                journal.withdraw(&loaded.select(self.target).unwrap_or_default());
            }
        }
        journal.save()?;
        Ok(journal)
    }

    /// The last outcome of each host that was worked on.
    fn configure(&self, loaded: &Loaded, steps: &[Step], journal: &mut Journal) -> Result<Vec<Outcome>> {
        let project = self.options.project;
        let mut hosts = loaded.select(self.target)?;
        if self.only_changed {
            hosts.retain(|host| !journal.is_done(host));
        }
        journal.forget_departed(&loaded.fleet);
        journal.withdraw(&hosts);
        journal.save()?;

        let _deferred = DeferInterrupts::start()?;
        let runner = Runner::new(project, loaded, self.parallelism, self.options.report);
        let not_done = loaded.fleet.hosts.values().filter(|host| !journal.is_done(host));
        let not_done: BTreeSet<String> = not_done.map(|host| host.name.to_string()).collect();
        let is_selection = self.target.is_some() || self.only_changed;
        let mut run = Configuration {
            runner: &runner,
            passing: hosts,
            is_selection,
            not_done,
            outcomes: BTreeMap::new(),
        };
        run.wait(self.readiness);
        run.steps(steps)?;
        if !process::interrupted() {
            journal.finish(&run.passing);
            journal.save()?;
        }
        Ok(run.outcomes.into_values().collect())
    }
}
