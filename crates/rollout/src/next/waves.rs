//! Sorts the hosts of a pass into waves: the new ones, then the others, and last those that watch them.

use tfleet_model::HostName;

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
    // Hosts that have never worked may need each other to become healthy, as the members of a quorum do.
    let has_never_served = |name: &HostName| {
        let host = &seen.hosts[name];
        let is_new = host.status.as_ref().is_some_and(|it| !it.was_ever_configured());
        is_new && host.unhealthy.is_some() && host.unreachable.is_none() && !host.has_had_turn
    };
    let may_be_new = now.rollout.work.has_steps();
    let is_new = |host: &HostName| has_arrived(now, host) || (may_be_new && has_never_served(host));
    let (new, mut others): (Vec<_>, Vec<_>) = hosts.into_iter().partition(is_new);
    // One that does not answer has failed, and holds the others up only as far as their budgets say.
    others.retain(|host| !now.progress.failed.contains(host));
    let (mut broken, others): (Vec<_>, Vec<_>) = others
        .into_iter()
        .partition(|host| seen.availability_of(host).is_missed());
    let mut waves = in_waves(others, &seen.watches);
    broken.sort_by_cached_key(|host| seen.availability_of(host));
    waves[0].sort_by_cached_key(|host| seen.availability_of(host));
    waves[0].splice(0..0, broken);

    let lanes = |wave| {
        Vec::from_iter(
            side_by_side(now, wave)
                .into_iter()
                .map(|hosts| Lane::in_turn(hosts, seen)),
        )
    };
    [at_once(new)].into_iter().chain(waves.into_iter().map(lanes)).collect()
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
