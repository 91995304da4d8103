//! Where a published fleet comes from, and what must never be published.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tfleet_base::error::Result;
use tfleet_base::{bail, digest};
use tfleet_config as config;
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_inventory::terraform::RootModule;

use super::server::Terms;

/// Where a published fleet comes from, in fingerprints.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Origin {
    /// Its main state, which is the same in every clone. A fleet of documents has none.
    pub(super) state: Option<String>,
    /// The folder that published it, with the place of that state. It outlives a state that is made anew.
    pub(super) clone: String,
    /// How far each of its states had got.
    pub(super) serials: BTreeMap<String, u64>,
}

/// What is not published would lose its data and its key.
pub fn refuse_stale_or_partial(project: &Project, loaded: &Loaded, terms: &Terms) -> Result<()> {
    let server = terms.server;
    if !loaded.is_fresh {
        bail!("a cache stands in for the state, and a stale fleet is never published to a {server}";
            "run this without --offline, once the backend answers");
    }
    refuse_partial(project, terms)
}

pub fn refuse_partial(project: &Project, terms: &Terms) -> Result<()> {
    let (flags, server) = (project.flags(), terms.server);
    if !flags.from.is_empty() {
        bail!("--from replaces the project's sources, and a partial fleet is never published to a {server}";
            "leave it out, or list the source under `sources` in {}", config::FILE);
    }
    if project.has_workspace_glob() && flags.workspace.is_some() {
        bail!("--workspace narrows the project's sources, and a partial fleet is never published to a {server}";
            "leave it out");
    }
    Ok(())
}

pub fn origin_of(project: &Project, loaded: &Loaded) -> Origin {
    let own = RootModule::choose(project).and_then(|root| load::locate(project, &root.source()));
    let is_own = |state: &&StateKey| own.as_ref().is_ok_and(|own| own.key.is_same_state(state));
    let states = || loaded.states.iter();
    let main = states().find(is_own).or(states().find(|state| state.lineage.is_some()));
    let environment = loaded.environment.as_deref().unwrap_or_default();
    let computer = whoami::hostname().unwrap_or_default();
    let folder = project.dir().display();
    Origin {
        state: main
            .and_then(mark_of)
            .map(|mark| digest::fingerprint(format!("{mark}\n{environment}"))),
        clone: digest::fingerprint(format!("{computer}\n{folder}\n{environment}\n{}", StateKey::tag(main))),
        serials: states().filter_map(|state| mark_of(state).zip(state.serial)).collect(),
    }
}

pub fn mark_of(state: &StateKey) -> Option<String> {
    let lineage = state.lineage.as_ref()?.expose_secret();
    Some(digest::fingerprint(format!("{lineage}\n{}", StateKey::tag([state]))))
}
