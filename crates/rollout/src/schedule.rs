//! Which machines go in which batch.

use serde::{Deserialize, Serialize};
use tfleet_model::HostName;

use crate::observation::{HostState, Observation};
use crate::rollout::{Rollout, Unit};
use crate::staging::UnitId;

/// The batches of a rollout: those that have begun, or all that are expected.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Schedule {
    pub batches: Vec<Vec<UnitId>>,
}

impl Schedule {
    /// The one that the rollout follows if the hosts stay as they are.
    pub fn expected(rollout: &Rollout, seen: &Observation) -> Self {
        let mut schedule = Self::default();
        let order = schedule.waiting_in_order(rollout, seen);
        let mut rest = order.as_slice();
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(schedule.next_size(rollout).min(rest.len()));
            schedule.batches.push(batch.to_vec());
            rest = later;
        }
        schedule
    }

    /// Empty once every unit has had its batch.
    pub(crate) fn next_batch(&self, rollout: &Rollout, seen: &Observation) -> Vec<UnitId> {
        let mut batch = self.waiting_in_order(rollout, seen);
        batch.truncate(self.next_size(rollout));
        batch
    }

    /// The units that are in none of the batches up to this one, which count from 1.
    pub fn units_after(&self, rollout: &Rollout, batch: usize) -> Vec<UnitId> {
        let mut is_later = vec![true; rollout.leaving_units().len()];
        for &unit in self.batches.iter().take(batch).flatten() {
            is_later[unit] = false;
        }
        (0..is_later.len()).filter(|&unit| is_later[unit]).collect()
    }

    /// The hosts of those units.
    pub fn hosts_after<'a>(&self, rollout: &'a Rollout, batch: usize) -> impl Iterator<Item = &'a HostName> + use<'a> {
        let units = self.units_after(rollout, batch).into_iter();
        units.flat_map(|unit| &rollout.units[unit].hosts)
    }

    fn next_size(&self, rollout: &Rollout) -> usize {
        rollout
            .policy
            .batch_size(self.batches.len(), rollout.leaving_units().len())
    }

    fn waiting_in_order(&self, rollout: &Rollout, seen: &Observation) -> Vec<UnitId> {
        let mut waiting = self.units_after(rollout, self.batches.len());
        waiting.sort_by_cached_key(|&id| (rollout.units[id].tier, Service::of(&rollout.units[id], seen)));
        waiting
    }
}

/// In the order in which the machines of one tier go, so that a second try takes no other out beside the first.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Service {
    OutOfService,
    NeverConfigured,
    InService,
    NoHost,
}

impl Service {
    fn of(unit: &Unit, seen: &Observation) -> Self {
        let of_host = |host| match seen.state_of(host) {
            _ if seen.is_unreachable(host) => Self::OutOfService,
            Some(HostState::Unfinished) => Self::OutOfService,
            Some(HostState::New) => Self::NeverConfigured,
            _ => Self::InService,
        };
        unit.hosts.iter().map(of_host).min().unwrap_or(Self::NoHost)
    }
}
