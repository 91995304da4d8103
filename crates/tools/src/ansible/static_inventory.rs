//! The INI inventory that a setting keeps for each workspace.

use tfleet_base::error::Result;
use tfleet_base::files;
use tfleet_config::{Project, for_workspace};
use tfleet_inventory::load;
use tfleet_inventory::load::Loaded;

use super::Inventory;

/// Writes the inventory of each workspace's fleet, or else that of the whole. A failure is only a warning.
pub fn update(project: &Project, whole: &Loaded) {
    if !is_due(project, whole) {
        return;
    }
    let by_workspace = load::by_workspace(project, whole);
    if by_workspace.is_empty() {
        warn_if_failed(write(project, whole));
    }
    for loaded in by_workspace {
        warn_if_failed(loaded.and_then(|loaded| write(project, &loaded)));
    }
}

/// Only a fresh read of the project's own fleet may replace it, never one that a flag has changed for one run.
fn is_due(project: &Project, loaded: &Loaded) -> bool {
    let flags = project.flags();
    let settings = project.settings();
    let is_one_off = !flags.from.is_empty()
        || (flags.discover && !settings.discovery.always)
        || (flags.workspace.is_some() && !settings.ansible.keeps_inventory_per_workspace())
        || flags.overrides.replaces_store();
    settings.ansible.static_inventory && loaded.is_fresh && loaded.is_as_declared && !is_one_off
}

fn write(project: &Project, loaded: &Loaded) -> Result<()> {
    let ini = Inventory::new(project, loaded)?.to_ini()?;
    let path = project.path(for_workspace(
        project.settings().ansible.static_inventory_path(),
        &loaded.workspace,
    ));
    if files::write(&path, ini.as_bytes(), loaded.mode_for_vars(project.settings()))? {
        log::debug!("updated the static inventory {}", path.display());
    }
    Ok(())
}

fn warn_if_failed(written: Result<()>) {
    if let Err(error) = written {
        log::warn!("the static inventory was not updated: {error}");
    }
}
