//! From nothing to configured machines: plan, check, drain, apply, configure.

use super::change::{Change, ChangeOptions};
use super::configure::{Configure, Subject};
use super::drain::Drain;
use super::journal::Journal;
use super::preflight;
use super::rerun::{Apply, Remaining};
use super::steps::{Step, Steps};
use crate::base::error::{Error, Result};
use crate::base::stage::Stage;
use crate::load::{Loaded, planned};
use crate::select::Registry;
use crate::ssh::Connector;
use crate::terraform::Goal;
use crate::tool::events::HostAction;
use crate::toolset;

pub struct Up<'a> {
    pub options: ChangeOptions<'a>,
    pub configure: Configure<'a>,
}

impl Up<'_> {
    pub fn run(&self) -> Result<()> {
        let (project, configure) = (self.options.project, &self.configure);
        let steps = Steps::of(project)?;
        let chosen = configure.choice.choose(&steps)?;
        // A malformed target needs no plan to be found out.
        if let Some(target) = configure.target {
            Registry::of(project)?.check(target)?;
        }

        let change = Change::plan(&self.options, Goal::Apply)?;
        let before_apply = |error: Error| error.further_hint("nothing was applied");
        let planned = self.check_plan(&change, &chosen.steps).map_err(before_apply)?;
        let drain = Drain::prepare(&self.options, &change, &steps.before_destroy).map_err(before_apply)?;
        change.confirm()?;
        if let Some(drain) = drain {
            drain.run()?;
        }
        let journal = self.record_intent(&change, &planned)?;

        let apply = Apply {
            arguments: self.options.terraform_arguments,
            plan: &change.plan,
            redactor: planned.redactor(),
        };
        let rerun = configure.rerun(&change.workplace.state.workspace, Some(apply));
        if let Err(error) = change.apply() {
            return Err(error.further_hint(&format!(
                "the plan may be partly applied; {}",
                rerun.hint(Remaining::Plan)
            )));
        }

        let after_apply = |error: Error| {
            let hint = rerun.hint(Remaining::Unfinished);
            error.further_hint(&format!("the plan is applied; after that, {hint}"))
        };
        let loaded = toolset::load_fleet_to_connect(project).map_err(after_apply)?;
        let made = change
            .hosts
            .iter()
            .filter(|host| matches!(host.action, HostAction::Create | HostAction::Replace));
        let subject = Subject {
            loaded: &loaded,
            steps: &steps,
            chosen: &chosen,
            journal,
            arrivals: made.map(|host| host.host.clone()).collect(),
        };
        let results = configure.work_on(subject, || Ok(())).map_err(after_apply)?;
        let remaining = configure.remaining_work(&loaded, &chosen, &results);
        results
            .conclude(configure.report)
            .map_err(|error| error.hint(rerun.hint(remaining)))
    }

    /// Returns the fleet as the plan will leave it.
    fn check_plan(&self, change: &Change, steps: &[Step]) -> Result<Loaded> {
        let _stage = Stage::start("checking the plan");
        let project = self.options.project;
        let planned = planned::fleet(project, &change.workplace.state, &change.plan)?;
        preflight::check(project, change, &planned, self.configure.target, steps)?;
        Ok(planned.loaded)
    }

    /// Notes which machines there are and which hosts this run is for, so that a kill from here on loses neither.
    fn record_intent<'a>(&'a self, change: &Change, planned: &Loaded) -> Result<Journal<'a>> {
        let project = self.options.project;
        let mut journal = Journal::open(project, &change.workplace.state)?;
        if let Some(before) = &change.before {
            Connector::new(project, &before.fleet).update_known_hosts()?;
        }
        if self.configure.takes_up_all() {
            for loaded in change.before.iter().chain([planned]) {
                journal.take_up(&loaded.select(self.configure.target).unwrap_or_default());
            }
        }
        journal.save()?;
        Ok(journal)
    }
}
