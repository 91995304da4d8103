//! Which machines go in which batch.

use std::collections::BTreeSet;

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
        Self::default().continued(rollout, seen)
    }

    /// These batches, and the ones that follow if the hosts stay as they are.
    pub(crate) fn continued(mut self, rollout: &Rollout, seen: &Observation) -> Self {
        let (order, awaited) = (self.waiting_in_order(rollout, seen), rollout.awaited_units());
        let mut rest = order.as_slice();
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(self.next_size(rollout, rest, &awaited));
            self.batches.push(batch.to_vec());
            rest = later;
        }
        self
    }

    /// Empty once every unit has had its batch.
    pub(crate) fn next_batch(&self, rollout: &Rollout, seen: &Observation) -> Vec<UnitId> {
        let mut batch = self.waiting_in_order(rollout, seen);
        batch.truncate(self.next_size(rollout, &batch, &rollout.awaited_units()));
        batch
    }

    /// The hosts whose new machines wait for a batch that has not begun. One may be in the fleet already, if its old
    /// machine is gone.
    pub(crate) fn hosts_without_machines<'a>(&self, rollout: &'a Rollout) -> BTreeSet<&'a HostName> {
        let begun: BTreeSet<&UnitId> = self.batches.iter().flatten().collect();
        let mut hosts = BTreeSet::new();
        for unit in &rollout.units {
            if unit.awaited().iter().any(|id| !begun.contains(id)) {
                hosts.extend(&unit.hosts);
            }
        }
        hosts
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

    /// A batch ends with the tier that a new machine waits for. That machine may be one that a killed run destroyed, and
    /// none of its peers may go while it is missing.
    fn next_size(&self, rollout: &Rollout, waiting: &[UnitId], awaited: &BTreeSet<UnitId>) -> usize {
        let most = rollout
            .policy
            .batch_size(self.batches.len(), rollout.leaving_units().len());
        let batch = &waiting[..most.min(waiting.len())];
        match batch.iter().find(|id| awaited.contains(id)) {
            Some(&first) => batch.partition_point(|&id| rollout.units[id].tier <= rollout.units[first].tier),
            None => batch.len(),
        }
    }

    fn waiting_in_order(&self, rollout: &Rollout, seen: &Observation) -> Vec<UnitId> {
        let mut waiting = self.units_after(rollout, self.batches.len());
        waiting.sort_by_cached_key(|&id| (rollout.units[id].tier, Urgency::of(&rollout.units[id], seen)));
        waiting
    }
}

/// In the order in which the machines of one tier go, so that a second try takes no other out beside the first.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Urgency {
    OutOfService,
    NeverConfigured,
    PartlyDrained,
    InService,
    NoHost,
}

impl Urgency {
    fn of(unit: &Unit, seen: &Observation) -> Self {
        let of_host = |host| match seen.state_of(host) {
            _ if seen.is_unreachable(host) => Self::OutOfService,
            _ if seen.status_of(host).is_some_and(|it| it.has_failed_drain) => Self::PartlyDrained,
            Some(HostState::Unfinished) => Self::OutOfService,
            Some(HostState::New) => Self::NeverConfigured,
            _ => Self::InService,
        };
        // A new host whose machine Terraform failed to make is in no fleet yet.
        let without_host = if unit.is_tainted {
            Self::OutOfService
        } else {
            Self::NoHost
        };
        unit.hosts.iter().map(of_host).min().unwrap_or(without_host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::{HostObservation, HostStatus};
    use crate::planner::{PlanningInput, plan};
    use crate::rollout::{Disruption, Work};

    /// Each word is a host and its tier. After that, `!` is one that does not answer, `-` one that is drained, `?` one
    /// whose drain failed, `+` one that was never configured, and `<` one that a new machine waits for.
    fn batches(hosts: &str, sizes: &str) -> String {
        let mut seen = Observation::default();
        let mut rollout = plan(PlanningInput::of(Work::Rolling, &seen)).unwrap();
        rollout.policy.batch = sizes.split(',').map(|size| size.parse().unwrap()).collect();
        let unit = |hosts, disruption, tier| Unit {
            hosts,
            objects: Vec::new(),
            declarations: Vec::new(),
            disruption,
            tier,
            is_tainted: false,
        };
        let mut after = Vec::new();
        for word in hosts.split(' ') {
            let (name, tier, mark) = (HostName::from(&word[..1]), word[1..2].parse().unwrap(), &word[2..]);
            let state = match mark {
                "-" | "?" => HostState::Unfinished,
                "+" => HostState::New,
                _ => HostState::Current,
            };
            let host = HostObservation {
                has_drain: true,
                unreachable: (mark == "!").then(String::new),
                status: Some(HostStatus {
                    has_failed_drain: mark == "?",
                    ..HostStatus::new(state, "")
                }),
            };
            seen.hosts.insert(name.clone(), host);
            after.extend((mark == "<").then_some(rollout.units.len()));
            rollout.units.push(unit(vec![name], Disruption::Replace, tier));
        }
        rollout.units.push(unit(Vec::new(), Disruption::Create { after }, 0));

        let expected = Schedule::expected(&rollout, &seen);
        let mut followed = Schedule::default();
        for batch in &expected.batches {
            assert_eq!(followed.next_batch(&rollout, &seen), *batch);
            followed.batches.push(batch.clone());
        }
        Vec::from_iter(expected.batches.iter().map(|it| rollout.names_of(it).concat())).join(" ")
    }

    #[test]
    fn machines_go_by_tier_and_those_out_of_service_first_within_it() {
        for (hosts, sizes, expected) in [
            ("a0 b0 c0", "1", "a b c"),
            ("a0 b0 c0 d0 e0", "1,50%", "a bc de"),
            ("a0 b0- c0", "1", "b a c"),
            ("a0 b0+ c0!", "1", "c b a"),
            ("a0- b0- c0-", "2", "ab c"),
            ("a0 b0? c0- d0-", "1", "c d b a"),
            ("a0 b1 c1-", "1", "a c b"),
            ("a0 b1 c1", "2", "ab c"),
            ("a0< b1 c1", "2", "a bc"),
            ("a0< b0 c1", "100%", "ab c"),
        ] {
            assert_eq!(batches(hosts, sizes), expected, "{hosts} in batches of {sizes}");
        }
    }
}
