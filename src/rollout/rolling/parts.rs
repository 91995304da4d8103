//! Makes the partial plans, and lets none out unchecked.

use std::ops::RangeInclusive;

use tfleet_base::error::Result;
use tfleet_inventory::declare::OUTPUT;
use tfleet_inventory::terraform::{Goal, Shown, arguments};

use super::check::{Span, check};
use super::flags;
use super::schedule::Schedule;
use crate::rollout::change::{Change, ChangeOptions};
use crate::rollout::terraform_cli::{PlanRequest, SavedPlan};

const NARROWING_FLAGS: [&str; 4] = ["target", "target-file", "exclude", "exclude-file"];

pub struct Parts<'a> {
    pub options: &'a ChangeOptions<'a>,
    pub change: &'a Change<'a>,
    pub schedule: &'a Schedule<'a>,
}

impl Parts<'_> {
    /// `None` if the stages have nothing to apply.
    pub fn of_stages(&self, stages: RangeInclusive<usize>) -> Result<Option<SavedPlan>> {
        if *stages.end() < self.schedule.first_stage {
            return Ok(None);
        }
        let changes_output = self
            .schedule
            .plan
            .output_changes
            .get(OUTPUT)
            .is_some_and(|it| !it.is_empty());
        let targets = flags::targets(self.schedule, stages.clone())?;
        // Without any target, the plan would be the whole one.
        if targets.is_empty() || (self.schedule.due(stages.clone()).is_empty() && !changes_output) {
            return Ok(None);
        }
        let starting = stages.clone().flat_map(|stage| self.schedule.starting_at(Some(stage)));
        let further = [targets, flags::replacements(starting)].concat();
        let saved = self.make(self.own_arguments(&NARROWING_FLAGS), further)?;
        let subject = match *stages.end() {
            0 => "the plan for what comes first".to_owned(),
            batch => format!("the plan for {}", self.schedule.names_of_batch(batch).join(", ")),
        };
        check(self.schedule, &saved.plan, &Span::Stages(stages), &subject)?;
        Ok(Some(saved))
    }

    /// What is left after the last batch.
    pub fn rest(&self) -> Result<SavedPlan> {
        let saved = self.make(
            self.own_arguments(&[]),
            flags::replacements(self.schedule.starting_at(None)),
        )?;
        check(self.schedule, &saved.plan, &Span::Rest, "the plan for the rest")?;
        Ok(saved)
    }

    /// The partial plans are made from the code as it is now, which a saved plan need not have been.
    pub fn check_code_against_saved_plan(&self) -> Result<()> {
        let replacements = flags::replacements(self.schedule.resources.changing());
        let now = self.make(self.own_arguments(&[]), replacements)?;
        check(
            self.schedule,
            &now.plan,
            &Span::Whole,
            "a plan of the code as it is now",
        )
    }

    pub fn apply(&self, saved: &SavedPlan) -> Result<()> {
        // Each partial apply warns at length that it is one.
        let arguments = [self.options.terraform_arguments, &["-compact-warnings".to_owned()]].concat();
        self.change.terraform_cli().apply(saved, &arguments)
    }

    /// Each `-replace` is left to the stage that it is for.
    fn own_arguments(&self, left_out: &[&str]) -> Vec<String> {
        arguments::without(self.options.terraform_arguments, |it| {
            it.name == "replace" || left_out.contains(&it.name)
        })
    }

    fn make(&self, own: Vec<String>, further: Vec<String>) -> Result<SavedPlan> {
        let variables = self.options.plan_file.map(|_| self.schedule.plan.variables());
        self.change.terraform_cli().make(PlanRequest {
            goal: Goal::Apply,
            arguments: &[own, further].concat(),
            variables: variables.as_ref(),
            shown: Shown::OnlyErrors,
        })
    }
}
