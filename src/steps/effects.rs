//! What the steps that passed have really done to each host.

use std::collections::HashMap;

use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Effect, Outcome};
use tfleet_model::reads::BuiltFrom;

use crate::steps::step::Step;

#[derive(Default)]
pub struct Effects<'a>(HashMap<&'a str, Vec<(&'a Step, Outcome)>>);

impl<'a> Effects<'a> {
    pub fn add(&mut self, host: &'a Host, step: &'a Step, outcome: Outcome) {
        self.0.entry(&host.name).or_default().push((step, outcome));
    }

    /// A run may have its own copy of a step, with further arguments.
    pub fn built_from(&self, host: &Host, step: &Step) -> Option<&BuiltFrom> {
        let (_, outcome) = self
            .0
            .get(&*host.name)?
            .iter()
            .find(|(own, _)| own.place == step.place)?;
        outcome.built_from.as_deref()
    }

    fn steps_with(&self, effect: Effect, host: &Host) -> impl Iterator<Item = &'a Step> {
        let all = self.0.get(&*host.name).into_iter().flatten();
        all.filter(move |(_, own)| own.effect == effect).map(|(step, _)| *step)
    }

    pub fn are_none(&self, host: &Host) -> bool {
        self.steps_with(Effect::Done, host).next().is_none()
    }

    /// A step that was a dry run, unless another did the same work, as where a check comes before the real run.
    pub fn only_dry_run(&self, host: &Host) -> Option<&'a Step> {
        let does_work_of = |real: &Step, dry: &Step| {
            real.action.kind() == dry.action.kind() && real.action.words_of_work() == dry.action.words_of_work()
        };
        let mut dry_runs = self.steps_with(Effect::DryRun, host);
        dry_runs.find(|dry| !self.steps_with(Effect::Done, host).any(|real| does_work_of(real, dry)))
    }
}
