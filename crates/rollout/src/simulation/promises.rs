//! What must hold whenever the engine acts, and when it ends. These look at the fake world alone, and never at what the
//! engine believes.

use std::collections::BTreeSet;

use tfleet_model::HostName;

use super::project::{BALANCERS, Terraform, zone_of};
use super::run::Run;
use super::terraform::{Operation, Plan, Verb};
use super::world::Receipt;
use crate::budget::{Budget, Limit};
use crate::job::Job;
use crate::rollout::{Scope, Work};

/// How many hosts are worked on at once.
pub const PARALLELISM: usize = 2;

impl Run<'_> {
    pub fn check_job(&self, job: &Job) {
        match job {
            // It is not going to start.
            _ if self.lease.was_taken_over => {}
            Job::Drain { hosts, .. } | Job::BeforeDestroy(hosts) => {
                self.check_budgets(hosts);
                self.check_balancers(hosts);
            }
            Job::Run(batch) if !matches!(self.work, Work::DryRun(_)) => {
                self.check_budgets(&batch.hosts);
                self.check_batch(&batch.hosts);
                self.check_turns(&batch.hosts);
            }
            _ => {}
        }
    }

    /// Nothing is applied that the confirmed plan did not hold, and no machine is stopped or destroyed undrained.
    pub fn check_apply(&self, operations: &[Operation]) {
        let mut disrupted = Vec::new();
        for &(verb, instance) in operations {
            let confirmed = self.confirmed.as_ref().and_then(|plan| plan.instances.get(&instance));
            let verbs = confirmed.map_or(&[][..], |planned| planned.verbs());
            // What is made anew gets further values as later batches come.
            let is_confirmed = verbs.contains(&verb) || (verb == Verb::Update && verbs.contains(&Verb::Create));
            self.require(is_confirmed, || {
                format!(
                    "{verb:?} of {} was applied, and not confirmed",
                    self.world.code.address(instance)
                )
            });

            let Some(machine) = self
                .world
                .disrupted_by((verb, instance))
                .map(|id| &self.world.machines[&id])
            else {
                continue;
            };
            let steps = self.steps_of(&machine.host);
            let needs_drain = steps.has_drain || (steps.has_before_destroy && verb == Verb::Delete);
            self.require(
                !machine.is_in_pool || !needs_drain || self.dead.contains(&machine.host),
                || format!("{} got a {verb:?} undrained", machine.host),
            );
            disrupted.extend(self.fleet.contains_key(&machine.host).then(|| machine.host.clone()));
        }
        self.check_budgets(&disrupted);
    }

    /// A host in service is taken out only if every budget that holds it can spare it.
    fn check_budgets(&self, taken: &[HostName]) {
        if !self.has_budgets() || self.scenario.command.terraform == Terraform::Destroy {
            return;
        }
        for budget in self.scenario.settings.budgets(self.fleet.keys()) {
            let Some(most) = self.most_out(&budget) else { continue };
            let is_lost = |host: &&HostName| taken.contains(host) && self.serves(host);
            let Some(lost) = budget.hosts.iter().find(is_lost) else {
                continue;
            };
            let out = Vec::from_iter(
                budget
                    .hosts
                    .iter()
                    .filter(|it| taken.contains(it) || self.is_known_to_be_out(it)),
            );
            self.require(out.len() <= most, || {
                format!("{lost} was taken, so {out:?} are out, and the budget is {most}")
            });
            let is_one_zone = budget.by.is_none() || out.iter().all(|it| zone_of(it) == zone_of(lost));
            self.require(is_one_zone, || {
                format!("{lost} was taken, so {out:?} of two zones are out")
            });
        }
    }

    /// A new machine stands in for another only once the balancers that watch it know of it.
    fn check_balancers(&self, taken: &[HostName]) {
        let reads_fleet = self.scenario.settings.has_watch && self.world.exports.is_none();
        let is_own_turn = !self.applies_in_stages && self.has_budgets() && self.work.has_steps();
        // One that a run has left half done uses up the budget that its balancer may need.
        let is_finished = |host: &HostName| {
            let receipt = &self.world.machines[&self.fleet[host]].receipt;
            !receipt.is_withdrawn && receipt.mark.is_none()
        };
        let is_lost = |&host: &&HostName| {
            !host.starts_with(BALANCERS) && self.steps_of(host).has_drain && self.serves(host) && is_finished(host)
        };
        let Some(lost) = taken
            .iter()
            .find(is_lost)
            .filter(|_| reads_fleet && is_own_turn && !self.has_faults())
        else {
            return;
        };
        for (host, id) in self
            .fleet
            .iter()
            .filter(|(host, _)| host.starts_with(BALANCERS) && self.serves(host))
        {
            let known = self.world.machines[id]
                .receipt
                .configured
                .as_ref()
                .map(|(_, peers)| peers);
            let is_behind = known.is_some_and(|it| *it != self.world.peers(host, &self.fleet));
            self.require(!is_behind, || {
                format!("{lost} was taken while {host} had other machines than the fleet")
            });
        }
    }

    /// Worked out apart from the engine's own sums.
    fn most_out(&self, budget: &Budget) -> Option<usize> {
        let members = budget.hosts.len();
        match budget.limit {
            Limit::Given { .. } => {
                let given = self
                    .scenario
                    .settings
                    .budgets
                    .iter()
                    .find(|it| it.target == budget.name)?;
                let spare = members.saturating_sub(given.min_available.unwrap_or(0));
                Some(spare.min(given.max_unavailable.unwrap_or(members)))
            }
            Limit::SameChecks => self
                .scenario
                .command
                .batch
                .iter()
                .copied()
                .chain([members / 4, 1])
                .max(),
            Limit::NoChecks => None,
        }
    }

    /// `--rolling` has no more hosts of a block out of service than a batch holds, however often it is killed.
    pub fn check_hosts_out_of_service(&self) {
        // Where there are budgets, a host that is down goes beside those that are out.
        if !self.scenario.command.is_rolling || self.has_budgets() {
            return;
        }
        let (out, most) = (Vec::from_iter(&self.world.out_of_service), self.largest_batch());
        for peers in out.chunk_by(|one, other| one.split('-').next() == other.split('-').next()) {
            self.require(peers.len() <= most, || {
                format!("{peers:?} are out of service at once, and a batch is {most}")
            });
        }
    }

    fn check_batch(&self, hosts: &[HostName]) {
        let command = &self.scenario.command;
        self.require(hosts.iter().all(|it| command.selects(it)), || {
            format!("{hosts:?} are not all selected")
        });
        let is_all_at_once = self.largest_batch() == usize::MAX && !self.has_budgets();
        self.require(
            is_all_at_once || self.failed.len() <= command.max_failures.unwrap_or(0),
            || format!("{hosts:?} were taken after {:?} failed", self.failed),
        );
        let serving = Vec::from_iter(hosts.iter().filter(|it| self.serves(it) && !self.has_new_machine(it)));
        if !self.applies_in_stages {
            self.require(serving.len() <= self.largest_batch(), || {
                format!("{hosts:?} were taken in one batch")
            });
        }
        for host in serving.into_iter().filter(|_| self.has_budgets()) {
            let may_go_undrained = !self.steps_of(host).has_drain || self.faults.drain_fails_on.as_ref() == Some(host);
            self.require(may_go_undrained, || format!("{host} was worked on undrained"));
        }
    }

    /// A host gets the new release in its turn and not before, and a watcher after what it watches.
    fn check_turns(&self, hosts: &[HostName]) {
        let (settings, doomed) = (&self.scenario.settings, self.doomed_hosts());
        for host in hosts {
            let is_watcher = settings.has_watch && host.starts_with(BALANCERS);
            self.require(is_watcher || !doomed.contains(host), || {
                format!("{host} got the new release before its turn")
            });

            let is_bare = |(other, id): &(&HostName, &u32)| {
                let machine = self.world.machines.get(id);
                !other.starts_with(BALANCERS)
                    && self.has_new_machine(other)
                    && machine.is_some_and(|it| !it.is_installed)
            };
            if is_watcher && self.has_watched_machines_first(host) && self.failed.is_empty() && !self.has_faults() {
                let bare = self.fleet.iter().find(is_bare);
                self.require(bare.is_none(), || {
                    format!("{host} was told of {bare:?} before that was configured")
                });
            }
        }
    }

    /// A balancer that is new itself has no clients yet.
    fn has_watched_machines_first(&self, host: &HostName) -> bool {
        self.world
            .machines
            .get(&self.fleet[host])
            .is_some_and(|it| it.is_installed)
    }

    /// A host that was drained and then not touched is back in service, unless the way back has failed too.
    pub fn check_stopped(&self) {
        let is_left_out =
            |host: &&HostName| self.is_healthy(host) && !self.world.machines[&self.fleet[*host]].is_in_pool;
        let left_out = Vec::from_iter(self.only_drained.iter().filter(is_left_out));
        let may_have_failed =
            self.faults.error_at.is_some() || self.faults.interrupt_at.is_some() && self.operations > 0;
        self.require(left_out.is_empty() || may_have_failed || self.lease.is_lost, || {
            format!("{left_out:?} were drained, and left so")
        });
    }

    /// Exit 0 means that all the work is done, and that each host which it was for is in service.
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
            self.require(world.not_cleaned_up.is_empty(), || {
                "it exited 0, and an after-destroy step has not run".to_owned()
            });
        }
        let fleet = world.fleet();
        if matches!(self.work, Work::Steps(_) | Work::Nothing) {
            self.require(world.enrolled == fleet, || {
                "it exited 0, and the server has other hosts".to_owned()
            });
        }
        for (host, id) in fleet.iter().filter(|(host, _)| command.selects(host)) {
            let machine = &world.machines[id];
            let receipt = &machine.receipt;
            let is_finished = receipt.configured.is_some() && !receipt.is_withdrawn && receipt.mark.is_none();
            let is_current = *receipt
                == Receipt {
                    configured: Some((world.release, world.peers(host, &fleet))),
                    ..Receipt::default()
                };
            let turns = self.turns.get(host).copied().unwrap_or(0);
            let is_done = match self.work {
                Work::Nothing | Work::DryRun(_) | Work::SomeSteps(_) => continue,
                Work::Command => turns == 1,
                Work::CommandInTurn => turns == 1 && receipt.mark.is_none(),
                // It stands in for the command that was killed.
                Work::Steps(Scope::Changed) if self.work != command.work => {
                    is_finished
                        && receipt
                            .configured
                            .as_ref()
                            .is_some_and(|(release, _)| *release == world.release)
                }
                Work::Steps(Scope::Changed) => is_finished && self.has_followed(host, receipt),
                Work::Steps(Scope::All) => turns >= 1 && is_current,
                Work::Steps(Scope::Outdated) => is_current,
            };
            self.require(is_done, || {
                format!("it exited 0, and {host} has {receipt:?} after {turns} turns")
            });
            if turns > 0 && self.work != Work::Command {
                self.require(machine.is_in_pool || !machine.is_installed, || {
                    format!("it exited 0, and {host} is out of service")
                });
                self.require(self.soaked.contains(host) == self.scenario.settings.soaks, || {
                    format!("{host} did not soak")
                });
            }
        }
    }

    /// `up --changed` takes the hosts that its plan outdates from afar.
    fn has_followed(&self, host: &HostName, receipt: &Receipt) -> bool {
        let peers = receipt.configured.as_ref().map(|(_, peers)| peers);
        self.confirmed.is_none()
            || !self.answers(self.fleet[host])
            || peers == Some(&self.world.peers(host, &self.fleet))
    }

    fn largest_batch(&self) -> usize {
        let command = &self.scenario.command;
        match command.batch.iter().max() {
            Some(&size) => size,
            None if command.is_rolling => 1,
            None if command.max_failures.is_some() && !self.has_budgets() => PARALLELISM,
            None => usize::MAX,
        }
    }

    /// Those whose machines the confirmed plan has yet to destroy.
    fn doomed_hosts(&self) -> BTreeSet<HostName> {
        let mut hosts = BTreeSet::new();
        for (&instance, planned) in self.confirmed.iter().flat_map(|plan| &plan.instances) {
            let old = planned.before.as_ref().and_then(|it| it.id);
            if planned.verbs().contains(&Verb::Delete) && old.is_some_and(|id| self.world.machines.contains_key(&id)) {
                hosts.insert(self.world.host_of(instance));
            }
        }
        hosts
    }
}
