//! What `--step`, `--ansible-args` and `--salt-args` make of the steps, for one run.

use tfleet_base::bail;
use tfleet_base::error::{Error, Result};
use tfleet_config as config;

use crate::steps::step::{Step, StepAction, Steps};

#[derive(Clone, Default)]
pub struct StepChoice {
    /// Empty for every step.
    pub names: Vec<String>,
    /// Each after the name of its tool.
    pub further_arguments: Vec<(&'static str, Vec<String>)>,
}

/// How much of a host's configuration a run does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Whole,
    /// Some of its steps, each as it is written.
    SomeSteps,
    /// Further arguments may have made a step do less, or something else.
    Altered,
}

pub struct ChosenSteps {
    pub steps: Vec<Step>,
    pub left_out: Vec<Step>,
    /// The steps of `steps` whose further arguments change their work.
    pub altered: Vec<Step>,
    /// Whether `--step` chose them.
    pub is_by_name: bool,
}

impl ChosenSteps {
    /// Whether some host is left with less than its whole configuration.
    pub fn is_partial(&self) -> bool {
        !self.left_out.is_empty() || !self.altered.is_empty()
    }
}

impl StepChoice {
    pub fn choose(&self, all: &Steps) -> Result<ChosenSteps> {
        for name in &self.names {
            check_name(name, all)?;
        }
        let is_chosen = |step: &Step| self.names.is_empty() || self.names.contains(&step.name);
        let (mut steps, left_out): (Vec<Step>, Vec<Step>) = all.configure.iter().cloned().partition(is_chosen);
        let mut altered = Vec::new();
        for (kind, further) in &self.further_arguments {
            if !steps.iter().any(|step| step.action.kind() == *kind) {
                bail!("--{kind}-args has no use, since this run has no {kind} step"; "leave it out");
            }
            for step in steps.iter_mut().filter(|step| step.action.kind() == *kind) {
                if let StepAction::Tool { tool, arguments } = &mut step.action {
                    arguments.extend_from_slice(further);
                    if !tool.steps.does_whole_step_with(further) {
                        altered.push(step.clone());
                    }
                }
            }
        }
        Ok(ChosenSteps {
            steps,
            left_out,
            altered,
            is_by_name: !self.names.is_empty(),
        })
    }

    pub fn is_given(&self) -> bool {
        !self.names.is_empty() || !self.further_arguments.is_empty()
    }
}

fn check_name(name: &str, all: &Steps) -> Result<()> {
    if all.configure.iter().any(|step| step.name == name) {
        return Ok(());
    }
    if all.before_destroy.iter().any(|step| step.name == name) {
        bail!("the step `{name}` runs only before a host is destroyed";
            "choose one without `when = \"before-destroy\"` in {}", config::FILE);
    }
    if all.of_service().chain(&all.after_destroy).any(|step| step.name == name) {
        bail!("the step `{name}` runs only at its place in a host's turn";
            "choose one without `when` in {}; `tfleet status --health` runs the health checks", config::FILE);
    }
    Err(Error::unknown(
        "step",
        name,
        all.configure.iter().map(|step| step.name.as_str()),
    ))
}
