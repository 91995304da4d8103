//! Sorts the hosts of a pass into waves: the new ones, then the others, and last those that watch them.

use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use super::first_run::{batches_of_new, take_failed_canaries};
use super::situation::Situation;
use crate::pass::Pass;
use crate::progress::Action;
use crate::queue::{Lane, LanePhase, Queue, by_budgets};
use crate::rollout::Scope;
use crate::timeline::Stage;
use crate::watch::in_waves;

type Waves = Vec<Vec<Lane>>;

/// A machine that the apply has just made has nothing to show yet.
pub fn hosts_to_check(now: &Situation) -> Vec<HostName> {
    let due = now.progress.pass().due.iter();
    let mut hosts = now.seen.hosts_to_check(due.filter(|host| !has_arrived(now, host)));
    hosts.retain(|host| !has_arrived(now, host));
    hosts
}

pub fn enqueue(now: &Situation) -> Action {
    let (policy, pass) = (&now.rollout.policy, now.progress.pass());
    let hosts = &pass.due;
    let mut waves = if pass.pass == Pass::Arrivals && !pass.follows_exports {
        of_arrivals(now, hosts.clone())
    } else if policy.is_rolling {
        rolling(now, hosts.clone())
    } else {
        in_order_of_names(now, hosts.clone())
    };
    waves.retain(|lanes| !lanes.is_empty());
    for lane in waves.first_mut().into_iter().flatten() {
        lane.phase = LanePhase::Checked;
    }
    let mut queue = Queue::new(waves, hosts.len(), policy, now.seen);
    queue.failed_ahead.clone_from(&now.progress.failed);
    // A playbook may have plays for this computer, even with no host of the fleet left to do.
    if hosts.is_empty() && pass.pass == Pass::Selected(Scope::All) && !pass.follows_exports {
        queue.waves.push_back(vec![Lane::out_of_service(Vec::new())]);
    }
    Action::Enqueue(queue)
}

/// One that the hosts in turn would have to wait for, and that the run does not give its steps.
pub fn watcher_left_behind<'a>(now: &Situation<'a>) -> Option<&'a HostName> {
    let due = &now.progress.pass().due;
    let is_left = |host: &&HostName| !now.rollout.work.has_steps() || due.binary_search(host).is_err();
    watchers_to_go_first(now)
        .into_iter()
        .find(is_left)
        .filter(|_| !now.rollout.policy.ignores_budgets)
}

/// Those that must hear of new machines before a peer of those is taken out of service. Until they have, the hosts
/// that stay may be getting no requests.
fn watchers_to_go_first<'a>(now: &Situation<'a>) -> QuickSet<&'a HostName> {
    let (seen, pass) = (now.seen, now.progress.pass());
    let mut watchers = QuickSet::default();
    let is_for_watchers = pass.pass == Pass::Watchers;
    let is_for_all = matches!(pass.pass, Pass::Selected(_));
    if !(is_for_watchers || is_for_all) || pass.follows_exports || !now.rollout.policy.is_rolling {
        return watchers;
    }
    let arrivals = now.progress.stage.arrivals.iter();
    let arrivals = Vec::from_iter(arrivals.filter(|host| is_for_watchers || has_arrived(now, host)));
    let is_due = |host: &HostName| pass.due.binary_search(host).is_ok();

    let is_taken_out = |host: &&HostName| {
        seen.blocking_budgets_of(host).next().is_some() && !is_new(now, host) && !seen.availability_of(host).is_out()
    };
    let taken_out = Vec::from_iter(pass.due.iter().filter(is_taken_out));

    for watch in seen
        .watches
        .iter()
        .filter(|it| taken_out.iter().any(|&host| it.watched.contains(host)))
    {
        // One without a receipt has nothing to compare.
        let has_arrivals = arrivals.iter().any(|&host| watch.watched.contains(host));
        watchers.extend(
            watch
                .followers()
                .filter(|&host| seen.hosts[host].is_behind || (has_arrivals && is_due(host))),
        );
    }

    // With no `watch`, any host outside the new machines' budgets may be their balancer.
    let renewed = QuickSet::from_iter(arrivals.iter().flat_map(|host| seen.blocking_budgets_of(host)));
    let is_peer = |host: &HostName| seen.blocking_budgets_of(host).any(|id| renewed.contains(&id));
    if taken_out.iter().any(|host| is_peer(host)) {
        watchers.extend(
            pass.due
                .iter()
                .filter(|host| seen.steps_of(host).read_peers && !is_peer(host)),
        );
    }
    watchers
}

/// Hosts that have never worked may need each other to become healthy, as the members of a quorum do.
fn is_new(now: &Situation, name: &HostName) -> bool {
    let host = &now.seen.hosts[name];
    let was_never_configured = host.status.as_ref().is_some_and(|it| !it.was_ever_configured());
    let has_never_served =
        was_never_configured && host.unhealthy.is_some() && host.unreachable.is_none() && !host.has_had_turn;
    has_arrived(now, name) || (now.rollout.work.has_steps() && has_never_served)
}

fn has_arrived(now: &Situation, host: &HostName) -> bool {
    now.progress.stage.arrivals.contains(host) && !now.seen.hosts[host].has_had_turn
}

/// New hosts go as one, in the order of the steps. A balancer that is replaced has clients, and waits for its backends.
fn of_arrivals(now: &Situation, hosts: Vec<HostName>) -> Waves {
    if now.progress.stage.stage == Some(Stage::First) {
        return vec![at_once(hosts)];
    }
    let lanes = |wave| Vec::from_iter(side_by_side(now, wave).into_iter().map(Lane::out_of_service));
    in_waves(hosts, &now.seen.watches).into_iter().map(lanes).collect()
}

fn rolling(now: &Situation, hosts: Vec<HostName>) -> Waves {
    let seen = now.seen;
    let (mut new, mut others): (Vec<_>, Vec<_>) = hosts.into_iter().partition(|host| is_new(now, host));
    new.extend(take_failed_canaries(now, &new, &mut others));
    // One that does not answer has failed, and holds the others up only as far as their budgets say.
    others.retain(|host| !now.progress.failed.contains(host));
    let behind = watchers_to_go_first(now);
    let (behind, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|host| behind.contains(host));
    let (broken, others): (Vec<_>, Vec<_>) = others
        .into_iter()
        .partition(|host| seen.availability_of(host).is_missed());
    let mut waves = in_waves(others, &seen.watches);
    if behind.is_empty() {
        waves[0].splice(0..0, broken);
    } else {
        // A host that only may be out must not go before the others get requests, unless it shares a watcher's budget.
        let is_with_watcher = |host: &HostName| {
            behind
                .iter()
                .any(|it| seen.budgets_of(it).iter().any(|id| seen.budgets_of(host).contains(id)))
        };
        let (first, later): (Vec<_>, Vec<_>) = broken
            .into_iter()
            .partition(|host| seen.availability_of(host).is_out() || is_with_watcher(host));
        waves[0].splice(0..0, later);
        waves.splice(0..0, [first, behind]);
    }
    for wave in &mut waves {
        wave.sort_by_cached_key(|host| seen.availability_of(host));
    }

    let lanes = |wave| {
        Vec::from_iter(
            side_by_side(now, wave)
                .into_iter()
                .map(|hosts| Lane::in_turn(hosts, seen)),
        )
    };
    let first = batches_of_new(now, new).into_iter().map(at_once);
    first.chain(waves.into_iter().map(lanes)).collect()
}

/// Where nothing says how to roll, hosts go together or in batches by name. Only a `watch` changes that.
fn in_order_of_names(now: &Situation, hosts: Vec<HostName>) -> Waves {
    let (policy, watches) = (&now.rollout.policy, &now.seen.watches);
    let waves = if policy.batch_size(0, hosts.len()) < hosts.len() {
        let (new, others): (Vec<_>, Vec<_>) = hosts.into_iter().partition(|host| has_arrived(now, host));
        in_waves([new, others].concat(), watches)
    } else {
        let restarted = now.rollout.hosts_of(now.progress.stage.plan.restarted.iter().copied());
        let is_new = |host: &HostName| has_arrived(now, host) && restarted.binary_search(host).is_err();
        let set_off = Vec::from_iter(watches.iter().filter(|it| it.watched.iter().any(is_new)));
        let must_follow = |host: &HostName| !is_new(host) && set_off.iter().any(|it| it.watchers.contains(host));
        let (later, first) = hosts.into_iter().partition(must_follow);
        vec![first, later]
    };
    let waves = waves.into_iter().filter(|wave: &Vec<_>| !wave.is_empty());
    waves.map(|wave| vec![Lane::in_turn(wave, now.seen)]).collect()
}

fn at_once(hosts: Vec<HostName>) -> Vec<Lane> {
    if hosts.is_empty() {
        Vec::new()
    } else {
        vec![Lane::out_of_service(hosts)]
    }
}

/// `--batch` counts all hosts together, and hosts that collect exports need one order.
fn side_by_side(now: &Situation, hosts: Vec<HostName>) -> Vec<Vec<HostName>> {
    if hosts.is_empty() {
        Vec::new()
    } else if now.rollout.policy.batch.is_empty() && !now.rollout.has_collectors {
        by_budgets(hosts, now.seen)
    } else {
        vec![hosts]
    }
}
