//! The Ansible folder that a repository has already: its settings, its playbook and its inventories.

mod cloud_terraform;
mod inventories;

use std::path::{Path, PathBuf};

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::yaml::python;
use tfleet_base::{files, json, limits};

use super::folder::{CONFIG_FILE, USUAL_PLAYBOOKS};
use super::is_yaml;
use crate::tool::repository::{Adoption, Repository, as_setting, folder_of};

const PLAYBOOK_FOLDERS: [&str; 4] = ["", "playbooks", "ansible", "ansible/playbooks"];

pub fn adopt(repository: &Repository, is_asked_for: bool) -> Result<Adoption> {
    let mut adoption = Adoption::default();
    let dir = find_folder(repository)?;
    adoption.is_in_use = dir.is_some();
    let dir = dir.unwrap_or_default();
    if repository.root.join(&dir).join(CONFIG_FILE).exists() {
        repository.found("Ansible's settings", &dir.join(CONFIG_FILE));
    }
    inventories::adopt_plugins(repository, &dir, &mut adoption)?;
    if !adoption.is_in_use && !is_asked_for {
        if let Some(playbook) = playbooks(repository, &dir).first() {
            repository.found("a playbook, which `tfleet init --ansible` wires", playbook);
        }
        return Ok(adoption);
    }
    if !dir.as_os_str().is_empty() {
        adoption.settings["ansible"]["dir"] = json!(as_setting(&dir));
    }
    let mut playbook = USUAL_PLAYBOOKS[0].to_owned();
    if let Some(found) = find_playbook(repository, &dir)? {
        repository.found("the playbook", &found);
        playbook = as_setting(&paths::way(&repository.root.join(&dir), &repository.root.join(found)));
        if !USUAL_PLAYBOOKS.contains(&playbook.as_str()) || repository.chooser.answers.contains_key("--playbook") {
            adoption.settings["ansible"]["playbook"] = json!(playbook);
        }
    }
    inventories::adopt(repository, &dir, &playbook, &mut adoption)?;
    Ok(adoption)
}

/// The one with `ansible.cfg`, else one below the root that has playbooks and vars or an inventory for them.
fn find_folder(repository: &Repository) -> Result<Option<PathBuf>> {
    let mut folders = repository.folders_with(CONFIG_FILE);
    if folders.is_empty() {
        folders = repository
            .files
            .iter()
            .filter(|file| is_yaml(file))
            .map(|file| folder_of(file).to_owned())
            .collect();
        folders.sort();
        folders.dedup();
        let has_signs = |folder: &Path| {
            let signs = ["group_vars", "host_vars", "roles"]
                .into_iter()
                .chain(inventories::USUAL);
            folder.ends_with("ansible")
                || signs
                    .map(|name| repository.root.join(folder).join(name))
                    .any(|it| it.exists())
        };
        folders.retain(|folder| {
            !folder.as_os_str().is_empty() && has_signs(folder) && !playbooks(repository, folder).is_empty()
        });
    }
    // One within another is that of a role or a test.
    let all = folders.clone();
    folders.retain(|folder| !all.iter().any(|outer| outer != folder && folder.starts_with(outer)));
    repository.choose("Which folder does Ansible run in?", &folders, "--ansible-dir")
}

fn find_playbook(repository: &Repository, dir: &Path) -> Result<Option<PathBuf>> {
    let mut found = playbooks(repository, dir);
    for name in USUAL_PLAYBOOKS.into_iter().chain(["main.yml", "main.yaml"]) {
        if let Some(usual) = found
            .iter()
            .filter(|file| file.ends_with(name))
            .min_by_key(|file| file.iter().count())
        {
            found = vec![usual.clone()];
            break;
        }
    }
    repository.choose("Which playbook configures the hosts?", &found, "--playbook")
}

fn playbooks(repository: &Repository, dir: &Path) -> Vec<PathBuf> {
    let is_in_usual_place = |file: &Path| PLAYBOOK_FOLDERS.iter().any(|name| folder_of(file) == dir.join(name));
    let is_playbook = |file: &Path| {
        let text = files::read_text(&repository.root.join(file), limits::CONFIG_BYTES).unwrap_or_default();
        let plays = python::parse(&text, python::Reader::Ansible).unwrap_or_default();
        let mut keys = json::items(&plays).iter().flat_map(json::members).map(|(key, _)| key);
        keys.any(|key| key == "hosts" || key.ends_with("import_playbook"))
    };
    let candidates = repository
        .files
        .iter()
        .filter(|file| is_yaml(file) && is_in_usual_place(file));
    candidates.filter(|file| is_playbook(file)).cloned().collect()
}
