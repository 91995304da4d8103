//! Which machines go in which batch.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tfleet_base::maps::QuickSet;
use tfleet_model::HostName;

use crate::budget::{Allowance, Availability, Member, Refusal, Shortage};
use crate::observation::Observation;
use crate::queue::take_from;
use crate::rollout::{Disruption, Rollout, Unit};
use crate::staging::UnitId;

/// The batches of a rollout: those that have begun, or all that are expected.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Schedule {
    pub batches: Vec<Vec<UnitId>>,
    /// What stops an expected schedule unless it changes. The batches from there on are as if it had.
    pub shortage: Option<Shortage>,
}

/// Takes the units that are waiting, a batch at a time.
struct Batcher<'a, M> {
    rollout: &'a Rollout,
    seen: &'a Observation,
    allowance: Allowance<'a, M>,
    waiting: VecDeque<UnitId>,
    awaited: BTreeSet<UnitId>,
}

impl Schedule {
    /// The one that the rollout follows if the hosts stay as they are.
    pub fn expected(rollout: &Rollout, seen: &Observation) -> Self {
        Self::default().continued(rollout, seen)
    }

    /// These batches, and the ones that follow once they have passed.
    pub(crate) fn continued(mut self, rollout: &Rollout, seen: &Observation) -> Self {
        let mut batcher = batcher(self.units_after(rollout, self.batches.len()), rollout, seen);
        while !batcher.waiting.is_empty() {
            let batch = batcher.next(self.batches.len()).unwrap_or_else(|refusal| {
                self.shortage.get_or_insert_with(|| batcher.allowance.explain(refusal));
                Vec::from_iter(batcher.waiting.pop_front())
            });
            let gone = batch
                .iter()
                .map(|&id| &rollout.units[id])
                .filter(|it| it.disruption == Disruption::Destroy);
            batcher.allowance.assume_passed(gone.flat_map(|unit| &unit.hosts));
            self.batches.push(batch);
        }
        self
    }

    /// What should follow the batches before this one, which count from 1. Empty once every unit has had its batch.
    /// The error is the unit that is next, and cannot be spared.
    pub(crate) fn batch_at(&self, number: usize, rollout: &Rollout, seen: &Observation) -> Result<Vec<UnitId>, UnitId> {
        let mut batcher = batcher(self.units_after(rollout, number - 1), rollout, seen);
        batcher.next(number - 1).map_err(|_| batcher.waiting[0])
    }

    /// The hosts whose new machines wait for a batch that has not begun. One may be in the fleet already, if its old
    /// machine is gone.
    pub(crate) fn hosts_without_machines<'a>(&self, rollout: &'a Rollout) -> QuickSet<&'a HostName> {
        let new_machines = &rollout.units[rollout.disrupted_units().len()..];
        if new_machines.is_empty() {
            return QuickSet::default();
        }
        let begun: QuickSet<&UnitId> = self.batches.iter().flatten().collect();
        let is_held = |unit: &&Unit| unit.awaited().iter().any(|id| !begun.contains(id));
        new_machines
            .iter()
            .filter(is_held)
            .flat_map(|unit| &unit.hosts)
            .collect()
    }

    /// The units that are in none of the batches up to this one.
    pub fn units_after(&self, rollout: &Rollout, batch: usize) -> Vec<UnitId> {
        let mut is_later = vec![true; rollout.disrupted_units().len()];
        for &unit in self.batches.iter().take(batch).flatten() {
            is_later[unit] = false;
        }
        (0..is_later.len()).filter(|&unit| is_later[unit]).collect()
    }

    /// The hosts of those units, less those that have had their turn and may only need to restart once more.
    pub fn hosts_after<'a>(&self, rollout: &'a Rollout, batch: usize) -> impl Iterator<Item = &'a HostName> + use<'a> {
        let units = self
            .units_after(rollout, batch)
            .into_iter()
            .map(|id| &rollout.units[id]);
        units
            .filter(|it| it.disruption != Disruption::RestartAgain)
            .flat_map(|unit| &unit.hosts)
    }
}

/// Whether the budgets allow these units to be the batch of this number.
pub(crate) fn can_spare(
    units: &[UnitId],
    number: usize,
    rollout: &Rollout,
    seen: &Observation,
) -> Result<(), Shortage> {
    if seen.budgets.is_empty() {
        return Ok(());
    }
    let mut allowance = seen.allowance(rollout.policy.pace(number.saturating_sub(1)));
    let mut units = Vec::from_iter(units.iter().map(|&id| &rollout.units[id]));
    units.sort_by_cached_key(|unit| urgency(unit, seen));
    for unit in units {
        allowance
            .take(&unit.hosts)
            .map_err(|refusal| allowance.explain(refusal))?;
    }
    Ok(())
}

fn batcher<'a>(
    mut waiting: Vec<UnitId>,
    rollout: &'a Rollout,
    seen: &'a Observation,
) -> Batcher<'a, impl Fn(&HostName) -> Option<Member<'a>>> {
    waiting.sort_by_cached_key(|&id| (rollout.units[id].tier, urgency(&rollout.units[id], seen)));
    Batcher {
        rollout,
        seen,
        allowance: seen.allowance(rollout.policy.pace(0)),
        waiting: waiting.into(),
        awaited: rollout.awaited_units(),
    }
}

impl<'a, M: Fn(&HostName) -> Option<Member<'a>>> Batcher<'a, M> {
    /// The batch after `earlier` others.
    fn next(&mut self, earlier: usize) -> Result<Vec<UnitId>, Refusal<'a>> {
        let (policy, units) = (&self.rollout.policy, &self.rollout.units);
        let size = policy.batch_size(earlier, self.rollout.disrupted_units().len());
        self.allowance.pace = policy.pace(earlier);
        let (mut batch, mut refusal) = (Vec::new(), None);
        let (mut last_tier, mut has_hostless) = (None, false);
        for &id in &self.waiting {
            let unit = &units[id];
            if batch.len() == size || last_tier.is_some_and(|last| unit.tier > last) {
                break;
            }
            // No budget holds a machine that is no host.
            let must_wait = policy.batch.is_empty() && unit.hosts.is_empty() && has_hostless;
            let taken = self.allowance.take(&unit.hosts);
            if taken.is_ok() && !must_wait {
                has_hostless |= unit.hosts.is_empty();
                batch.push(id);
            }
            refusal = refusal.or(taken.err());
            // A new machine may stand for one that a killed run destroyed, and none of its peers may go before it is there.
            if taken.is_err() || policy.batch.is_empty() || self.awaited.contains(&id) {
                last_tier.get_or_insert(unit.tier);
            }
        }
        if let Some(refusal) = refusal.filter(|_| batch.is_empty()) {
            batch.push(self.broken_and_departing().ok_or(refusal)?);
        }
        let mut taken = batch.iter().peekable();
        take_from(&mut self.waiting, batch.len(), |id| taken.next_if_eq(&id).is_some());
        Ok(batch)
    }

    /// It would go last, and until then its budget would have no room for anyone.
    fn broken_and_departing(&mut self) -> Option<UnitId> {
        self.waiting.iter().copied().find(|&id| {
            let unit = &self.rollout.units[id];
            let is_missed = unit.hosts.iter().any(|it| self.seen.availability_of(it).is_missed());
            unit.disruption == Disruption::Destroy && is_missed && self.allowance.take(&unit.hosts).is_ok()
        })
    }
}

/// The machines of one tier go in this order, so that a second try takes no other out beside the first.
fn urgency(unit: &Unit, seen: &Observation) -> (bool, Availability) {
    match unit.hosts.iter().map(|host| seen.availability_of(host)).min() {
        Some(availability) => (false, availability),
        // A new host whose machine Terraform failed to make is in no fleet yet.
        None => (!unit.is_tainted, Availability::Down),
    }
}

#[cfg(test)]
mod tests;
