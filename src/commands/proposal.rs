//! A plan that has passed the checks, and that the user has yet to confirm.

use std::collections::BTreeSet;

use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_inventory::select::Target;
use tfleet_model::HostName;
use tfleet_rollout::Scope;
use tfleet_tools::tool::diff::FleetDiff;

use super::configure::Configure;
use crate::diff::{Edits, Fleets, Tools};
use crate::steps::choice::ChosenSteps;
use crate::steps::preflight;
use crate::steps::step::Steps;
use crate::terraform::change::Change;

pub struct Proposal<'a> {
    pub change: &'a Change<'a>,
    pub fleets: Fleets,
    pub diff: FleetDiff,
}

impl<'a> Proposal<'a> {
    pub fn check(change: &'a Change, configure: &Configure, steps: &Steps, chosen: &ChosenSteps) -> Result<Self> {
        let target = configure.hosts.target;
        let _stage = Stage::start("checking the plan");
        let fleets = change.present()?;
        preflight::check(
            change.options.project,
            change,
            &fleets.after,
            target,
            steps,
            &chosen.steps,
        )?;
        // `--changed` leaves alone the hosts that an edit has outdated.
        let edits = change
            .before
            .as_ref()
            .filter(|_| configure.scope != Scope::Changed)
            .map(|loaded| Edits { loaded, target });
        let diff = change.diff(steps, &fleets, Tools::IfTheyWork, edits)?;
        Ok(Self { change, fleets, diff })
    }

    /// The hosts that a target matches, before the apply or after it.
    pub fn selected(&self, target: Option<Target>) -> Vec<HostName> {
        let mut selected = BTreeSet::new();
        for loaded in self
            .change
            .before
            .as_deref()
            .into_iter()
            .chain([&self.fleets.after.loaded])
        {
            selected.extend(
                loaded
                    .select(target)
                    .unwrap_or_default()
                    .iter()
                    .map(|host| host.name.clone()),
            );
        }
        Vec::from_iter(selected)
    }
}
