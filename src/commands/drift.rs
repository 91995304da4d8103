//! Finds what has changed on hosts since they were configured, by the tools' own dry runs.

use std::collections::BTreeMap;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_model::HostName;
use tfleet_model::outcome::{HostResult, Results};
use tfleet_process as process;
use tfleet_rollout::{Drift, HostState, HostStatus};
use tfleet_tools::tool::StepContext;
use tfleet_tools::tool::events::Event;

use crate::steps::pipeline::Pipeline;
use crate::steps::step::Assignment;
use crate::world::OnHosts;

/// The dry run of a host that is not up to date would show the new code too, so it is left out.
pub fn add(on: OnHosts, steps: &[Assignment], statuses: &mut BTreeMap<HostName, HostStatus>) -> Result<()> {
    let mut hosts = on.fleet.loaded.fleet.sorted();
    hosts.retain(|host| {
        statuses
            .get(&host.name)
            .is_some_and(|it| it.state == HostState::Current)
    });
    let report = |event: Event| {
        if on.context.shows_diffs || !matches!(event, Event::Output { .. }) {
            (on.context.report)(event);
        }
    };
    let pipeline = Pipeline {
        context: &StepContext {
            report: &report,
            ..*on.context
        },
        hosts: &hosts,
        is_selection: true,
        others: &on.receipts.others(&[]),
        is_dry_run: true,
    };
    let mut results = Results::default();
    for step in steps.iter().filter(|it| it.step.action.has_dry_run()) {
        pipeline.run(step, &mut results)?;
    }
    process::stop_if_interrupted()?;
    for host in hosts {
        let status = statuses.get_mut(&host.name).expect("it was chosen by its status");
        status.drift = Some(Vec::new());
        results.of(&host.name).inspect(|result| note(result, status));
    }
    Ok(())
}

/// A dry run may well fail because of what somebody has removed, so that is drift too.
fn note(result: &HostResult, status: &mut HostStatus) {
    for outcome in &result.steps {
        let names = Vec::from_iter(outcome.pending.iter().map(String::as_str));
        if outcome.has_failed() {
            status
                .reasons
                .push(format!("the dry run of `{}` failed: {}", outcome.step, outcome.detail));
        } else if !names.is_empty() {
            status
                .reasons
                .push(format!("`{}` would change {}", outcome.step, first_few(&names)));
        } else {
            continue;
        }
        status.state = HostState::Drifted;
        let drift = |name: &String| Drift {
            step: outcome.step.clone(),
            name: name.clone(),
        };
        status
            .drift
            .get_or_insert_default()
            .extend(outcome.pending.iter().map(drift));
    }
}
