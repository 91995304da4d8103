//! What must hold whenever the engine acts, and when it says that it is done. These look at the fake world alone, and
//! never at what the engine believes.

use std::collections::BTreeSet;

use tfleet_model::HostName;

use super::run::Run;
use super::scenario::Terraform;
use super::terraform::{Kind, Operation, Plan, Verb};
use super::world::Receipt;
use crate::rollout::{Scope, Work};

/// How many hosts are worked on at once.
pub const PARALLELISM: usize = 2;

impl Run<'_> {
    /// Nothing is applied that the confirmed plan did not hold, and no machine is destroyed undrained.
    pub fn check_operation(&self, (verb, instance): Operation) {
        let address = || self.world.code.address(instance);
        let confirmed = self.confirmed.as_ref().and_then(|plan| plan.instances.get(&instance));
        let verbs = confirmed.map_or(&[][..], |planned| planned.verbs());
        // What is made anew gets further values as later batches come.
        let is_confirmed = verbs.contains(&verb) || (verb == Verb::Update && verbs.contains(&Verb::Create));
        self.require(is_confirmed, || {
            format!("{verb:?} of {} was applied, and not confirmed", address())
        });

        let machine = self
            .world
            .state
            .id_of(instance)
            .and_then(|id| self.world.machines.get(&id));
        if let Some(machine) = machine.filter(|it| verb == Verb::Delete && it.may_serve) {
            let needs_drain = self.scenario.command.has_drain(&machine.host) && !self.dead.contains(&machine.host);
            self.require(!needs_drain, || format!("{} was destroyed undrained", machine.host));
        }
    }

    /// A rolling update has no more hosts of a block out of service than a batch holds, however often it is killed.
    pub fn check_hosts_out_of_service(&self) {
        if self.scenario.command.work != Work::Rolling {
            return;
        }
        let (out, most) = (Vec::from_iter(&self.world.out_of_service), self.largest_batch());
        for peers in out.chunk_by(|one, other| one.split('-').next() == other.split('-').next()) {
            self.require(peers.len() <= most, || {
                format!("{peers:?} are out of service at once, and a batch is {most}")
            });
        }
    }

    /// A host gets the work in its turn, and not before.
    pub fn check_batch(&self, hosts: &[HostName]) {
        let command = &self.scenario.command;
        self.require(hosts.iter().all(|it| command.selects(it)), || {
            format!("{hosts:?} are not all selected")
        });
        if matches!(command.work, Work::DryRun(_)) {
            return;
        }
        let tolerated = command
            .max_failures
            .filter(|_| command.work != Work::Rolling)
            .unwrap_or(0);
        self.require(self.failed.len() <= tolerated, || {
            format!("{hosts:?} were taken after {:?} failed", self.failed)
        });

        let machines = Vec::from_iter(hosts.iter().filter_map(|it| self.world.machines.get(&self.fleet[it])));
        // New hosts are not held back.
        let old_hosts = self.scenario.start.fleet();
        let serving = machines
            .iter()
            .filter(|it| it.may_serve && old_hosts.contains_key(&it.host))
            .count();
        self.require(serving <= self.largest_batch(), || {
            format!("{hosts:?} were taken in one batch")
        });

        if command.work != Work::Rolling {
            return;
        }
        let doomed = self.doomed_hosts();
        for machine in machines.iter().filter(|it| doomed.contains(&it.host)) {
            let must_follow = match &machine.receipt {
                Receipt::Configured { peers, .. } => *peers != self.world.peers(&machine.host, &self.fleet),
                Receipt::None | Receipt::Withdrawn => !self.world.peers(&machine.host, &self.fleet).is_empty(),
            };
            self.require(must_follow, || {
                format!("{} got the new release before its turn", machine.host)
            });
        }
    }

    /// Exit 0 means that all the work is done.
    pub fn check_done(&self) {
        let (command, world) = (&self.scenario.command, &self.world);
        self.require(self.failed.is_empty(), || {
            format!("it exited 0, though {:?} failed", self.failed)
        });
        if let Some(confirmed) = &self.confirmed {
            let left = Plan::new(&confirmed.code, &world.state, &BTreeSet::new()).operations();
            let left = Vec::from_iter(
                left.into_iter()
                    .map(|(verb, it)| format!("{verb:?} of {}", world.code.address(it))),
            );
            self.require(left.is_empty(), || {
                format!("it exited 0, and has not applied {}", left.join(", "))
            });
        }
        let fleet = world.fleet();
        if matches!(command.work, Work::Steps(_) | Work::Rolling) || command.terraform == Terraform::Destroy {
            self.require(world.enrolled == fleet, || {
                "it exited 0, and the server has other hosts".to_owned()
            });
        }
        for (host, id) in fleet.iter().filter(|(host, _)| command.selects(host)) {
            let receipt = &world.machines[id].receipt;
            let current = Receipt::Configured {
                release: world.release,
                peers: world.peers(host, &fleet),
            };
            let turns = self.turns.get(host).copied().unwrap_or(0);
            let is_done = match command.work {
                Work::Nothing | Work::DryRun(_) | Work::SomeSteps(_) => true,
                Work::Command => turns == 1,
                Work::Steps(Scope::Changed) => matches!(receipt, Receipt::Configured { .. }),
                Work::Steps(Scope::All) => turns >= 1 && *receipt == current,
                Work::Steps(Scope::Outdated) | Work::Rolling => *receipt == current,
            };
            self.require(is_done, || {
                format!("it exited 0, and {host} has {receipt:?} after {turns} turns")
            });
        }
    }

    fn largest_batch(&self) -> usize {
        let command = &self.scenario.command;
        match command.batch.iter().max() {
            Some(&size) => size,
            None if command.work == Work::Rolling => 1,
            None if command.max_failures.is_some() => PARALLELISM,
            None => usize::MAX,
        }
    }

    /// Those that are still on a machine that the confirmed plan destroys.
    fn doomed_hosts(&self) -> BTreeSet<HostName> {
        let mut hosts = BTreeSet::new();
        for (&instance, planned) in self.confirmed.iter().flat_map(|plan| &plan.instances) {
            let is_machine = self.world.code.blocks[instance.0].kind == Kind::Machine;
            let is_still_there = self.world.state.id_of(instance) == planned.before.as_ref().and_then(|it| it.id);
            if is_machine && is_still_there && planned.verbs().contains(&Verb::Delete) {
                hosts.insert(self.world.host_of(instance));
            }
        }
        hosts
    }
}
