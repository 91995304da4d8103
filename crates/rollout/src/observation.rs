//! What is known of the hosts just now. Decisions are made from this, and never from what was true at the start.

use std::time::Duration;

use tfleet_base::maps::{QuickMap, QuickSet};
use tfleet_model::HostName;

use crate::budget::{Allowance, Availability, Budget, Member, Pace};
use crate::status::{HostState, HostStatus};
use crate::watch::Watch;

#[derive(Clone, Default)]
pub struct Observation {
    /// The fleet as it was last read.
    pub hosts: QuickMap<HostName, HostObservation>,
    /// Those that the command is for, sorted.
    pub selected: Vec<HostName>,
    pub budgets: Vec<Budget>,
    pub watches: Vec<Watch>,
    /// Since the rollout began.
    pub now: Duration,
    pub is_interrupted: bool,
}

#[derive(Clone, Default)]
pub struct HostObservation {
    pub steps: HostSteps,
    /// Indexes into the observation's budgets.
    pub budgets: Vec<usize>,
    /// Why it did not answer when it was last asked.
    pub unreachable: Option<String>,
    /// How it failed its last health check.
    pub unhealthy: Option<String>,
    /// `None` until it has been asked.
    pub status: Option<HostStatus>,
    pub is_on_new_machine: bool,
    /// When the last pass began, it had not followed the hosts that its `watch` names.
    pub is_behind: bool,
    /// It has passed its turn in this run, on this machine.
    pub has_had_turn: bool,
}

/// One read of the fleet.
#[derive(Default)]
pub struct FleetView {
    pub hosts: Vec<FleetHost>,
    pub budgets: Vec<Budget>,
    pub watches: Vec<Watch>,
}

pub struct FleetHost {
    pub name: HostName,
    pub is_selected: bool,
    pub steps: HostSteps,
    /// Its machine was there before the command, so it may be serving even if it is new to the fleet.
    pub is_on_old_machine: bool,
}

/// What the steps of a host do, as far as that decides its turn.
#[derive(Clone, Copy, Default)]
pub struct HostSteps {
    pub has_drain: bool,
    /// Its drain runs on the host itself, and not only on this computer.
    pub drains_on_host: bool,
    pub has_before_destroy: bool,
    pub has_health_check: bool,

    /// They are shown other hosts or their exports, with or without a `watch`.
    pub read_peers: bool,
}

/// What a host's health checks and its receipt say.
pub struct HostCheck {
    pub host: HostName,
    pub unreachable: Option<String>,
    pub unhealthy: Option<String>,
    pub status: HostStatus,
}

impl HostSteps {
    pub(crate) fn has_any_before_apply(self) -> bool {
        self.has_drain || self.has_before_destroy
    }
}

impl Observation {
    pub fn of(fleet: FleetView) -> Self {
        let mut seen = Self::default();
        seen.update_fleet(fleet);
        seen
    }

    /// Keeps what is known of the hosts that stay, and returns those that have come with a new machine.
    pub(crate) fn update_fleet(&mut self, fleet: FleetView) -> QuickSet<HostName> {
        let mut arrivals = QuickSet::default();
        let mut is_still_there = vec![false; self.hosts.len()];
        self.hosts.reserve(fleet.hosts.len().saturating_sub(self.hosts.len()));
        self.selected.clear();
        for (position, host) in fleet.hosts.into_iter().enumerate() {
            // One read mostly has the order of the one before.
            let is_in_place = self
                .hosts
                .get_index(position)
                .is_some_and(|(name, _)| *name == host.name);
            let index = if is_in_place {
                position
            } else {
                self.hosts.entry(host.name.clone()).index()
            };
            if index == self.hosts.len() {
                self.hosts.insert(host.name.clone(), HostObservation::default());
                is_still_there.push(true);
            }
            is_still_there[index] = true;
            let known = &mut self.hosts[index];
            if !host.is_on_old_machine && !known.is_on_new_machine {
                *known = HostObservation {
                    is_on_new_machine: true,
                    ..HostObservation::default()
                };
                arrivals.insert(host.name.clone());
            }
            known.steps = host.steps;
            known.budgets.clear();
            self.selected.extend(host.is_selected.then_some(host.name));
        }
        let mut is_still_there = is_still_there.into_iter();
        self.hosts.retain(|_, _| is_still_there.next() == Some(true));
        self.selected.sort_unstable();

        for (id, budget) in fleet.budgets.iter().enumerate() {
            for host in &budget.hosts {
                if let Some(known) = self.hosts.get_mut(host) {
                    known.budgets.push(id);
                }
            }
        }
        (self.budgets, self.watches) = (fleet.budgets, fleet.watches);
        arrivals
    }

    pub fn note(&mut self, checks: Vec<HostCheck>) {
        for check in checks {
            let known = self.hosts.entry(check.host).or_default();
            (known.unreachable, known.unhealthy) = (check.unreachable, check.unhealthy);
            known.status = Some(check.status);
        }
    }

    pub fn is_unreachable(&self, host: &HostName) -> bool {
        self.hosts.get(host).is_some_and(|it| it.unreachable.is_some())
    }

    /// The hosts whose health decides whether these can be spared, sorted. They are among them.
    pub fn hosts_to_check<'a>(&self, hosts: impl IntoIterator<Item = &'a HostName>) -> Vec<HostName> {
        if self.budgets.is_empty() {
            return Vec::new();
        }
        let ids: QuickSet<usize> = hosts
            .into_iter()
            .flat_map(|host| self.blocking_budgets_of(host))
            .collect();
        let budgets = ids.into_iter().map(|id| &self.budgets[id]);
        let mut members = Vec::from_iter(
            budgets
                .flat_map(|it| &it.hosts)
                .filter(|it| self.hosts.contains_key(*it))
                .cloned(),
        );
        members.sort_unstable();
        members.dedup();
        members
    }

    pub fn budgets_of(&self, host: &HostName) -> &[usize] {
        self.hosts.get(host).map_or(&[], |it| &it.budgets)
    }

    /// Those of its budgets in which another host's health can hold it up.
    pub fn blocking_budgets_of<'a>(&'a self, host: &HostName) -> impl Iterator<Item = usize> + use<'a> {
        self.budgets_of(host)
            .iter()
            .copied()
            .filter(|&id| self.budgets[id].can_block())
    }

    pub(crate) fn state_of(&self, host: &HostName) -> Option<HostState> {
        Some(self.hosts.get(host)?.status.as_ref()?.state)
    }

    pub(crate) fn steps_of(&self, host: &HostName) -> HostSteps {
        self.hosts.get(host).map(|it| it.steps).unwrap_or_default()
    }

    pub(crate) fn availability_of(&self, host: &HostName) -> Availability {
        self.hosts
            .get(host)
            .map_or(Availability::InService, HostObservation::availability)
    }

    pub(crate) fn allowance<'a>(&'a self, pace: Pace) -> Allowance<'a, impl Fn(&HostName) -> Option<Member<'a>>> {
        Allowance::new(
            &self.budgets,
            |host: &HostName| Some(self.hosts.get(host)?.as_member()),
            pace,
        )
    }

    /// The batches in which these hosts would go if all were in service, and one had had its turn.
    pub(crate) fn split_as_if_serving(&self, hosts: &[HostName]) -> Vec<Vec<HostName>> {
        let pace = Pace {
            batch: None,
            ignores_budgets: false,
        };
        let member = |host: &HostName| {
            Some(Member {
                budgets: &self.hosts.get(host)?.budgets,
                availability: Availability::InService,
                has_had_turn: true,
            })
        };
        let (mut batches, mut waiting) = (Vec::new(), Vec::from_iter(hosts));
        while !waiting.is_empty() {
            let mut allowance = Allowance::new(&self.budgets, member, pace);
            let (mut batch, mut later) = (Vec::new(), Vec::new());
            for host in waiting {
                if allowance.take(std::slice::from_ref(host)).is_ok() || batch.is_empty() {
                    batch.push(host.clone());
                } else {
                    later.push(host);
                }
            }
            batches.push(batch);
            waiting = later;
        }
        batches
    }
}

impl HostObservation {
    pub(crate) fn availability(&self) -> Availability {
        if self.unhealthy.is_some() || (self.unreachable.is_some() && !self.steps.has_health_check) {
            return Availability::Down;
        }
        match &self.status {
            Some(status) if !self.has_had_turn => status.availability,
            _ => Availability::InService,
        }
    }

    fn as_member(&self) -> Member<'_> {
        Member {
            budgets: &self.budgets,
            availability: self.availability(),
            has_had_turn: self.has_had_turn,
        }
    }
}
