//! What a command does to its hosts, and how the fleet changes meanwhile.

use std::sync::Arc;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_config::{Project, Settings, settings};
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_inventory::select::Target;
use tfleet_model::fleet::{self, Host};
use tfleet_model::outcome::Outcome;
use tfleet_tools::tool::StepContext;
use tfleet_tools::toolset;

use super::new_machines::AppliedPlan;
use crate::steps::choice::ChosenSteps;

pub type OnBatch<'a> = &'a (dyn Fn(&StepContext, &[&Host]) -> Result<Vec<Outcome>> + Sync);

/// What the selected hosts are given.
#[derive(Clone, Copy)]
pub enum Task<'a> {
    Nothing,
    /// They are only asked for their receipts and their health, each within this time.
    Status(Duration),
    Command(OnBatch<'a>),
    InTurn(CommandInTurn<'a>),
    DryRun(&'a ChosenSteps),
    Steps(&'a ChosenSteps),
}

/// What each host gets between its drain and its health checks.
#[derive(Clone, Copy)]
pub struct CommandInTurn<'a> {
    pub on_batch: OnBatch<'a>,
    /// Whether a host then needs a moment to become healthy.
    pub restarts: bool,
}

/// Whether and how the fleet changes during the command.
pub enum Reload<'a> {
    Never,
    AfterApply(&'a AppliedPlan<'a>),
    AfterDestroy,
}

impl Task<'_> {
    /// Any other neither undoes another run's work, nor is undone by it.
    pub(super) fn takes_turns(self) -> bool {
        matches!(self, Self::Nothing | Self::InTurn(_) | Self::Steps(_))
    }

    /// The project's own, if the hosts are held to any.
    pub(super) fn budgets(self, settings: &Settings) -> Option<&[settings::Budget]> {
        let rolls = matches!(self, Self::InTurn(_)) || (self.takes_turns() && settings.says_how_to_roll());
        rolls.then_some(&settings.budgets)
    }
}

impl Reload<'_> {
    /// `first` is the fleet as the command found it.
    pub(super) fn load(
        &self,
        project: &Project,
        target: Option<Target>,
        first: Option<&Arc<Loaded>>,
    ) -> Result<Option<Arc<Loaded>>> {
        match self {
            Self::Never => Ok(first.cloned()),
            Self::AfterApply(applied) => Ok(Some(Arc::new(applied.load_fleet(project, target)?))),
            // No error in the fleet may stand in the way of its end.
            Self::AfterDestroy if first.is_none() => Ok(None),
            Self::AfterDestroy => {
                let mut after = toolset::load_fleet(
                    project,
                    Needs {
                        may_be_new: true,
                        ..Needs::SSH
                    },
                )?;
                if toolset::has_server(project, &after) {
                    toolset::prepare_to_connect(project, &mut after, None)?;
                }
                Ok(Some(Arc::new(after)))
            }
        }
    }

    pub(super) fn has_kept_machine_of(&self, host: &Host, first: Option<&Arc<Loaded>>) -> bool {
        let Self::AfterApply(applied) = self else { return true };
        match first.and_then(|it| it.fleet.hosts.get(&host.name)) {
            Some(old) => {
                !fleet::is_replaced(&old.machine().fingerprints(), &host.machine().fingerprints())
                    || applied.had_machine_of(host)
            }
            None => applied.had_machine_of(host),
        }
    }

    /// The fingerprints of those that end with a host's machine, as far as they are known.
    pub(super) fn objects_that_end(&self, host: &Host) -> Vec<String> {
        match self {
            Self::AfterApply(applied) => applied.ending.get(&host.name).cloned().unwrap_or_default(),
            _ => Vec::new(),
        }
    }
}
