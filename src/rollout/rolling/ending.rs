//! How a rolling update ends: its summary, and the way on from a stop.

use tfleet_base::error::{ErrorKind, Result};
use tfleet_inventory::terraform::arguments;
use tfleet_tools::tool::events::{Effect, Outcome, Status};

use super::schedule::Schedule;
use super::stages::{Progress, Stages};
use crate::rollout::batches;
use crate::rollout::rerun::{Apply, Remaining, Rerun};
use crate::rollout::up::{Proposal, Up};

/// Gives one summary for the whole rollout, however it ended.
pub fn conclude(up: &Up, proposal: &Proposal, mut stages: Stages, outcome: Result<()>) -> Result<()> {
    let schedule = stages.parts.schedule;
    let Err(stop) = outcome else {
        let mut results = std::mem::take(&mut stages.hosts.results);
        let updated = up.configure.update_servers(stages.hosts.loaded(), &mut results);
        return results.conclude(up.options.report).and(updated);
    };
    let mut results = stages.hosts.results;
    let pending = match stages.progress {
        Progress::Nothing => schedule.hosts_after(0),
        Progress::Through(stage) => schedule.hosts_after(stage),
        Progress::All => Default::default(),
    };
    for host in pending {
        if !results.has_failed(host) {
            results.replace(Outcome {
                host: host.to_owned(),
                step: batches::STEP.to_owned(),
                status: Status::Skipped,
                detail: "it keeps its machine, since the rollout stopped".to_owned(),
                collection: None,
                effect: Effect::Nothing,
            });
        }
    }
    let error = match results.conclude(up.options.report) {
        Err(summary) if stop.kind == ErrorKind::HostFailed => match stop.hint {
            Some(hint) => summary.hint(hint),
            None => summary,
        },
        _ => stop,
    };
    Err(error.further_hint(&format!(
        "the rollout has stopped; {}",
        way_on(up, proposal, schedule, stages.progress)
    )))
}

fn way_on(up: &Up, proposal: &Proposal, schedule: &Schedule, progress: Progress) -> String {
    if up.options.plan_file.is_some() {
        return "`tfleet plan --out FILE` and then `tfleet up --rolling --plan FILE` finish the work".to_owned();
    }
    // A `-replace` that is done would be done again.
    let is_done = |address: &str| match progress {
        Progress::Nothing => false,
        Progress::Through(stage) => schedule.due(0..=stage).iter().any(|it| it.name() == address),
        Progress::All => true,
    };
    let arguments = arguments::without(up.options.terraform_arguments, |it| {
        it.name == "replace" && it.value.is_some_and(is_done)
    });
    let apply = Apply {
        arguments: &arguments,
        plan: schedule.plan,
        redactor: proposal.fleets.after.loaded.redactor(),
    };
    let rerun = Rerun {
        own_arguments: &[&["--rolling".to_owned()], &up.configure.own_arguments[..]].concat(),
        needs_all_hosts: true,
        ..up.configure
            .rerun(&proposal.change.workplace.state.workspace, Some(apply))
    };
    rerun.hint(Remaining::Plan)
}
