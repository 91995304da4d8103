//! The order in which a pass takes its hosts: in waves, and within a wave in lanes that go side by side.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use crate::budget::Shortage;
use crate::job::Job;
use crate::observation::Observation;
use crate::policy::RolloutPolicy;
use crate::rollout::Rollout;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Queue {
    /// A wave starts once the one before it has ended. None is empty.
    pub waves: VecDeque<Vec<Lane>>,
    /// How many hosts it began with.
    pub total: usize,
    /// How many batches it takes if the hosts stay as they are.
    pub expected_batches: usize,
    pub batches_begun: usize,
    /// Those of them that the policy has given a size.
    pub batches_in_turn: usize,
    /// The hosts that never answered. Each counts as failed once its batch has come, or else at the end.
    pub failed_ahead: BTreeSet<HostName>,
}

/// Hosts that share no budget with those of another lane.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Lane {
    pub waiting: VecDeque<HostName>,
    /// They go in one batch, whatever their budgets say. Only one that may be serving after all is drained.
    pub is_out_of_service: bool,
    /// The hosts whose health decides its batches.
    pub to_check: Vec<HostName>,
    /// The latest, less the hosts that have failed.
    pub batch: Vec<HostName>,
    pub phase: LanePhase,
    pub in_flight: Option<Job>,
    /// Since when none of its hosts can be spared.
    pub blocked_since: Option<Duration>,
}

/// What a lane did last.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub enum LanePhase {
    /// What is known of its hosts' health is too old.
    #[default]
    Unchecked,
    Checked,
    Drained,
    Worked,
    FailedSoak,
}

impl Lane {
    pub(crate) fn out_of_service(hosts: Vec<HostName>) -> Self {
        Self {
            waiting: hosts.into(),
            is_out_of_service: true,
            ..Self::default()
        }
    }

    pub(crate) fn in_turn(hosts: Vec<HostName>, seen: &Observation) -> Self {
        Self {
            to_check: seen.hosts_to_check(&hosts),
            waiting: hosts.into(),
            ..Self::default()
        }
    }

    /// Sorted. It is empty only if no host is waiting.
    pub(crate) fn next_batch(
        &self,
        queue: &Queue,
        policy: &RolloutPolicy,
        seen: &Observation,
    ) -> Result<Vec<HostName>, Shortage> {
        if self.is_out_of_service {
            return Ok(self.waiting.iter().cloned().collect());
        }
        let size = policy.batch_size(queue.batches_in_turn, queue.total);
        let mut batch = Vec::new();
        if seen.budgets.is_empty() {
            batch.extend(self.waiting.iter().take(size).cloned());
        } else {
            let mut allowance = seen.allowance(policy.pace(queue.batches_in_turn));
            let mut refusal = None;
            for host in self.in_order(seen) {
                match allowance.take(std::slice::from_ref(host)) {
                    Ok(()) => batch.push(host.clone()),
                    Err(refused) => refusal = refusal.or(Some(refused)),
                }
                if batch.len() == size {
                    break;
                }
            }
            if let Some(refusal) = refusal.filter(|_| batch.is_empty()) {
                return Err(allowance.explain(refusal));
            }
        }
        batch.sort_unstable();
        Ok(batch)
    }

    /// How many batches it takes if every host can be spared, after `earlier` that the policy has given a size.
    fn batch_count(&self, earlier: usize, total: usize, policy: &RolloutPolicy, seen: &Observation) -> usize {
        if seen.budgets.is_empty() {
            return policy.batch_count(earlier, self.waiting.len(), total);
        }
        let mut allowance = seen.allowance(policy.pace(earlier));
        let mut waiting = VecDeque::from(self.in_order(seen));
        let mut batches = 0;
        while !waiting.is_empty() {
            allowance.pace = policy.pace(earlier + batches);
            let size = policy.batch_size(earlier + batches, total);
            let taken = take_from(&mut waiting, size, |&host| {
                allowance.take(std::slice::from_ref(host)).is_ok()
            });
            if taken == 0 {
                return batches + waiting.len();
            }
            allowance.assume_passed(std::iter::empty());
            batches += 1;
        }
        batches
    }

    fn in_order(&self, seen: &Observation) -> Vec<&HostName> {
        let mut hosts = Vec::from_iter(&self.waiting);
        hosts.sort_by_cached_key(|host| seen.availability_of(host));
        hosts
    }

    /// `batch` is sorted.
    pub(crate) fn take(&mut self, batch: &[HostName]) {
        take_from(&mut self.waiting, batch.len(), |host| batch.binary_search(host).is_ok());
        self.batch = batch.to_vec();
        self.blocked_since = None;
    }
}

impl Queue {
    pub(crate) fn new(waves: Vec<Vec<Lane>>, total: usize, policy: &RolloutPolicy, seen: &Observation) -> Self {
        let (mut in_turn, mut at_once) = (0, 0);
        for lane in waves.iter().flatten() {
            if lane.is_out_of_service {
                at_once += 1;
            } else {
                in_turn += lane.batch_count(in_turn, total, policy, seen);
            }
        }
        Self {
            waves: waves.into_iter().filter(|lanes| !lanes.is_empty()).collect(),
            total,
            expected_batches: in_turn + at_once,
            ..Self::default()
        }
    }

    /// Those of the wave that is under way.
    pub fn lanes(&self) -> &[Lane] {
        self.waves.front().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn waiting(&self) -> impl Iterator<Item = &HostName> {
        self.waves.iter().flatten().flat_map(|lane| &lane.waiting)
    }

    pub(crate) fn waiting_count(&self) -> usize {
        self.waves.iter().flatten().map(|lane| lane.waiting.len()).sum()
    }
}

/// Takes out the first items that are wanted, up to `most`, and returns how many. It looks no further than it has to.
pub(crate) fn take_from<T>(items: &mut VecDeque<T>, most: usize, mut is_wanted: impl FnMut(&T) -> bool) -> usize {
    let (mut taken, mut passed_over) = (0, Vec::new());
    while taken < most
        && let Some(item) = items.pop_front()
    {
        if is_wanted(&item) {
            taken += 1;
        } else {
            passed_over.push(item);
        }
    }
    for item in passed_over.into_iter().rev() {
        items.push_front(item);
    }
    taken
}

/// Parts hosts so that no budget has hosts in two parts.
pub(crate) fn by_budgets(hosts: Vec<HostName>, seen: &Observation) -> Vec<Vec<HostName>> {
    let mut part_of_budget = Vec::from_iter(0..seen.budgets.len());
    for shared in QuickSet::from_iter(hosts.iter().map(|host| seen.budgets_of(host))) {
        let joined = Vec::from_iter(shared.iter().map(|&id| part_of_budget[id]));
        for part in part_of_budget.iter_mut().filter(|part| joined.contains(part)) {
            *part = joined[0];
        }
    }
    let mut parts: BTreeMap<Option<usize>, Vec<HostName>> = BTreeMap::new();
    for host in hosts {
        let part = seen.budgets_of(&host).first().map(|&id| part_of_budget[id]);
        parts.entry(part).or_default().push(host);
    }
    parts.into_values().collect()
}

/// What would stop hosts that take their turns after the rollout's machines, if all stay as they are.
pub fn foreseen_shortage(rollout: &Rollout, due: &[HostName], seen: &Observation) -> Option<Shortage> {
    let mut allowance = seen.allowance(rollout.policy.pace(0));
    let of_machines = rollout.disrupted_units().iter().flat_map(|unit| &unit.hosts);
    let mut hosts = Vec::from_iter(of_machines.chain(due).collect::<QuickSet<_>>());
    hosts.sort_by_cached_key(|host| seen.availability_of(host));
    for host in hosts {
        if let Err(refusal) = allowance.take(std::slice::from_ref(host)) {
            return Some(allowance.explain(refusal));
        }
        allowance.assume_passed(std::iter::empty());
    }
    None
}
