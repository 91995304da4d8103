//! The first run on hosts that tfleet did not make, which may be blank or may have been serving for years.

use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use super::situation::Situation;
use crate::queue::by_budgets;
use crate::status::HostState;

/// A host that fails its check and has no receipt looks like a blank machine. But so does one from before tfleet, if the
/// check is wrong or needs the new release, and then no peer passes it either. A quorum needs its members together.
pub fn that_may_be_serving<'a>(now: &Situation, new: &'a [HostName]) -> QuickSet<&'a HostName> {
    let (seen, policy) = (now.seen, &now.rollout.policy);
    let total = now.progress.pass().due.len();
    if !policy.batch.is_empty() && policy.batch_size(0, total) >= total {
        return QuickSet::default();
    }
    let passed_before = |host: &HostName| {
        let is_healthy = seen.hosts.get(host).is_some_and(|it| {
            it.status.is_some() && it.unhealthy.is_none() && !it.has_had_turn && !it.is_on_new_machine
        });
        is_healthy && !is_failed_canary(now, host)
    };
    let is_untouched = |host: &&HostName| {
        seen.state_of(host) == Some(HostState::New)
            && !seen.hosts[*host].is_on_new_machine
            && seen.steps_of(host).has_drain
    };
    let mut hosts = QuickSet::from_iter(new.iter().filter(is_untouched));
    for id in QuickSet::from_iter(hosts.iter().flat_map(|host| seen.budgets_of(host).iter().copied())) {
        let budget = &seen.budgets[id];
        if budget.is_quorum() || budget.hosts.iter().any(passed_before) {
            hosts.retain(|host| !seen.budgets_of(host).contains(&id));
        }
    }
    hosts
}

fn is_failed_canary(now: &Situation, host: &HostName) -> bool {
    let status = now.seen.hosts.get(host).and_then(|it| it.status.as_ref());
    let is_unfinished = status.is_some_and(|it| it.state == HostState::Unfinished && !it.was_ever_configured());
    is_unfinished && now.seen.availability_of(host).is_out()
}

/// One that is still drained goes first again even if it is healthy by now, so that no peer is out beside it.
pub fn take_failed_canaries(now: &Situation, new: &[HostName], others: &mut Vec<HostName>) -> Vec<HostName> {
    let may_serve = that_may_be_serving(now, new);
    let budgets = QuickSet::from_iter(may_serve.iter().flat_map(|host| now.seen.budgets_of(host)));
    let is_their_canary = |host: &mut HostName| {
        is_failed_canary(now, host) && now.seen.budgets_of(host).iter().any(|id| budgets.contains(id))
    };
    others.extract_if(.., is_their_canary).collect()
}

/// One batch, but for those that may be serving. Of each budget's, a canary goes with it, and the others follow.
pub fn batches_of_new(now: &Situation, hosts: Vec<HostName>) -> Vec<Vec<HostName>> {
    let seen = now.seen;
    let may_serve = that_may_be_serving(now, &hosts);
    let (unsure, certain): (Vec<_>, Vec<_>) = hosts.iter().cloned().partition(|host| may_serve.contains(host));
    let is_retried = |host: &&HostName| is_failed_canary(now, host);
    let with_canary = QuickSet::from_iter(certain.iter().filter(is_retried).flat_map(|host| seen.budgets_of(host)));
    let mut batches = vec![certain];
    for mut peers in by_budgets(unsure, seen) {
        if !seen.budgets_of(&peers[0]).iter().any(|id| with_canary.contains(id)) {
            batches[0].push(peers.remove(0));
        }
        for (number, batch) in seen.split_as_if_serving(&peers).into_iter().enumerate() {
            batches.resize(batches.len().max(number + 2), Vec::new());
            batches[number + 1].extend(batch);
        }
    }
    batches.iter_mut().for_each(|batch| batch.sort_unstable());
    batches
}
