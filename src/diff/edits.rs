//! The hosts that are outdated whatever the plan does, by their receipts in the team's record. It contacts no host.

use std::sync::Arc;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_rollout::HostState;
use tfleet_tools::tool::diff::{ChangeKind, Difference, FleetDiff, HostAction, HostDiff, Kind};
use tfleet_tools::tool::{Parallelism, StepContext};

use crate::receipt::{Answers, Comparison, InputReader, Receipts, RecordedReceipts};
use crate::steps::step::{StepAction, Steps};

#[derive(Clone, Copy)]
pub struct Edits<'a> {
    /// The fleet as it is.
    pub loaded: &'a Arc<Loaded>,
    pub target: Option<Target<'a>>,
}

impl Edits<'_> {
    /// Returns the hosts that have code to run and no receipt to compare that with.
    pub fn add(
        &self,
        diff: &mut FleetDiff,
        project: &Project,
        steps: &Steps,
        recorded: &RecordedReceipts,
    ) -> Result<Vec<String>> {
        let reader = &InputReader::new(project, Arc::clone(self.loaded), steps)?;
        let (context, answers) = (
            StepContext::new(project, self.loaded, Parallelism::Default(1), &|_| {}),
            Answers::new()?,
        );
        let mut hosts = self.loaded.select(self.target).unwrap_or_default();
        hosts.retain(|host| {
            diff.hosts
                .get(&host.name)
                .is_none_or(|it| it.action >= HostAction::Change)
        });
        let statuses = Receipts::new(&context, recorded, &answers).statuses(&Comparison::new(reader)?, &hosts);

        let (mut unfinished, mut unknown) = (Vec::new(), Vec::new());
        for (host, status) in hosts.into_iter().zip(statuses) {
            let has_code = reader
                .steps_of(host)
                .iter()
                .any(|step| !matches!(step.action, StepAction::Remote(_)));
            if status.has_changes {
                let entry = diff
                    .hosts
                    .entry(host.name.clone())
                    .or_insert_with(|| HostDiff::new(HostAction::Reconfigure));
                let edit = |reason: String| Difference::new(Kind::Input, None, ChangeKind::Changed).because(reason);
                entry.changes.extend(status.reasons.into_iter().map(edit));
            } else if status.state == HostState::Unfinished {
                unfinished.push(&*host.name);
            } else if has_code && !status.state.is_up_to_date() && !diff.hosts.contains_key(&host.name) {
                unknown.push(host.name.to_string());
            }
        }
        if !unfinished.is_empty() {
            diff.notes.push(format!(
                "an earlier run has left these unfinished: {}",
                first_few(&unfinished)
            ));
        }
        Ok(unknown)
    }
}
