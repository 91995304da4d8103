//! Which steps configure the hosts.

use super::command;
use crate::base::error::{Result, bail};
use crate::config::{Project, settings};
use crate::events::Outcome;
use crate::step::{Preflight, Runner, Work};
use crate::{ansible, config, init, puppet, salt, ssh};

const PLAYBOOKS: [&str; 4] = ["site.yml", "site.yaml", "playbook.yml", "playbook.yaml"];

pub struct Step {
    pub action: Action,
    pub target: Option<String>,
    /// How an error names it.
    pub place: String,
}

pub enum Action {
    Salt(Vec<String>),
    Ansible(Vec<String>),
    Puppet,
    Command(Vec<String>),
    Run(String),
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Salt(_) => salt::step::STEP,
            Self::Ansible(_) => ansible::step::STEP,
            Self::Puppet => puppet::apply::STEP,
            Self::Command(_) => command::STEP,
            Self::Run(_) => ssh::run::STEP,
        }
    }

    pub fn reaches_beyond_fleet(&self) -> bool {
        matches!(self, Self::Ansible(_))
    }

    /// Whether it could run, as far as that shows without running it.
    pub fn check(&self, preflight: &Preflight) -> Result<()> {
        match self {
            Self::Salt(_) => salt::step::check(preflight),
            Self::Ansible(arguments) => ansible::step::check(preflight, arguments),
            Self::Puppet => puppet::step::check(preflight),
            Self::Command(words) => command::check(preflight, words),
            Self::Run(_) => Ok(()),
        }
    }

    pub fn run(&self, runner: &Runner, work: &Work) -> Result<Vec<Outcome>> {
        match self {
            Self::Salt(arguments) => salt::step::run(runner, arguments, work),
            Self::Ansible(arguments) => ansible::step::run(runner, arguments, work),
            Self::Puppet => puppet::step::run(runner, work),
            Self::Command(words) => command::run(runner, words, work),
            Self::Run(script) => Ok(ssh::run::step(runner, script, work.hosts)),
        }
    }
}

/// The steps in `tfleet.toml`, else one for each tool that `init` wired.
pub fn of(project: &Project) -> Result<Vec<Step>> {
    if !project.settings().steps.is_empty() {
        let configured = project.settings().steps.iter().enumerate();
        return configured
            .map(|(number, step)| configured_step(step, format!("{}: steps[{number}]", config::FILE)))
            .collect();
    }
    let mut actions =
        Vec::from_iter(init::salt::is_wired(project).then(|| Action::Salt(vec!["state.apply".to_owned()])));
    if init::ansible::is_wired(project) {
        let playbook = PLAYBOOKS.into_iter().find(|name| project.dir().join(name).exists());
        match playbook {
            Some(playbook) => actions.push(Action::Ansible(vec![playbook.to_owned()])),
            None => log::warn!(
                "Ansible is wired but there is no site.yml; name the playbook under [[steps]] in {}",
                config::FILE
            ),
        }
    }
    actions.extend(init::is_puppet_wired(project).then_some(Action::Puppet));
    let step = |action: Action| Step { place: format!("the {} step", action.name()), action, target: None };
    Ok(actions.into_iter().map(step).collect())
}

fn configured_step(step: &settings::StepEntry, place: String) -> Result<Step> {
    let words = |words: &Option<Vec<String>>| words.clone().filter(|words| !words.is_empty());
    let given = [
        words(&step.salt).map(Action::Salt),
        words(&step.ansible).map(Action::Ansible),
        step.puppet.then_some(Action::Puppet),
        words(&step.command).map(Action::Command),
        step.run.clone().map(Action::Run),
    ];
    match <[Action; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>()) {
        Ok([action]) => Ok(Step { action, target: step.target.clone(), place }),
        Err(_) => {
            bail!("{place}: a step needs exactly one of `salt`, `ansible`, `puppet`, `command` and `run`";
                "give each its own [[steps]]")
        }
    }
}
