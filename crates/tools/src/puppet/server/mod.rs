//! Feeds a Puppet server: publishes the fleet to it, keeps its certificates in step, and runs its agents.
//!
//! Every decision is made here. The Ruby in `adapters/puppet_server` reports what the server has, and does as it is told.

mod agent;
mod certificates;
mod code;
mod doctor;
mod node;
mod observation;
mod release;
pub mod step;
mod sync;

use std::collections::BTreeSet;
use std::ops::Deref;

use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, error};
use tfleet_config as config;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Registry;
use tfleet_model::HostName;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::outcome::Outcome;

use self::sync::Occasion;
pub use self::sync::sync_command;
use crate::enrollment::{self, Choice, Enrollment, Terms};
use crate::tool::{Finding, Preflight, Server, StepContext};

const TERMS: Terms = Terms {
    server: "Puppet server",
    short: "server",
    member: "agent",
    table: "puppet.server",
    usual_config_dir: "/etc/puppetlabs/puppet",
};

/// The project's server, and the hosts that are its agents.
pub struct PuppetServer<'a>(Enrollment<'a>);

impl<'a> Deref for PuppetServer<'a> {
    type Target = Enrollment<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> PuppetServer<'a> {
    pub fn of(context: &'a StepContext<'a>) -> Result<Self> {
        let missing = || error!("this project has no Puppet server"; "add [puppet.server] to {}", config::FILE);
        Ok(Self(Enrollment::of(
            context,
            choice(context.project.settings()).ok_or_else(missing)?,
        )?))
    }
}

pub fn choice(settings: &config::Settings) -> Option<Choice<'_>> {
    settings.puppet.server.as_ref().map(|server| Choice {
        terms: &TERMS,
        host: server.host.as_deref(),
        members: server.agents.as_deref(),
        name: server.name.as_deref(),
        config_dir: server.config_dir.as_deref(),
    })
}

/// The hosts that the project's server compiles for, if it has one.
pub fn agents_of(project: &Project, loaded: &Loaded) -> Result<BTreeSet<HostName>> {
    let agents = choice(project.settings())
        .map(|it| it.members_in(&loaded.fleet, &loaded.registry))
        .transpose()?;
    Ok(agents.into_iter().flatten().map(|host| host.name.clone()).collect())
}

/// What would fail every agent, and shows before the apply.
pub fn check_step(preflight: &Preflight, choice: Choice) -> Result<()> {
    let Preflight { project, fleet, .. } = *preflight;
    // The apply may yet decide a host's name.
    if !fleet.hosts.values().any(|host| host.has_unknown_name) {
        choice.host_in(fleet)?;
        for host in choice.members_in(fleet, &Registry::of(project)?)? {
            refuse_name(host)?;
        }
    }
    enrollment::refuse_partial(project, &TERMS)?;
    code::ProjectCode::read(project).map(drop)
}

fn refuse_name(host: &Host) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    if !host.name.chars().all(is_allowed) || host.name.starts_with(['.', '-']) || &*host.name == "ca" {
        bail!("{}: Puppet cannot have a certificate named `{}`", host.origin, host.name;
            "name the host with small letters, digits, `.`, `_` and `-`, or leave it out of `agents` under [puppet.server]");
    }
    Ok(())
}

impl Server for super::Puppet {
    fn host<'a>(&self, project: &Project, fleet: &'a Fleet) -> Option<&'a Host> {
        choice(project.settings())?.host_in(fleet).ok()?
    }

    /// A server that the steps start then needs no reload. What goes wrong here shows again when it is used.
    fn before_steps(&self, context: &StepContext, hosts: &[&Host]) {
        let host = self.host(context.project, &context.loaded.fleet);
        if host.is_some_and(|host| hosts.iter().any(|it| it.name == host.name))
            && let Err(error) = PuppetServer::of(context).and_then(|server| server.wire())
        {
            log::debug!("the server's settings wait for the first sync: {error}");
        }
    }

    fn update(&self, context: &StepContext, before_destroy: Option<&StepContext>) -> Result<Vec<Outcome>> {
        let Some(choice) = choice(context.project.settings()) else {
            return Ok(Vec::new());
        };
        let answers =
            |it: &Enrollment| agent::ask::<serde::de::IgnoredAny>(it, "observe", serde_json::json!({}), &[]).map(drop);
        let Some(server) = Enrollment::after_run(context, before_destroy, choice, answers)?.map(PuppetServer) else {
            return Ok(Vec::new());
        };
        let failure = |(name, error): (&str, Error)| context.outcome(name, "puppet sync", Err(error));
        Ok(server
            .sync(Occasion::EndOfRun)?
            .errors
            .into_iter()
            .map(failure)
            .collect())
    }

    fn examine(&self, context: &StepContext) -> Vec<Finding> {
        doctor::examine(context)
    }
}
