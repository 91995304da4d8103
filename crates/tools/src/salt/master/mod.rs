//! Feeds a Salt master: publishes the fleet to it, keeps its minions' keys in step, and runs steps through it.
//!
//! Every decision is made here. The Python in `adapters/salt_master` reports what the master has, and does as it is
//! told.

mod agent;
mod connection;
mod doctor;
mod files;

mod key_plan;
mod manifest;
mod minion;
mod observation;
mod pillars;
mod public_key;
mod release;
pub mod step;
mod sync;
mod verdicts;

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_config::settings::SaltMaster;
use tfleet_model::fleet::Host;

pub use self::connection::{Master, choice, host_of};
pub use self::doctor::examine;
pub use self::sync::{follow, sync_command};
use crate::tool::{Preflight, StepContext};

/// Before steps that may install the master. What goes wrong here shows again when it is used.
pub fn wire_ahead(context: &StepContext, hosts: &[&Host]) {
    let Ok(Some(host)) = host_of(context.project.settings(), &context.loaded.fleet) else {
        return;
    };
    if hosts.iter().any(|it| it.name == host.name)
        && let Err(error) = Master::of(context).and_then(|master| master.agent().wire("wire_ahead"))
    {
        log::debug!("the master's settings wait for the first sync: {error}");
    }
}

/// What would fail every minion, and shows before the apply.
pub fn check_step(preflight: &Preflight) -> Result<()> {
    let project = preflight.project;
    // The apply may yet decide a host's name.
    if !preflight.fleet.hosts.values().any(|host| host.has_unknown_name) {
        host_of(project.settings(), preflight.fleet)?;
    }
    crate::enrollment::refuse_partial(project, &connection::TERMS)?;
    if project
        .settings()
        .salt
        .master
        .as_ref()
        .is_some_and(SaltMaster::publishes_files)
    {
        files::ProjectFiles::read(project)?;
    }
    Ok(())
}

/// Whether the minions' states may read the mine. Those that the master has from elsewhere cannot be looked at.
pub fn reads_mine(project: &Project) -> bool {
    let publishes_files = project
        .settings()
        .salt
        .master
        .as_ref()
        .is_some_and(SaltMaster::publishes_files);
    !publishes_files || files::ProjectFiles::read(project).is_ok_and(|files| files.read_mine())
}
