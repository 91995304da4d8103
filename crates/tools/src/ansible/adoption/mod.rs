//! The Ansible folder that a repository has already: its settings, its playbook and its inventories.

mod cloud_terraform;
mod inventories;
mod inventory_files;
mod playbooks;

use std::path::{Path, PathBuf};

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::paths;

use self::inventories::Inventories;
pub use self::inventory_files::is_replaced;
use self::playbooks::Playbooks;
use super::config_dump::ConfigDump;
use super::folder::{CONFIG_FILE, USUAL_PLAYBOOKS};
use crate::tool::repository::{Adoption, Repository, as_setting};

pub fn adopt(repository: &Repository, is_asked_for: bool) -> Result<Adoption> {
    let mut adoption = Adoption::default();
    let playbooks = Playbooks::find(repository);
    let dir = playbooks.folder()?;
    adoption.is_in_use = dir.is_some();
    let dir = dir.unwrap_or_default();
    if repository.root.join(&dir).join(CONFIG_FILE).exists() {
        repository.found("Ansible's settings", &dir.join(CONFIG_FILE));
    }
    inventories::adopt_plugins(repository, &dir, &mut adoption)?;
    if !adoption.is_in_use && !is_asked_for {
        return Ok(adoption);
    }
    if !dir.as_os_str().is_empty() {
        adoption.settings["ansible"]["dir"] = json!(as_setting(&dir));
    }
    let chosen = playbooks.choose(&dir)?;
    let from_dir = |file: &PathBuf| as_setting(&paths::way(&repository.root.join(&dir), &repository.root.join(file)));
    if let Some(found) = &chosen.usual {
        repository.found("the playbook", found);
        if !USUAL_PLAYBOOKS.contains(&&*from_dir(found)) || repository.chooser.answers.contains_key("--playbook") {
            adoption.settings["ansible"]["playbook"] = json!(from_dir(found));
        }
    }
    for (name, found) in &chosen.by_environment {
        repository.found(&format!("the playbook of {name}"), found);
        adoption.settings["environments"][name]["steps"] = json!([{"ansible": [from_dir(found)]}]);
    }
    let playbook_of = |name: &str| chosen.by_environment.get(name).or(chosen.usual.as_ref()).map(from_dir);
    let settings = adoption
        .is_in_use
        .then(|| ConfigDump::in_folder(&repository.root.join(&dir), None).ok());
    let settings = settings.flatten();
    if let Some(settings) = &settings {
        warn_of_hidden_settings(settings, &repository.root.join(&dir));
    }
    Inventories::new(repository, &dir, settings.as_ref())?.adopt(&playbook_of, &mut adoption)?;
    Ok(adoption)
}

/// Ansible reads only the first settings file that it finds.
fn warn_of_hidden_settings(settings: &ConfigDump, dir: &Path) {
    if let Some(file) = settings
        .file_with_settings()
        .filter(|_| !dir.join(CONFIG_FILE).exists())
    {
        log::warn!("in that folder, the new {CONFIG_FILE} takes the place of {file}; copy the settings that you need");
    }
}
