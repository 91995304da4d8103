//! What a rollout will do, for the user who is to decide on it.

use std::collections::HashSet;

use tfleet_base::error::Result;
use tfleet_config::Settings;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_rollout::{Disruption, FleetView, Observation, Rollout, Timeline, foreseen_shortage};
use tfleet_tools::tool::diff::{FleetDiff, HostAction};
use tfleet_tools::tool::schedule::{DisruptionKind, HostDisruption, Schedule};

use crate::receipt::RecordedReceipts;
use crate::steps::service::ServiceSteps;
use crate::steps::step::Steps;
use crate::world::view;

/// The fleet before a plan. The hosts that are new after it come first, so they count in the budgets.
pub fn first_view(
    settings: &Settings,
    steps: &Steps,
    recorded: &RecordedReceipts,
    before: Option<&Loaded>,
    after: Option<&Loaded>,
) -> Result<FleetView> {
    let given = settings.says_how_to_roll().then_some(&settings.budgets[..]);
    let view_of = |loaded| view::of(loaded, &ServiceSteps::of(steps, loaded)?, recorded, given);
    let Some(before) = before else {
        return Ok(FleetView::default());
    };
    let mut view = view_of(before)?;
    if let Some(after) = after.filter(|_| given.is_some()) {
        for later in view_of(after)?.budgets {
            if let Some(budget) = view
                .budgets
                .iter_mut()
                .find(|it| (&it.name, it.limit) == (&later.name, later.limit))
            {
                budget
                    .hosts
                    .extend(later.hosts.into_iter().filter(|host| !before.fleet.has_host(host)));
            }
        }
    }
    Ok(view)
}

/// The hosts that the plan outdates, and whose machines it may well leave alone.
pub fn outdated_by(diff: &FleetDiff) -> Vec<HostName> {
    let outdated = diff
        .hosts
        .iter()
        .filter(|(_, host)| matches!(host.action, HostAction::Change | HostAction::Reconfigure));
    outdated
        .filter(|(_, host)| !host.steps.is_empty())
        .map(|(name, _)| name.clone())
        .collect()
}

/// `reconfigured` are the hosts that are due for their steps.
pub fn describe(
    rollout: &Rollout,
    expected: &tfleet_rollout::Schedule,
    reconfigured: &[HostName],
    seen: &Observation,
) -> Schedule {
    let owned = |names: Vec<&str>| Vec::from_iter(names.into_iter().map(str::to_owned));
    let mut schedule = Schedule::default();
    if let Some(timeline) = Timeline::new(rollout, expected) {
        schedule.first = owned(timeline.first());
        schedule.batches = expected
            .batches
            .iter()
            .map(|units| owned(rollout.names_of(units)))
            .collect();
        schedule.last = owned(timeline.last());
        schedule.brought_forward = brought_forward(rollout, expected, seen);
    }

    let budgets = Vec::from_iter(
        seen.budgets
            .iter()
            .map(|it| it.describe(rollout.policy.batch.last().copied())),
    );
    let of_machines = rollout
        .disrupted_units()
        .iter()
        .flat_map(|unit| unit.hosts.iter().map(|host| (host, kind_of(&unit.disruption))));
    let others = reconfigured.iter().filter(|host| seen.hosts.contains_key(*host));
    for (host, action) in of_machines.chain(others.map(|host| (host, DisruptionKind::Reconfigure))) {
        let budgets = seen.blocking_budgets_of(host).map(|id| budgets[id].clone()).collect();
        schedule
            .disruptions
            .entry(host.to_string())
            .or_insert(HostDisruption { action, budgets });
    }
    let shortage = expected
        .shortage
        .clone()
        .or_else(|| foreseen_shortage(rollout, reconfigured, seen));
    schedule.blocked.extend(shortage.map(|it| it.to_string()));
    schedule
}

fn kind_of(disruption: &Disruption) -> DisruptionKind {
    match disruption {
        Disruption::Restart | Disruption::RestartAgain => DisruptionKind::Restart,
        Disruption::Destroy => DisruptionKind::Destroy,
        Disruption::Replace | Disruption::Create { .. } => DisruptionKind::Replace,
    }
}

/// The hosts that watch one whose machine has its turn before their own.
fn brought_forward(rollout: &Rollout, expected: &tfleet_rollout::Schedule, seen: &Observation) -> Vec<String> {
    let mut is_set_off = vec![false; seen.watches.len()];
    let (mut hosts, mut listed) = (Vec::new(), HashSet::new());
    for batch in &expected.batches {
        let batch = rollout.hosts_of(batch.iter().copied());
        for host in batch.iter().filter(|host| listed.insert(HostName::clone(host))) {
            if seen
                .watches
                .iter()
                .zip(&is_set_off)
                .any(|(watch, &is_set_off)| is_set_off && watch.watchers.contains(host))
            {
                hosts.push(host.to_string());
            }
        }
        for (watch, is_set_off) in seen.watches.iter().zip(&mut is_set_off) {
            *is_set_off |= batch.iter().any(|host| watch.watched.contains(host));
        }
    }
    hosts
}
