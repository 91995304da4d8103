//! Which steps configure the hosts.

use crate::config::{self, Project, settings};
use crate::error::{At, Result, bail};
use crate::init;

const PLAYBOOKS: [&str; 4] = ["site.yml", "site.yaml", "playbook.yml", "playbook.yaml"];

pub struct Step {
    pub action: Action,
    pub target: Option<String>,
}

pub enum Action {
    Salt(Vec<String>),
    Ansible(Vec<String>),
    Puppet,
    Command(Vec<String>),
    Run(String),
}

/// The steps in `tfleet.toml`, else one for each tool that `init` wired.
pub fn of(project: &Project) -> Result<Vec<Step>> {
    if !project.settings.steps.is_empty() {
        let configured = project.settings.steps.iter().enumerate();
        return configured
            .map(|(number, step)| configured_step(step).at(format_args!("{}: steps[{number}]", config::FILE)))
            .collect();
    }
    let mut actions =
        Vec::from_iter(init::salt::is_wired(project).then(|| Action::Salt(vec!["state.apply".to_owned()])));
    if init::ansible::is_wired(project) {
        let playbook = PLAYBOOKS.into_iter().find(|name| project.dir.join(name).exists());
        match playbook {
            Some(playbook) => actions.push(Action::Ansible(vec![playbook.to_owned()])),
            None => log::warn!(
                "Ansible is wired but there is no site.yml; name the playbook under [[steps]] in {}",
                config::FILE
            ),
        }
    }
    actions.extend(init::is_puppet_wired(project).then_some(Action::Puppet));
    Ok(actions.into_iter().map(|action| Step { action, target: None }).collect())
}

fn configured_step(step: &settings::Step) -> Result<Step> {
    let words = |words: &Option<Vec<String>>| words.clone().filter(|words| !words.is_empty());
    let given = [
        words(&step.salt).map(Action::Salt),
        words(&step.ansible).map(Action::Ansible),
        step.puppet.then_some(Action::Puppet),
        words(&step.command).map(Action::Command),
        step.run.clone().map(Action::Run),
    ];
    match <[Action; 1]>::try_from(given.into_iter().flatten().collect::<Vec<_>>()) {
        Ok([action]) => Ok(Step { action, target: step.target.clone() }),
        Err(_) => {
            bail!("a step needs exactly one of `salt`, `ansible`, `puppet`, `command` and `run`";
                "give each its own [[steps]]")
        }
    }
}
