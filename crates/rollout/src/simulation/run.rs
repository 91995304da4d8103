//! One run of a command in the fake world: what it has done so far, and the faults that meet it.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_base::bail;
use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_model::HostName;

use super::faults::Faults;
use super::scenario::{NETWORK, Scenario};
use super::terraform::{Id, Plan};
use super::transcript::PlanCall;
use super::world::{FakeWorld, Fleet};
use crate::progress::Action;

pub struct Run<'a> {
    pub scenario: &'a Scenario,
    pub name: String,
    pub faults: &'a Faults,
    pub world: FakeWorld,
    /// The fleet as the run last read it.
    pub fleet: Fleet,
    pub key: Keyed,
    pub confirmed: Option<Plan>,
    /// The plan that an apply would take.
    pub latest: Option<Plan>,
    /// The hosts that `--dead` names.
    pub dead: BTreeSet<HostName>,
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
            fleet: world.fleet(),
            world,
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

    /// Does one effect, with a kill before it and a kill after it.
    pub fn effect<T>(&mut self, effect: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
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
        result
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

    pub fn answers(&self, id: Id) -> bool {
        let has_died = self
            .faults
            .dies
            .is_some_and(|(effect, dying)| dying == id && effect <= self.effects);
        !has_died && self.world.machines.get(&id).is_some_and(|it| it.has_booted)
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
            faults,
            earlier_code,
            ..
        } = self.scenario;
        let actions = Vec::from_iter(self.actions.iter().map(|action| format!("{action:?}")));
        panic!(
            "seed {seed}: in {}, {}\n\n{command:?}\n{faults:?}\n\n{}\n\nBefore:\n{}\nAfter:\n{}",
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
        self.require(failure.is_none(), || {
            format!("the work was not finished: {}", failure.unwrap())
        });
    }
}
