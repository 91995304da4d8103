//! The master that the settings name, and how it is reached.

use std::ops::Deref;

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_config as config;
use tfleet_config::Settings;
use tfleet_config::settings::SaltMaster;
use tfleet_model::fleet::{Fleet, Host};

use super::agent::Agent;
use crate::enrollment::{Choice, Enrollment, Terms};
use crate::tool::StepContext;

pub(super) const TERMS: Terms = Terms {
    server: "Salt master",
    short: "master",
    member: "minion",
    table: "salt.master",
    usual_config_dir: "/etc/salt",
};

/// The project's master, and the hosts that are its minions.
pub struct Master<'a> {
    enrollment: Enrollment<'a>,
    pub(super) settings: &'a SaltMaster,
}

impl<'a> Deref for Master<'a> {
    type Target = Enrollment<'a>;

    fn deref(&self) -> &Self::Target {
        &self.enrollment
    }
}

impl<'a> Master<'a> {
    pub fn of(context: &'a StepContext<'a>) -> Result<Self> {
        let settings = settings_of(context.project.settings())?;
        Ok(Self {
            enrollment: Enrollment::of(context, choice(settings))?,
            settings,
        })
    }

    pub(super) fn after_run(
        context: &'a StepContext<'a>,
        before_destroy: Option<&'a StepContext<'a>>,
    ) -> Result<Option<Self>> {
        let Some(settings) = &context.project.settings().salt.master else {
            return Ok(None);
        };
        let answers = |it: &Enrollment<'a>| agent_of(it, settings).is_running().map(drop);
        let enrollment = Enrollment::after_run(context, before_destroy, choice(settings), answers)?;
        Ok(enrollment.map(|enrollment| Self { enrollment, settings }))
    }

    pub(super) fn agent(&self) -> Agent<'a> {
        agent_of(self, self.settings)
    }

    /// A command of Salt's, as the user would type it on the master.
    pub(super) fn command_line(&self, program: &str, arguments: &str) -> String {
        match &self.settings.config_dir {
            Some(dir) => format!("`{program} -c {dir} {arguments}`"),
            None => format!("`{program} {arguments}`"),
        }
    }
}

fn agent_of<'a>(enrollment: &Enrollment<'a>, settings: &'a SaltMaster) -> Agent<'a> {
    Agent {
        project: enrollment.context.project,
        settings,
        remote: enrollment.host.map(|host| (enrollment.way, host)),
    }
}

pub fn choice(settings: &SaltMaster) -> Choice<'_> {
    Choice {
        terms: &TERMS,
        host: settings.host.as_deref(),
        members: settings.minions.as_deref(),
        name: settings.name.as_deref(),
        config_dir: settings.config_dir.as_deref(),
    }
}

pub(super) fn settings_of(settings: &Settings) -> Result<&SaltMaster> {
    let settings = settings.salt.master.as_ref();
    settings.ok_or_else(|| error!("this project has no Salt master"; "add [salt.master] to {}", config::FILE))
}

/// The host of the fleet that the master runs on.
pub fn host_of<'a>(settings: &Settings, fleet: &'a Fleet) -> Result<Option<&'a Host>> {
    settings
        .salt
        .master
        .as_ref()
        .map_or(Ok(None), |master| choice(master).host_in(fleet))
}

pub(super) fn as_names(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
