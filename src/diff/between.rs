//! Whether the fleet can be read, and has its hosts, between any two batches of a rollout.

use std::collections::{BTreeSet, HashSet};

use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, error};
use tfleet_config::Project;
use tfleet_inventory::load::{Loaded, StateKey, planned};
use tfleet_model::fleet::{Field, Host};
use tfleet_model::plan::Plan;
use tfleet_rollout::{AT_ONCE, Rollout, Schedule, Timeline};

const HINT: &str = "give the hosts `for_each` and `moved` blocks, so that each keeps its resources, or make the change in \
    two applies,";

/// The fleets before and after the plan are sound, and one between them need not be: with `count`, a name moves from
/// one declaration to another.
pub fn check_fleets_between(
    project: &Project,
    state: &StateKey,
    plan: &Plan,
    ends: [&Loaded; 2],
    rollout: &Rollout,
    schedule: &Schedule,
) -> Result<()> {
    let Some(timeline) = Timeline::new(rollout, schedule) else {
        return Ok(());
    };
    let last = schedule.batches.len();
    // Where each host keeps its declarations, one batch is like another, and each costs a read of the whole fleet.
    let has_moved_names = ends[0].fleet.hosts.values().any(|old| {
        ends[1]
            .fleet
            .hosts
            .get(&old.name)
            .is_some_and(|new| declarations(old) != declarations(new))
    });
    for batch in (0..=last).filter(|&batch| has_moved_names || batch < 2 || batch + 1 >= last) {
        let applied: HashSet<&str> = timeline.through(batch).into_iter().collect();
        if applied.is_empty() || (batch == last && timeline.last().is_empty()) {
            continue;
        }
        let between = planned::fleet_between(project, state, plan, &applied).and_then(|it| check(&it, ends));
        between.map_err(|cause: Error| match batch {
            0 => error!("before the first batch, the fleet would be broken: {}", cause.message; "{HINT} {AT_ONCE}"),
            _ => error!("after batch {batch}, the fleet would be broken: {}", cause.message; "{HINT} {AT_ONCE}"),
        })?;
    }
    Ok(())
}

fn check(between: &Loaded, [before, after]: [&Loaded; 2]) -> Result<()> {
    for old in before.fleet.hosts.values().filter(|it| !it.is_listed) {
        let Some(new) = after.fleet.hosts.get(&old.name) else {
            continue;
        };
        let Some(host) = between.fleet.hosts.get(&old.name) else {
            if new.has_unknown_name || old.origin == new.origin {
                continue;
            }
            bail!(
                "it would lack the host `{}`, whose name moves from {} to {}",
                old.name,
                old.origin.place(),
                new.origin.place()
            );
        };
        // Addresses that only the apply decides are no conflict yet.
        let addresses = || {
            host.connection
                .entries()
                .iter()
                .filter(|it| it.key == Field::Address.name())
        };
        let is_one_value = addresses().all(|it| Some(&it.value) == addresses().next().map(|first| &first.value));
        let own = declarations(host);
        if own.len() > declarations(old).len().max(declarations(new).len()) && !is_one_value {
            bail!(
                "the host `{}` would be declared by both {}",
                host.name,
                Vec::from_iter(own).join(" and ")
            );
        }
    }
    Ok(())
}

/// Those that give it an address, or else the one that names it.
fn declarations(host: &Host) -> BTreeSet<&str> {
    let addresses = host
        .connection
        .entries()
        .iter()
        .filter(|it| it.key == Field::Address.name());
    addresses
        .map(|it| it.origin.place())
        .chain([host.origin.place()])
        .collect()
}
