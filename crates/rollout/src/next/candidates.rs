//! Which hosts each pass looks at, and what makes one of them need the steps.

use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use super::situation::Situation;
use crate::budget::Availability;
use crate::observation::HostObservation;
use crate::pass::{Candidate, Need, Pass, PassProgress};
use crate::rollout::{Apply, Scope};
use crate::status::Basis;
use crate::watch::Watch;

/// Sorted.
pub fn of(now: &Situation, pass: Pass) -> Vec<Candidate> {
    let mut candidates = match pass {
        Pass::Arrivals => arrivals(now),
        Pass::Repairs => repairs(now),
        Pass::Watchers => watchers(now),
        Pass::Selected(scope) => selected(now, scope),
    };
    let without_machines = now.progress.schedule.hosts_without_machines(now.rollout);
    candidates.retain(|(host, _)| !without_machines.contains(host));
    candidates
}

/// A host may have had its turn before another published what it needs. It gets one more.
pub fn collectors(now: &Situation) -> Vec<Candidate> {
    let PassProgress {
        pass,
        candidates,
        hosts,
        queue,
        ..
    } = now.progress.pass();
    let mut collectors = Vec::new();
    for (host, need) in candidates {
        let has_had_steps = hosts.binary_search(host).is_ok();
        let basis = match need.basis() {
            Some(Basis::Watched) if *pass == Pass::Watchers => continue,
            Some(Basis::Peers) if !has_had_steps => Basis::Peers,
            Some(Basis::Inputs) if matches!(pass, Pass::Selected(_)) => Basis::Inputs,
            _ if has_had_steps => Basis::Inputs,
            _ => continue,
        };
        collectors.push((host.clone(), basis));
    }
    let were_compiled_together = queue.batches_begun == 1 && hosts.len() == collectors.len();
    let need = |basis| match basis {
        Basis::Inputs => Need::IfChanged(Basis::Exports { were_compiled_together }),
        _ => Need::IfChanged(basis),
    };
    collectors
        .into_iter()
        .map(|(host, basis)| (host, need(basis)))
        .collect()
}

fn arrivals(now: &Situation) -> Vec<Candidate> {
    let arrivals = now.progress.stage.arrivals.iter();
    let selected = arrivals.filter(|host| now.seen.selected.binary_search(host).is_ok());
    let mut candidates = Vec::from_iter(selected.map(|host| (host.clone(), Need::Always)));
    candidates.sort_by(|one, other| one.0.cmp(&other.0));
    candidates
}

/// What an earlier run left unfinished, what is broken and due anyway, and what a waiting host watches.
fn repairs(now: &Situation) -> Vec<Candidate> {
    let waiting = now.waiting_hosts();
    let awaited = watches_where(now, |it| it.watchers.iter().any(|host| waiting.contains(host)));
    each_selected(now, |name, host| {
        if host.has_had_turn || waiting.contains(name) {
            return None;
        }
        let is_watched = awaited.iter().any(|it| it.watched.contains(name));
        if (is_watched || host.unhealthy.is_some()) && host.unreachable.is_none() {
            return Some(need_by_scope(now, now.rollout.work.scope()?, name));
        }
        // One that did not answer may have been given a machine since.
        let is_finished = host.unreachable.is_none() && host.status.as_ref().is_some_and(|it| it.state.is_configured());
        (!is_finished).then_some(Need::UnlessFinished(Basis::Receipt))
    })
}

fn watchers(now: &Situation) -> Vec<Candidate> {
    let (waiting, peers) = (now.waiting_hosts(), peers_of_batch(now));
    let arrivals = &now.progress.stage.arrivals;
    let set_off = watches_where(now, |it| arrivals.iter().any(|host| it.watched.contains(host)));
    each_selected(now, |name, host| {
        if !host.steps.read_peers {
            None
        } else if !waiting.contains(name) && !peers.contains(name) {
            Some(Need::UnlessCurrent(Basis::Peers))
        } else if set_off.iter().any(|it| it.watchers.contains(name)) && host.availability() != Availability::Down {
            // One without a receipt may be serving too, and has nothing to compare.
            Some(Need::UnlessFinished(Basis::Watched))
        } else {
            is_watcher(now, name).then_some(Need::IfChanged(Basis::Watched))
        }
    })
}

/// The hosts of the rollout's machines that are of one block and one budget with a host of this batch. A playbook can
/// look up any host, but they would not follow each other so closely without a `watch`, and catch up at the end.
fn peers_of_batch<'a>(now: &Situation<'a>) -> QuickSet<&'a HostName> {
    let units = &now.rollout.units;
    let mut pools = QuickSet::default();
    for unit in now.progress.stage.units.iter().map(|&id| &units[id]) {
        pools.extend(unit.hosts.iter().map(|host| (&unit.block, now.seen.budgets_of(host))));
    }
    let mut peers = QuickSet::default();
    for unit in units {
        let is_peer = |host: &&HostName| {
            now.seen.steps_of(host).read_peers && pools.contains(&(&unit.block, now.seen.budgets_of(host)))
        };
        peers.extend(unit.hosts.iter().filter(is_peer));
    }
    peers
}

fn selected(now: &Situation, scope: Scope) -> Vec<Candidate> {
    each_selected(now, |name, host| {
        Some(if host.has_had_turn {
            Need::IfChanged(Basis::Inputs)
        } else {
            need_by_scope(now, scope, name)
        })
    })
}

fn need_by_scope(now: &Situation, scope: Scope, host: &HostName) -> Need {
    match scope {
        Scope::All => Need::Always,
        Scope::Outdated => Need::UnlessCurrent(Basis::Inputs),
        // The plan has shown the hosts that it outdates from afar, and `up` does what it shows.
        Scope::Changed if !matches!(now.rollout.apply, Apply::Nothing) => Need::UnlessFinished(Basis::Peers),
        Scope::Changed if is_watcher(now, host) => Need::UnlessFinished(Basis::Watched),
        Scope::Changed => Need::UnlessFinished(Basis::Receipt),
    }
}

fn each_selected(now: &Situation, need_of: impl Fn(&HostName, &HostObservation) -> Option<Need>) -> Vec<Candidate> {
    let candidate = |name: &HostName| Some((name.clone(), need_of(name, &now.seen.hosts[name])?));
    now.seen.selected.iter().filter_map(candidate).collect()
}

fn watches_where<'a>(now: &Situation<'a>, is_wanted: impl Fn(&Watch) -> bool) -> Vec<&'a Watch> {
    now.seen.watches.iter().filter(|it| is_wanted(it)).collect()
}

fn is_watcher(now: &Situation, host: &HostName) -> bool {
    now.seen.watches.iter().any(|it| it.watchers.contains(host))
}
