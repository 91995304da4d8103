//! The master that the settings name, and how it is reached.

use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::{bail, error};
use tfleet_config as config;
use tfleet_config::Settings;
use tfleet_config::settings::SaltMaster;
use tfleet_inventory::select::{Registry, Target};
use tfleet_model::fleet::{Fleet, Host};

use super::agent::Agent;
use super::manifest::plain;
use crate::tool::StepContext;

/// The project's master, and the hosts that are its minions.
pub struct Master<'a> {
    pub(super) context: &'a StepContext<'a>,
    pub(super) settings: &'a SaltMaster,
    /// `None` for this computer.
    pub(super) host: Option<&'a Host>,
    /// The runner whose fleet has `host`.
    way: &'a StepContext<'a>,
    /// Sorted by name.
    pub(super) minions: Vec<&'a Host>,
}

impl<'a> Master<'a> {
    pub fn of(context: &'a StepContext<'a>) -> Result<Self> {
        Self::reached_by(context, context)
    }

    /// A master that the project's state only described, and whose machine `down` has therefore not destroyed.
    pub(super) fn outliving(context: &'a StepContext<'a>, before: &'a StepContext<'a>) -> Result<Option<Self>> {
        let host = host_of(before.project.settings(), &before.loaded.fleet).unwrap_or_default();
        if host.is_none_or(|host| !host.machine().fingerprints().is_empty()) {
            return Ok(None);
        }
        let master = Self::reached_by(context, before)?;
        if let Err(error) = master.agent().is_running() {
            log::warn!(
                "{}; if it still exists, it keeps the destroyed hosts' keys and pillars",
                error.message
            );
            return Ok(None);
        }
        Ok(Some(master))
    }

    fn reached_by(context: &'a StepContext<'a>, way: &'a StepContext<'a>) -> Result<Self> {
        let settings = settings_of(context.project.settings())?;
        check_settings(settings, &context.loaded.registry)?;
        let fleet = &context.loaded.fleet;
        let minions = match &settings.minions {
            Some(target) => context.loaded.evaluate_rule(target).at(place("minions"))?.sorted(fleet),
            None => fleet.sorted(),
        };
        Ok(Self {
            context,
            settings,
            host: host_of(context.project.settings(), &way.loaded.fleet)?,
            way,
            minions,
        })
    }

    pub fn has_minion(&self, name: &str) -> bool {
        self.minions.binary_search_by(|it| (*it.name).cmp(name)).is_ok()
    }

    pub(super) fn agent(&self) -> Agent<'a> {
        Agent {
            project: self.context.project,
            settings: self.settings,
            remote: self.host.map(|host| (self.way, host)),
        }
    }

    pub(super) fn label(&self) -> String {
        self.agent().label()
    }

    /// A command of Salt's, as the user would type it on the master.
    pub(super) fn command_line(&self, program: &str, arguments: &str) -> String {
        match &self.settings.config_dir {
            Some(dir) => format!("`{program} -c {dir} {arguments}`"),
            None => format!("`{program} {arguments}`"),
        }
    }
}

pub(super) fn settings_of(settings: &Settings) -> Result<&SaltMaster> {
    let settings = settings.salt.master.as_ref();
    settings.ok_or_else(|| error!("this project has no Salt master"; "add [salt.master] to {}", config::FILE))
}

/// The host of the fleet that the master runs on.
pub fn host_of<'a>(settings: &Settings, fleet: &'a Fleet) -> Result<Option<&'a Host>> {
    let settings = settings.salt.master.as_ref();
    match settings.and_then(|master| master.host.as_ref()) {
        Some(name) => {
            let host = fleet.host(name).map_err(|error| error.kind(ErrorKind::Other));
            Ok(Some(host.at(place("host"))?))
        }
        None => Ok(None),
    }
}

pub fn check_settings(settings: &SaltMaster, registry: &Registry) -> Result<()> {
    if let Some(minions) = &settings.minions {
        registry.check(Target::guess(minions)).at(place("minions"))?;
    }
    if settings.name.as_ref().is_some_and(|name| plain(name) != *name) {
        bail!("{}: a name has only letters, digits, `-` and `_`", place("name"); "choose one such as `shop`");
    }
    if settings.host.is_some() && !settings.config_dir().starts_with('/') {
        bail!("{}: on another host, the path must be absolute", place("config_dir"); "write it as in `/etc/salt`");
    }
    Ok(())
}

pub(super) fn as_names(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

pub(super) fn place(key: &str) -> String {
    format!("{}: salt.master.{key}", config::FILE)
}
