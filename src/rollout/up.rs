//! From nothing to configured machines: plan, check, drain, apply, configure.

use tfleet_base::error::{Error, Result};
use tfleet_base::stage::Stage;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Registry;
use tfleet_inventory::terraform::Goal;
use tfleet_tools::ssh::Connector;
use tfleet_tools::tool::diff::FleetDiff;

use super::change::{Change, ChangeOptions};
use super::configure::{Configure, Subject};
use super::diff::{Fleets, Tools};
use super::drain::Drain;
use super::receipt_cache::ReceiptCache;
use super::rerun::{Apply, Remaining};
use super::step_choice::ChosenSteps;
use super::steps::Steps;
use super::{new_machines, preflight, rolling};

pub struct Up<'a> {
    pub options: ChangeOptions<'a>,
    pub configure: Configure<'a>,
    pub is_rolling: bool,
}

/// A plan that has passed the checks, and that the user has yet to confirm.
pub(super) struct Proposal<'a> {
    pub change: &'a Change<'a>,
    pub fleets: Fleets,
    pub diff: FleetDiff,
    pub drain: Option<Drain<'a>>,
    pub steps: &'a Steps,
    pub chosen: &'a ChosenSteps,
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
        if self.is_rolling {
            rolling::check_arguments(self.options.terraform_arguments)?;
        }
        let change = Change::new(&self.options, Goal::Apply, &steps)?;
        let proposal = self.propose(&change, &steps, &chosen);
        let proposal = proposal.map_err(|error| error.further_hint("nothing was applied"))?;
        // Nothing is applied before the user has confirmed the end of these.
        let leaving = proposal.diff.leaving().into_iter().map(str::to_owned).collect();
        let mut up = Up {
            configure: configure.clone(),
            ..*self
        };
        up.configure.consent.given_for = &leaving;
        if self.is_rolling {
            rolling::run(&up, &proposal)
        } else {
            up.apply_at_once(&proposal)
        }
    }

    fn propose<'a>(&'a self, change: &'a Change, steps: &'a Steps, chosen: &'a ChosenSteps) -> Result<Proposal<'a>> {
        let _stage = Stage::start("checking the plan");
        let fleets = change.present()?;
        preflight::check(
            self.options.project,
            change,
            &fleets.after,
            self.configure.target,
            &chosen.steps,
        )?;
        let diff = change.diff(steps, &fleets, Tools::IfTheyWork)?;
        Ok(Proposal {
            drain: Drain::of_plan(&self.options, change, &diff, &steps.before_destroy)?,
            change,
            fleets,
            diff,
            steps,
            chosen,
        })
    }

    fn apply_at_once(&self, proposal: &Proposal) -> Result<()> {
        let (configure, change) = (&self.configure, proposal.change);
        change.show(&proposal.diff);
        change.confirm()?;
        if let Some(drain) = &proposal.drain {
            drain.run()?;
        }
        let planned = &proposal.fleets.after.loaded;
        let cache = self.record_intent(change, planned)?;

        // A saved plan is spent once it is applied, and its variables are not ours to repeat.
        let is_saved = self.options.plan_file.is_some();
        let apply = Apply {
            arguments: self.options.terraform_arguments,
            plan: change.plan(),
            redactor: planned.redactor(),
        };
        let rerun = configure.rerun(&change.workplace.state.workspace, (!is_saved).then_some(apply));
        if let Err(error) = change.apply() {
            let way_on = if is_saved {
                "make a new one with `tfleet plan --out FILE`, and apply that".to_owned()
            } else {
                rerun.hint(Remaining::Plan)
            };
            return Err(error.further_hint(&format!("the plan may be partly applied; {way_on}")));
        }

        let after_apply = |error: Error| {
            let hint = rerun.hint(Remaining::Unfinished);
            error.further_hint(&format!("the plan is applied; after that, {hint}"))
        };
        let loaded = new_machines::load_applied_fleet(self, proposal).map_err(after_apply)?;
        let subject = Subject {
            loaded: &loaded,
            steps: proposal.steps,
            chosen: proposal.chosen,
            cache,
            arrivals: proposal.diff.arriving().map(str::to_owned).collect(),
            portion: None,
        };
        let mut results = configure.work_on(subject, || Ok(())).map_err(after_apply)?;
        let updated = configure.update_servers(&loaded, &mut results);
        let remaining = configure.remaining_work(&loaded, proposal.chosen, &results);
        let concluded = results.conclude(configure.report);
        concluded
            .map_err(|error| error.hint(rerun.hint(remaining)))
            .and(updated)
    }

    /// Notes which machines there are and which hosts this run is for, so that a kill from here on loses neither.
    fn record_intent<'a>(&'a self, change: &Change, planned: &Loaded) -> Result<ReceiptCache<'a>> {
        let project = self.options.project;
        let mut cache = ReceiptCache::open(project, &change.workplace.state)?;
        if let Some(before) = &change.before {
            Connector::new(project, &before.fleet).update_known_hosts()?;
        }
        if self.configure.takes_up_all() {
            for loaded in change.before.iter().chain([planned]) {
                cache.take_up(&loaded.select(self.configure.target).unwrap_or_default());
            }
        }
        cache.save()?;
        Ok(cache)
    }
}
