//! A plan that has passed the checks, and that the user has yet to confirm.

use std::collections::BTreeSet;

use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_inventory::select::Target;
use tfleet_model::HostName;
use tfleet_rollout::{ConfirmedPlan, LeavingHost};
use tfleet_tools::tool::diff::{FleetDiff, HostAction};

use crate::diff::{Fleets, Tools};
use crate::steps::choice::ChosenSteps;
use crate::steps::preflight;
use crate::steps::step::Steps;
use crate::terraform::change::Change;
use crate::world::drain;

pub struct Proposal<'a> {
    pub change: &'a Change<'a>,
    pub fleets: Fleets,
    pub diff: FleetDiff,
}

impl<'a> Proposal<'a> {
    pub fn check(change: &'a Change, target: Option<Target>, steps: &Steps, chosen: &ChosenSteps) -> Result<Self> {
        let _stage = Stage::start("checking the plan");
        let (project, dead) = (change.options.project, change.options.dead);
        let fleets = change.present()?;
        preflight::check(project, change, &fleets.after, target, &chosen.steps)?;
        let diff = change.diff(steps, &fleets, Tools::IfTheyWork)?;
        drain::check(
            project,
            change.before.as_deref(),
            &steps.before_destroy,
            &diff.leaving(),
            dead,
        )?;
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

/// A plan as the engine needs it to apply it at once.
pub fn at_once<'a>(change: &'a Change, diff: &FleetDiff) -> ConfirmedPlan<'a> {
    let mut leaving = Vec::new();
    for (name, host) in diff.hosts.iter().filter(|(_, host)| host.loses_machine) {
        leaving.push(LeavingHost {
            name: name.clone(),
            objects: Vec::new(),
            declarations: Vec::new(),
            is_replaced: host.action == HostAction::Replace,
        });
    }
    ConfirmedPlan {
        plan: change.plan(),
        leaving,
        dead: change.options.dead.clone(),
        selected: Vec::new(),
        staging: None,
    }
}
