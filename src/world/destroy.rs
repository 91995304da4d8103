//! The steps on either side of a machine's end. Those before it see the fleet as it is, and those after it as it is left.

use std::collections::{BTreeSet, HashSet};

use tfleet_base::error::Result;
use tfleet_config as config;
use tfleet_inventory::declare::identity;
use tfleet_inventory::load;
use tfleet_model::HostName;
use tfleet_model::fleet::{self, Host, Origin};
use tfleet_model::outcome::{Results, Status};
use tfleet_process as process;

use super::fleet::OnHosts;
use crate::receipt::{AttemptStatus, Departure, Verdict};
use crate::steps::step::Assignment;

pub fn before(on: OnHosts, hosts: &[&Host]) -> Result<Results> {
    let service = &on.fleet.service;
    // If the apply fails, the host is still there, and must be configured again.
    let touched = on.passing_with(&service.before_destroy, hosts, &Results::default());
    let earlier = Vec::from_iter(touched.iter().map(|host| on.receipts.receipt_of(host)));
    let mut results = Results::from_iter(on.receipts.withdraw(&touched, &AttemptStatus::Drained)?);
    for step in &service.before_destroy {
        on.run(std::slice::from_ref(step), hosts, &mut results)?;
    }
    if process::interrupted() {
        return Ok(results);
    }

    let (mut failures, mut untouched) = (Vec::new(), Vec::new());
    for (host, earlier) in touched.into_iter().zip(earlier) {
        let Some(result) = results.of(&host.name).filter(|it| it.last.has_failed()) else {
            continue;
        };
        // Where a drain has taken the host out, a step that refuses before any other has passed is only a guard.
        if earlier.drain.is_some() && result.steps.iter().all(|it| it.status != Status::Ok) {
            untouched.push((host, earlier));
        } else {
            // A later run must tell the hosts that may still serve from those that are out of service.
            failures.push((
                host,
                Verdict::Stopped(AttemptStatus::Failed {
                    step: result.last.step.clone(),
                }),
            ));
        }
    }
    results.extend(on.receipts.rewrite(untouched)?);
    if !failures.is_empty() {
        results.extend(on.receipts.record(failures)?);
    }
    Ok(results)
}

/// `objects_of` gives the fingerprints of what ends with a host's machine.
pub fn expect(on: OnHosts, hosts: &[&Host], objects_of: impl Fn(&Host) -> Vec<String>) -> Result<()> {
    let steps = &on.fleet.service.after_destroy;
    for host in on.passing_with(steps, hosts, &Results::default()) {
        let targets = steps
            .iter()
            .filter(|it| it.is_for(host))
            .filter_map(|it| it.step.target.clone());
        let departure = Departure {
            objects: objects_of(host),
            machine: host.machine().fingerprints(),
            targets: targets.collect(),
        };
        on.recorded.set_departure(&host.name, Some(departure));
    }
    on.recorded.save()
}

/// For the hosts that this run's applies have `destroyed`, and for any that an earlier run left without these steps.
pub fn after(on: OnHosts, destroyed: &BTreeSet<HostName>) -> Result<Results> {
    let mut departures = on.recorded.departures();
    let mut results = Results::default();
    if departures.is_empty() {
        return Ok(results);
    }
    if departures.keys().any(|name| !destroyed.contains(name)) {
        let present = objects_in_states(on)?;
        departures.retain(|name, departure| destroyed.contains(name) || has_gone(on, name, departure, &present));
    }

    let origin = Origin::new(&config::FILE.into(), String::new());
    let gone = Vec::from_iter(departures.keys().map(|name| Host::new(name, &origin)));
    for step in on.fleet.service.after_destroy.iter().map(|it| it.step) {
        let matched = |host: &&Host| {
            step.target
                .as_ref()
                .is_none_or(|it| departures[&host.name].targets.contains(it))
        };
        on.run(
            &[Assignment::to_all(step)],
            &Vec::from_iter(gone.iter().filter(matched)),
            &mut results,
        )?;
    }
    for host in gone.iter().filter(|host| !results.has_failed(&host.name)) {
        on.recorded.set_departure(&host.name, None);
    }
    on.recorded.save()?;
    Ok(results)
}

fn objects_in_states(on: OnHosts) -> Result<HashSet<String>> {
    let states = load::any_states(on.context.project, |whole| identity::of_each_object(whole.state))?;
    Ok(states.into_iter().flat_map(|ids| ids.into_values().flatten()).collect())
}

/// One whose machine turns out to have stayed is expected no longer.
fn has_gone(on: OnHosts, name: &HostName, departure: &Departure, present: &HashSet<String>) -> bool {
    let host = on.fleet.loaded.fleet.hosts.get(name);
    let has_gone = match &departure.objects[..] {
        [] => host.is_none_or(|it| fleet::is_replaced(&departure.machine, &it.machine().fingerprints())),
        objects => objects.iter().any(|it| !present.contains(it)),
    };
    if !has_gone && host.is_some() {
        on.recorded.set_departure(name, None);
    }
    has_gone
}
