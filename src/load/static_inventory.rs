//! The INI inventory that a setting keeps for each workspace.

use std::collections::BTreeSet;

use super::reader::Part;
use super::{Loaded, Needs, assemble};
use crate::base::error::Result;
use crate::base::files::{
    FileMode, {self},
};
use crate::config::settings::for_workspace;
use crate::config::{Project, Source};
use crate::select::Registry;
use crate::{ansible, render, ssh};

const DEFAULT_PATH: &str = "ansible/inventory/{workspace}";

/// Only a fresh read of the project's own fleet may replace it, never one that a flag has changed for one run.
pub fn is_due(project: &Project, needs: Needs, read: &[(&Source, Part)]) -> bool {
    let flags = &project.flags;
    let is_one_off = !flags.from.is_empty()
        || flags.discover && !project.settings.discovery.always
        || flags.workspace.is_some() && !template(project).contains("{workspace}")
        || !needs.named.is_empty();
    let is_fresh = read.iter().all(|(_, part)| part.is_fresh);
    project.settings.ansible.static_inventory && is_fresh && !is_one_off && !needs.may_be_new
}

/// For each workspace that a glob matched, the fleet that `--workspace` would give. A fixed path gets the whole fleet.
pub fn by_workspace(project: &Project, needs: Needs, read: &[(&Source, Part)]) -> Vec<Result<Loaded>> {
    let globbed =
        read.iter().filter(|(source, _)| source.has_workspace_glob() && template(project).contains("{workspace}"));
    let workspaces: BTreeSet<&String> = globbed.map(|(_, part)| &part.workspace).collect();
    let narrow = |workspace: &String| {
        let parts = read.iter().filter(|(source, part)| !source.has_workspace_glob() || part.workspace == *workspace);
        assemble(project, needs, Registry::of(project)?, parts.cloned().collect(), workspace.clone())
    };
    workspaces.into_iter().map(narrow).collect()
}

/// Writes the inventory of each workspace's fleet, or with none of those, of the whole.
pub fn keep(project: &Project, whole: &Loaded, by_workspace: Vec<Result<Loaded>>) {
    let written = match by_workspace.is_empty() {
        true => vec![write(project, whole)],
        false => by_workspace.into_iter().map(|loaded| write(project, &loaded?)).collect(),
    };
    for error in written.into_iter().filter_map(Result::err) {
        log::warn!("the static inventory was not updated: {error}");
    }
}

fn template(project: &Project) -> &str {
    project.settings.ansible.static_inventory_path.as_deref().unwrap_or(DEFAULT_PATH)
}

fn write(project: &Project, loaded: &Loaded) -> Result<()> {
    let ini = render::ini(&ansible::Inventory::new(ssh::Access::new(project, &loaded.fleet), loaded, None)?)?;
    let access = if loaded.has_secrets(project) { FileMode::Private } else { FileMode::Public };
    files::write(&project.path(for_workspace(template(project), &loaded.workspace)), ini.as_bytes(), access).map(drop)
}
