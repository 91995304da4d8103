//! Which steps configure the hosts.

use super::{command, remote};
use crate::base::error::{At, Result, bail};
use crate::config::Project;
use crate::config::settings::StepEntry;
use crate::tool::events::Outcome;
use crate::tool::{Preflight, Runner, Tool, Work};
use crate::{config, toolset};

pub struct Step {
    pub action: Action,
    pub target: Option<String>,
    /// How an error names it.
    pub place: String,
}

pub enum Action {
    Tool {
        tool: &'static dyn Tool,
        arguments: Vec<String>,
    },
    /// A program and its arguments, run once on this computer.
    Command(Vec<String>),
    /// A shell command, run on each host.
    Remote(String),
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tool { tool, .. } => tool.about().name,
            Self::Command(_) => command::STEP,
            Self::Remote(_) => remote::STEP,
        }
    }

    pub fn reaches_beyond_fleet(&self) -> bool {
        matches!(self, Self::Tool { tool, .. } if tool.about().reaches_beyond_fleet)
    }

    pub fn collects_exports(&self) -> bool {
        matches!(self, Self::Tool { tool, .. } if tool.about().collects_exports)
    }

    /// Whether it could run, as far as that shows without running it.
    pub fn check(&self, preflight: &Preflight) -> Result<()> {
        match self {
            Self::Tool { tool, arguments } => tool.check_step(preflight, arguments),
            Self::Command(words) => command::check(preflight, words),
            Self::Remote(_) => Ok(()),
        }
    }

    pub fn run(&self, runner: &Runner, work: &Work) -> Result<Vec<Outcome>> {
        match self {
            Self::Tool { tool, arguments } => tool.run_step(runner, arguments, work),
            Self::Command(words) => command::run(runner, words, work),
            Self::Remote(script) => Ok(remote::step(runner, script, work.hosts)),
        }
    }
}

/// The steps in `tfleet.toml`, else one for each tool that `init` wired.
pub fn of(project: &Project) -> Result<Vec<Step>> {
    let entries = &project.settings().steps;
    if entries.is_empty() {
        return Ok(default_steps(project));
    }
    let mut steps = Vec::new();
    for (number, entry) in entries.iter().enumerate() {
        let place = format!("{}: steps[{number}]", config::FILE);
        steps.push(Step {
            action: action_of(entry).at(&place)?,
            target: entry.target.clone(),
            place,
        });
    }
    Ok(steps)
}

fn default_steps(project: &Project) -> Vec<Step> {
    let mut steps = Vec::new();
    for tool in toolset::wired(project) {
        if let Some(arguments) = tool.default_arguments(project) {
            let place = format!("the {} step", tool.about().name);
            steps.push(Step {
                action: Action::Tool { tool, arguments },
                target: None,
                place,
            });
        }
    }
    steps
}

fn action_of(entry: &StepEntry) -> Result<Action> {
    let mut actions = Vec::new();
    for tool in toolset::TOOLS {
        if let Some(arguments) = tool.step_arguments(entry) {
            actions.push(Action::Tool { tool, arguments });
        }
    }
    if let Some(words) = &entry.command
        && !words.is_empty()
    {
        actions.push(Action::Command(words.clone()));
    }
    if let Some(script) = &entry.run {
        actions.push(Action::Remote(script.clone()));
    }
    if actions.len() != 1 {
        let tools = toolset::TOOLS.map(|tool| tool.about().name).join("`, `");
        bail!("a step needs exactly one of `{tools}`, `command` and `run`"; "give each its own [[steps]]");
    }
    Ok(actions.remove(0))
}
