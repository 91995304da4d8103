//! From nothing to configured machines: plan, check, apply, wait, configure.

mod change;
mod command;
mod configure;
mod journal;
mod preflight;
mod preview;
mod rerun;
mod steps;

use std::collections::BTreeSet;

use self::change::Change;
pub use self::change::{Changer, Request};
use self::journal::Journal;
use self::rerun::{Rerun, Scope};
use self::steps::{Action, Step};
use crate::base::error::{At, Result};
use crate::base::process::DeferInterrupts;
use crate::config::Project;
use crate::events::{Event, Outcome, Status};
use crate::fleet::Host;
use crate::load::{Loaded, Needs, planned};
use crate::select::{Registry, Target};
use crate::ssh::Access;
use crate::ssh::wait::Readiness;
use crate::step::{Parallelism, Runner};
use crate::terraform::{Goal, RootModule};
use crate::{events, load, toolset};

pub struct Up<'a> {
    pub request: Request<'a>,
    pub target: Option<Target<'a>>,
    /// The target and the flags of `up` itself, as the user would type them, for a hint.
    pub own_arguments: Vec<String>,
    pub only_changed: bool,
    pub parallelism: Parallelism,
    pub readiness: Readiness,
}

impl Up<'_> {
    pub fn run(&self) -> Result<()> {
        let project = self.request.project;
        let steps = steps::of(project)?;
        self.check_syntax(&steps)?;

        let change = Change::plan(&self.request, Goal::Apply)?;
        let planned = planned::fleet(project, &change.changer.state, &change.plan)
            .and_then(|planned| {
                preflight::check(project, &change, &planned, self.target, &steps)?;
                Ok(planned)
            })
            .map_err(|error| error.further_hint("nothing was applied"))?;
        change.confirm()?;
        let mut journal = self.record_intent(&change, &planned.loaded)?;

        let redactor = planned.loaded.fleet.redactor();
        let rerun = Rerun {
            flags: &project.flags(),
            workspace: &change.changer.state.workspace,
            own_arguments: &self.own_arguments,
            terraform_arguments: self.request.terraform_arguments,
            plan: &change.plan,
            redactor: &redactor,
        };
        change.apply().map_err(|error| {
            error.further_hint(&format!("the plan may be partly applied; {}", rerun.hint(Scope::Plan)))
        })?;

        let after_apply = |error: crate::base::error::Error| {
            error.further_hint(&format!("the plan is applied; after that, {}", rerun.hint(Scope::Unfinished)))
        };
        let loaded = toolset::load_fleet(project, Needs::SSH).map_err(after_apply)?;
        let outcomes = self.configure(&loaded, &steps, &mut journal).map_err(after_apply)?;
        (self.request.report)(Event::Summary { hosts: &outcomes });
        let is_stranger = |outcome: &Outcome| !loaded.fleet.hosts.contains_key(outcome.host.as_str());
        let has_failed_stranger =
            outcomes.iter().any(|outcome| outcome.status == Status::Failed && is_stranger(outcome));
        // A host that failed has published nothing, and its collectors must run again once it has.
        let has_collectors = !self.only_changed && steps.iter().any(|step| matches!(step.action, Action::Puppet));
        let scope = if has_failed_stranger || has_collectors { Scope::Everything } else { Scope::Unfinished };
        events::verdict(&outcomes).map_err(|error| error.hint(rerun.hint(scope)))
    }

    /// A malformed target needs no plan to be found out.
    fn check_syntax(&self, steps: &[Step]) -> Result<()> {
        let registry = Registry::of(self.request.project)?;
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
        let project = self.request.project;
        let mut journal = Journal::open(project, &change.changer.state)?;
        if let Some(before) = &change.before {
            Access::new(project, &before.fleet).update_known_hosts()?;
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
        let project = self.request.project;
        Access::new(project, &loaded.fleet).update_known_hosts()?;
        let mut hosts = loaded.select(self.target)?;
        if self.only_changed {
            hosts.retain(|host| !journal.is_done(host));
        }
        journal.forget_departed(&loaded.fleet);
        journal.withdraw(&hosts);
        journal.save()?;

        let _deferred = DeferInterrupts::start()?;
        let runner = Runner::new(project, loaded, self.parallelism, self.request.report);
        let not_done = loaded.fleet.hosts.values().filter(|host| !journal.is_done(host));
        let not_done: BTreeSet<String> = not_done.map(|host| host.name.to_string()).collect();
        let mut run = configure::Run::new(&runner, hosts, self.target.is_some() || self.only_changed, not_done);
        run.wait(self.readiness);
        run.steps(steps)?;
        if !crate::base::process::interrupted() {
            journal.finish(run.passing());
            journal.save()?;
        }
        Ok(run.into_outcomes())
    }
}

/// Destroys, and forgets the keys and the progress of the hosts that are gone.
pub fn down(request: &Request) -> Result<()> {
    let project = request.project;
    let change = Change::plan(request, Goal::Destroy)?;
    change.confirm()?;
    change.apply()?;

    let Some(before) = &change.before else { return Ok(()) };
    let after = toolset::load_fleet(project, Needs { may_be_new: true, ..Needs::default() })?;
    let is_gone = |host: &&Host| !after.fleet.hosts.contains_key(&host.name);
    let gone: Vec<&Host> = before.fleet.hosts.values().filter(is_gone).collect();
    Access::new(project, &before.fleet).forget(&gone)?;
    let mut journal = Journal::open(project, &change.changer.state)?;
    journal.adopt_in_fresh_clone(&before.fleet);
    journal.forget_departed(&after.fleet);
    journal.save()
}

/// The hosts that `up` took up and did not finish. None where `up` could not run.
pub fn unfinished_hosts(project: &Project) -> Result<BTreeSet<String>> {
    let Ok(root) = RootModule::choose(project) else { return Ok(BTreeSet::new()) };
    let state = load::locate(project, &root.source())?.key;
    Ok(Journal::open(project, &state)?.unfinished().clone())
}
