//! One run of a command in the fake world: what it has done so far, and the faults that meet it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tfleet_base::bail;
use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_model::HostName;

use super::faults::Faults;
use super::lease::FakeLease;
use super::project::{BALANCERS, Terraform};
use super::scenario::{NETWORK, Scenario};
use super::terraform::{Id, Plan};
use super::transcript::PlanCall;
use super::world::{FakeWorld, Fleet, Receipt};
use crate::budget::Shortage;
use crate::job::Job;
use crate::observation::{FleetHost, FleetView, HostSteps};
use crate::progress::Action;
use crate::rollout::Work;
use crate::watch::Watch;

pub struct Run<'a> {
    pub scenario: &'a Scenario,
    pub name: String,
    pub faults: &'a Faults,
    pub work: Work,
    /// For the order in which lanes end their jobs.
    pub rng: Rng,
    pub world: FakeWorld,
    pub lease: FakeLease,
    /// The fleet as the run last read it.
    pub fleet: Fleet,
    pub key: Keyed,
    pub confirmed: Option<Plan>,
    /// The plan that an apply would take.
    pub latest: Option<Plan>,
    /// The hosts that `--dead` names.
    pub dead: BTreeSet<HostName>,
    pub applies_in_stages: bool,
    /// The machines that there were when it began.
    old_machines: BTreeSet<Id>,
    /// The lanes' jobs that have started and not ended.
    pub jobs: Vec<(usize, Job)>,
    pub pauses: u64,
    /// The machines that the last apply has stopped, and whose turn is not over.
    pub restarted: BTreeSet<Id>,
    /// By the host, the last effect that any check of it must have come after.
    checks_due_after: BTreeMap<HostName, usize>,
    /// The machines that the steps have run on.
    pub cured: BTreeSet<Id>,
    /// The hosts that it has drained while they served, and has not touched since.
    pub only_drained: BTreeSet<HostName>,
    pub soaked: BTreeSet<HostName>,
    /// It stopped for a budget, and nothing that the command does could have made room.
    pub is_rightly_blocked: bool,
    pub effects: usize,
    pub operations: usize,
    /// How often each host was given the work.
    pub turns: BTreeMap<HostName, usize>,
    /// The hosts on which the work has failed.
    pub failed: BTreeSet<HostName>,
    pub actions: Vec<Action>,
    /// Why it did not exit 0.
    pub failure: Option<String>,
    pub keeps_history: bool,
    /// Each state that the world has been in, with the number of the effect that it was first seen at.
    pub history: Vec<(usize, FakeWorld)>,
    pub plan_calls: Vec<PlanCall>,
}

impl<'a> Run<'a> {
    /// An edit that was made during an earlier run has been taken back.
    pub fn new(scenario: &'a Scenario, mut world: FakeWorld, faults: &'a Faults, name: String) -> Self {
        world.code.clone_from(&scenario.start.code);
        Self {
            scenario,
            name,
            faults,
            work: scenario.command.work,
            rng: Rng::with_seed(scenario.seed),
            fleet: world.fleet(),
            old_machines: world.machines.keys().copied().collect(),
            applies_in_stages: false,
            jobs: Vec::new(),
            pauses: 0,
            restarted: BTreeSet::new(),
            checks_due_after: BTreeMap::new(),
            cured: BTreeSet::new(),
            only_drained: BTreeSet::new(),
            soaked: BTreeSet::new(),
            is_rightly_blocked: false,
            world,
            lease: FakeLease::taken(),
            key: Keyed::new("key"),
            confirmed: None,
            latest: None,
            dead: BTreeSet::new(),
            effects: 0,
            operations: 0,
            turns: BTreeMap::new(),
            failed: BTreeSet::new(),
            actions: Vec::new(),
            failure: None,
            keeps_history: false,
            history: Vec::new(),
            plan_calls: Vec::new(),
        }
    }

    pub fn keeping_history(self) -> Self {
        Self {
            keeps_history: true,
            ..self
        }
    }

    /// Does one effect, with a kill before it and a kill after it. As in the binary, none starts once the lease is lost.
    pub fn effect<T>(&mut self, effect: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.lease.confirm()?;
        self.require(!self.lease.was_taken_over, || {
            "it went on after a second clone had the lease".to_owned()
        });
        self.effects += 1;
        if self.faults.edit_at == Some(self.effects) {
            for version in self.world.code.blocks[NETWORK].versions.values_mut() {
                *version += 10;
            }
        }
        self.may_be_killed();
        if self.faults.error_at == Some(self.effects) {
            bail!("effect {} fails", self.effects);
        }
        let result = effect(self);
        self.may_be_killed();
        self.let_time_pass();
        result
    }

    /// The same for a write to the team's record.
    pub fn record(&mut self, write: impl FnOnce(&mut Self)) -> Result<()> {
        self.lease.await_store()?;
        self.effect(|run| {
            write(run);
            Ok(())
        })
    }

    /// Two kills that leave the same world are one case.
    pub fn may_be_killed(&mut self) {
        if self.keeps_history && self.history.last().is_none_or(|(_, last)| *last != self.world) {
            self.history.push((self.effects, self.world.clone()));
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.faults.interrupt_at.is_some_and(|effect| effect <= self.effects)
    }

    pub fn has_faults(&self) -> bool {
        *self.faults != Faults::default()
    }

    pub fn has_budgets(&self) -> bool {
        match self.work {
            Work::Command | Work::DryRun(_) => false,
            Work::CommandInTurn => true,
            _ => self.scenario.settings.says_how_to_roll(),
        }
    }

    pub fn steps_of(&self, host: &HostName) -> HostSteps {
        self.scenario.settings.steps_of(host)
    }

    pub fn describe_fleet(&self) -> FleetView {
        let Scenario { command, settings, .. } = self.scenario;
        let describe = |host: &HostName| FleetHost {
            name: host.clone(),
            is_selected: command.selects(host),
            steps: settings.steps_of(host),
            is_on_old_machine: !self.has_new_machine(host),
        };
        let (watchers, watched) = self.fleet.keys().cloned().partition(|host| host.starts_with(BALANCERS));
        let has_budgets = self.has_budgets() && command.terraform != Terraform::Destroy;
        FleetView {
            hosts: self.fleet.keys().map(describe).collect(),
            budgets: if has_budgets {
                settings.budgets(self.fleet.keys())
            } else {
                Vec::new()
            },
            watches: Vec::from_iter(
                (settings.has_watch && self.work != Work::Command).then_some(Watch { watchers, watched }),
            ),
        }
    }

    pub fn has_new_machine(&self, host: &HostName) -> bool {
        let id = self.fleet[host];
        self.world.machines.contains_key(&id) && !self.old_machines.contains(&id)
    }

    pub fn answers(&self, id: Id) -> bool {
        self.answered_at(id, self.effects)
    }

    pub fn is_healthy(&self, host: &HostName) -> bool {
        self.was_healthy_at(host, self.effects)
    }

    pub fn serves(&self, host: &HostName) -> bool {
        self.is_healthy(host)
            && self.world.machines[&self.fleet[host]].is_in_pool
            && !self.restarted.contains(&self.fleet[host])
    }

    /// The same turned round, less what no run could know: what has just happened, and what has left no trace.
    pub fn is_known_to_be_out(&self, host: &HostName) -> bool {
        let (id, then) = (self.fleet[host], self.checks_due_after.get(host).copied().unwrap_or(0));
        let steps = self.steps_of(host);
        if !self.answered_at(id, then) || (steps.has_health_check && !self.was_healthy_at(host, then)) {
            return true;
        }
        let machine = &self.world.machines[&id];
        !machine.is_in_pool && (machine.receipt != Receipt::default() || self.world.record.taken_up.contains(host))
    }

    /// What the hosts' peers have shown until now is too old to take another host by.
    pub fn turn_has_ended(&mut self, hosts: &[HostName]) {
        for budget in self.scenario.settings.budgets(self.fleet.keys()) {
            if budget.hosts.iter().any(|it| hosts.contains(it)) {
                self.checks_due_after
                    .extend(budget.hosts.into_iter().map(|it| (it, self.effects)));
            }
        }
    }

    /// Whether its budget has no room at all, or lacks a host that the command does not get to, or that must wait for
    /// the machines of another block.
    pub fn cannot_end(&self, shortage: &Shortage) -> bool {
        let is_beyond_reach = |host| !self.scenario.command.selects(host) || self.work == Work::CommandInTurn;
        let left = Plan::new(&self.world.code, &self.world.state, &BTreeSet::new()).operations();
        let has_turn_later = |host: &HostName| {
            let is_next = host[..2] == shortage.host[..2] && !host.starts_with(BALANCERS);
            !is_next
                && left.iter().any(|&it| {
                    self.world.disrupted_by(it) == Some(self.fleet[host]) || self.world.host_of(it.1) == *host
                })
        };
        shortage.missing.is_empty()
            || shortage
                .missing
                .iter()
                .any(|(host, _)| is_beyond_reach(host) || has_turn_later(host))
    }

    fn answered_at(&self, id: Id, effect: usize) -> bool {
        let has_died = self
            .faults
            .dies
            .is_some_and(|(since, dying)| dying == id && since <= effect);
        !has_died && self.world.machines.get(&id).is_some_and(|it| it.has_booted)
    }

    fn was_healthy_at(&self, host: &HostName, effect: usize) -> bool {
        let Some(&id) = self.fleet.get(host) else { return false };
        let has_sickened = self
            .faults
            .sickens
            .is_some_and(|(since, sick)| sick == id && since <= effect);
        let is_sick = has_sickened && !(self.faults.is_curable && self.cured.contains(&id));
        self.answered_at(id, effect)
            && self.world.machines[&id].is_installed
            && !(is_sick && self.steps_of(host).has_health_check)
    }

    /// `broken` says what has happened instead.
    #[track_caller]
    pub fn require(&self, holds: bool, broken: impl FnOnce() -> String) {
        if holds {
            return;
        }
        let Scenario {
            seed,
            command,
            settings,
            faults,
            earlier_code,
            ..
        } = self.scenario;
        let actions = Vec::from_iter(self.actions.iter().map(|action| format!("{action:?}")));
        panic!(
            "seed {seed}: in {}, {}\n\n{command:?}\n{settings:?}\n{faults:?}\n\n{}\n\nBefore:\n{}\nAfter:\n{}",
            self.name,
            broken(),
            actions.join("\n"),
            earlier_code.to_hcl(),
            self.world.code.to_hcl(),
        );
    }

    #[track_caller]
    pub fn require_success(&self) {
        let failure = self.failure.as_deref();
        self.require(failure.is_none() || self.is_rightly_blocked, || {
            format!("the work was not finished: {}", failure.unwrap())
        });
    }
}
