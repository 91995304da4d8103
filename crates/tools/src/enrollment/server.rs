//! The server that the settings name, and the hosts that it serves.

use tfleet_base::bail;
use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_config as config;
use tfleet_inventory::select::{Registry, Target};
use tfleet_model::fleet::{Fleet, Host};

use super::identity::plain;
use crate::tool::StepContext;

/// A tool's own words.
pub struct Terms {
    /// Such as `Salt master`.
    pub server: &'static str,
    pub short: &'static str,
    /// Its plural is the setting that chooses them.
    pub member: &'static str,
    /// That of `tfleet.toml`.
    pub table: &'static str,
    pub usual_config_dir: &'static str,
}

/// What a project's settings say of its server.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub terms: &'static Terms,
    pub host: Option<&'a str>,
    pub members: Option<&'a str>,
    pub name: Option<&'a str>,
    pub config_dir: Option<&'a str>,
}

impl Choice<'_> {
    /// `None` for this computer.
    pub fn host_in<'f>(&self, fleet: &'f Fleet) -> Result<Option<&'f Host>> {
        let host = self
            .host
            .map(|name| fleet.host(name).map_err(|error| error.kind(ErrorKind::Other)));
        host.transpose().at(self.place("host"))
    }

    /// Sorted by name.
    pub fn members_in<'f>(&self, fleet: &'f Fleet, registry: &Registry) -> Result<Vec<&'f Host>> {
        match self.members {
            Some(target) => Ok(registry
                .evaluate_rule(fleet, Target::guess(target))
                .at(self.place_of_members())?
                .sorted(fleet)),
            None => Ok(fleet.sorted()),
        }
    }

    pub fn check(&self, registry: &Registry) -> Result<()> {
        if let Some(members) = self.members {
            registry.check(Target::guess(members)).at(self.place_of_members())?;
        }
        if self.name.is_some_and(|name| plain(name) != name) {
            bail!("{}: a name has only letters, digits, `-` and `_`", self.place("name"); "choose one such as `shop`");
        }
        if self.host.is_some() && self.config_dir.is_some_and(|dir| !dir.starts_with('/')) {
            bail!("{}: on another host, the path must be absolute", self.place("config_dir");
                "write it as in `{}`", self.terms.usual_config_dir);
        }
        Ok(())
    }

    pub fn place_of_members(&self) -> String {
        self.place(&format!("{}s", self.terms.member))
    }

    fn place(&self, key: &str) -> String {
        format!("{}: {}.{key}", config::FILE, self.terms.table)
    }
}

/// A server, and its members in one read of the fleet.
pub struct Enrollment<'a> {
    pub context: &'a StepContext<'a>,
    pub choice: Choice<'a>,
    /// `None` for this computer.
    pub host: Option<&'a Host>,
    /// The one whose fleet has `host`.
    pub way: &'a StepContext<'a>,
    /// Sorted by name.
    pub members: Vec<&'a Host>,
}

impl<'a> Enrollment<'a> {
    pub fn of(context: &'a StepContext<'a>, choice: Choice<'a>) -> Result<Self> {
        Self::reached_by(context, context, choice)
    }

    /// The one to bring up to date at the end of a run, if any. After `down`, only the fleet as it was may have its
    /// host. If the state merely described that, its machine is still there, and `answers` makes sure.
    pub fn after_run(
        context: &'a StepContext<'a>,
        before_destroy: Option<&'a StepContext<'a>>,
        choice: Choice<'a>,
        answers: impl Fn(&Self) -> Result<()>,
    ) -> Result<Option<Self>> {
        let enrollment = match before_destroy.filter(|_| choice.host_in(&context.loaded.fleet).is_err()) {
            None => Self::of(context, choice)?,
            Some(before) => {
                let host = choice.host_in(&before.loaded.fleet).unwrap_or_default();
                if host.is_none_or(|host| !host.machine().fingerprints().is_empty()) {
                    return Ok(None);
                }
                let enrollment = Self::reached_by(context, before, choice)?;
                if let Err(error) = answers(&enrollment) {
                    log::warn!(
                        "{}; if it still exists, it keeps the destroyed hosts' keys and data",
                        error.message
                    );
                    return Ok(None);
                }
                enrollment
            }
        };
        if let Err(error) = super::refuse_stale_or_partial(context.project, context.loaded, choice.terms) {
            log::warn!("{}", error.message);
            return Ok(None);
        }
        Ok(Some(enrollment))
    }

    fn reached_by(context: &'a StepContext<'a>, way: &'a StepContext<'a>, choice: Choice<'a>) -> Result<Self> {
        let loaded = context.loaded;
        choice.check(&loaded.registry)?;
        Ok(Self {
            context,
            choice,
            members: choice.members_in(&loaded.fleet, &loaded.registry)?,
            host: choice.host_in(&way.loaded.fleet)?,
            way,
        })
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.members.binary_search_by(|it| (*it.name).cmp(name)).is_ok()
    }

    /// How messages name the server.
    pub fn label(&self) -> String {
        format!(
            "the {} on {}",
            self.choice.terms.server,
            self.host.map_or("this computer", |host| &host.name)
        )
    }

    /// The path of something that the server keeps of a fleet.
    pub(super) fn stored_at(&self, kind: &str, fleet: &str) -> String {
        format!(
            "{}/tfleet/data/{kind}/{fleet}",
            self.choice.config_dir.unwrap_or(self.choice.terms.usual_config_dir)
        )
    }
}
