//! Which of a repository's inventories become sources, and which `ansible.cfg` then lists.
//!
//! A static one stays in that list, since the `group_vars` beside it count only while it does.

use std::path::{Path, PathBuf};

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::{NewContent, paths};
use tfleet_base::{env, files, limits, shell};
use tfleet_config::{ENVIRONMENT_VARIABLE, layout};
use tfleet_inventory::declare::file;

use super::cloud_terraform;
use crate::ansible::config_file::ConfigFile;
use crate::ansible::folder::{CONFIG_FILE, SCRIPT};
use crate::ansible::is_yaml;
use crate::tool::repository::{
    Adoption, FoundSource, Repository, as_setting, environment_of, folder_of, is_usual_environment,
};

pub const USUAL: [&str; 10] = [
    "inventory",
    "inventories",
    "hosts",
    "inventory.ini",
    "inventory.yml",
    "inventory.yaml",
    "hosts.ini",
    "hosts.yml",
    "hosts.yaml",
    "environments",
];
/// Ansible takes an empty list for its own folder, and a missing one for `/etc/ansible/hosts`.
const NO_INVENTORY: &str = "/dev/null";

/// Turns the files of the cloud.terraform collection into sources and settings.
pub fn adopt_plugins(repository: &Repository, dir: &Path, adoption: &mut Adoption) -> Result<()> {
    let is_plugins = |file: &PathBuf| is_yaml(file) && cloud_terraform::is_its_file(&repository.root.join(file));
    let mut found: Vec<PathBuf> = repository.given.iter().map(PathBuf::from).filter(is_plugins).collect();
    adoption.taken = found.iter().map(|file| as_setting(file)).collect();
    if repository.given.is_empty() {
        let listed = listed(repository, dir)?;
        found = repository
            .files
            .iter()
            .filter(|file| file.starts_with(dir) && is_plugins(file))
            .cloned()
            .collect();
        if found
            .iter()
            .any(|file| listed.iter().any(|entry| file.starts_with(entry)))
        {
            found.retain(|file| {
                listed.iter().any(|entry| file.starts_with(entry))
                    || environment_of(file, &repository.environments).is_some()
            });
        } else if found
            .iter()
            .any(|file| environment_of(file, &repository.environments).is_none())
        {
            found =
                Vec::from_iter(repository.choose("Which inventory of cloud.terraform is in use?", &found, "--from")?);
        }
    }
    for file in found {
        repository.found("an inventory of cloud.terraform", &file);
        cloud_terraform::carry_over(repository, dir, &file, adoption)?;
        adoption.is_in_use = true;
    }
    Ok(())
}

pub fn adopt(repository: &Repository, dir: &Path, playbook: &str, adoption: &mut Adoption) -> Result<()> {
    let listed = listed(repository, dir)?;
    let mut entries: Vec<PathBuf> = listed.iter().flat_map(|entry| split(repository, entry)).collect();
    let mut unlisted = usual(repository, dir);
    unlisted.retain(|entry| {
        !entries
            .iter()
            .any(|known| entry.starts_with(known) || known.starts_with(entry))
    });
    for list in [&mut entries, &mut unlisted] {
        for entry in list.extract_if(.., |entry| is_for_other_environment(repository, dir, entry)) {
            log::info!(
                "{} is for an environment without Terraform code, and is left out",
                entry.display()
            );
        }
    }
    let (own, shared): (Vec<_>, Vec<_>) = unlisted
        .into_iter()
        .partition(|it| environment(repository, dir, it).is_some());
    entries.extend(own);
    if listed.is_empty() || repository.chooser.answers.contains_key("--inventory") {
        entries.extend(repository.choose("Which inventory lists further hosts?", &shared, "--inventory")?);
    }
    for entry in &entries {
        for from in readable_parts(repository, entry) {
            repository.found("an inventory", &from);
            adoption.sources.push(FoundSource {
                from: as_setting(&from),
                environment: environment(repository, dir, entry).cloned(),
                is_state: false,
            });
        }
    }
    let list = new_list(repository, dir, playbook, &entries, adoption);
    let old_list: Vec<String> = listed.iter().map(|entry| from_dir(repository, dir, entry)).collect();
    if list != old_list {
        let (path, text) = config_text(repository, dir)?;
        let mut config = ConfigFile::new(text.replace("\r\n", "\n"));
        config.set("defaults", "inventory", &list.join(", "));
        adoption.files.push(NewContent::public(
            path,
            files::with_line_ends_of(&text, &config.into_text()),
        ));
    }
    Ok(())
}

fn config_text(repository: &Repository, dir: &Path) -> Result<(PathBuf, String)> {
    let path = paths::way(Path::new("."), &repository.root.join(dir).join(CONFIG_FILE));
    let text = files::read_text_or_empty(&path, limits::CONFIG_BYTES)?;
    Ok((path, text))
}

/// Those that `ansible.cfg` names, from the root.
fn listed(repository: &Repository, dir: &Path) -> Result<Vec<PathBuf>> {
    let config = ConfigFile::new(config_text(repository, dir)?.1);
    let names = config
        .get("defaults", "inventory")
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    let names = names.filter(|name| !name.is_empty() && !name.ends_with(SCRIPT) && *name != NO_INVENTORY);
    let from_root = |name: &str| match env::expand_home(Path::new(name)) {
        path if path.is_absolute() => PathBuf::from(name),
        path => repository.way_to(&dir.join(path)),
    };
    Ok(names.map(from_root).collect())
}

fn usual(repository: &Repository, dir: &Path) -> Vec<PathBuf> {
    let is_usual = |name: &String| {
        let is_an_environments =
            !name.contains('.') && environment_of(Path::new(name), &repository.environments).is_some();
        USUAL.contains(&name.as_str()) || is_an_environments
    };
    let names = paths::names_in(&repository.root.join(dir)).into_iter().filter(is_usual);
    let mut found: Vec<PathBuf> = names.flat_map(|name| split(repository, &dir.join(name))).collect();
    found.retain(|entry| !repository.modules.iter().any(|module| module.starts_with(entry)));
    found.retain(|entry| {
        layout::is_inventory_folder(&repository.root.join(entry)) || repository.root.join(entry).is_file()
    });
    found
}

/// A folder that holds the inventories of several environments is not one inventory.
fn split(repository: &Repository, entry: &Path) -> Vec<PathBuf> {
    let folder = repository.root.join(entry);
    let inside = layout::inventory_files(&folder).into_iter();
    let mut parts: Vec<PathBuf> = inside
        .filter_map(|file| Some(entry.join(file.strip_prefix(&folder).ok()?.iter().next()?)))
        .collect();
    parts.dedup();
    let names_environment = |part: &PathBuf| {
        let name = Path::new(part.file_name().unwrap_or_default());
        environment_of(name, &repository.environments).is_some()
            || name
                .file_stem()
                .is_some_and(|stem| is_usual_environment(&stem.to_string_lossy()))
    };
    let is_for_environments = !repository.environments.is_empty() || entry.ends_with("inventories");
    if folder.is_dir() && is_for_environments && parts.iter().any(names_environment) {
        parts
    } else {
        vec![entry.to_owned()]
    }
}

fn environment<'a>(repository: &'a Repository, dir: &Path, entry: &Path) -> Option<&'a String> {
    environment_of(entry.strip_prefix(dir).unwrap_or(entry), &repository.environments)
}

/// Taken for one that serves all, it would put its hosts into every environment.
fn is_for_other_environment(repository: &Repository, dir: &Path, entry: &Path) -> bool {
    let path = entry.strip_prefix(dir).unwrap_or(entry).to_string_lossy();
    let names_one = path.split(['/', '.', '-', '_']).any(is_usual_environment);
    names_one && !repository.environments.is_empty() && environment(repository, dir, entry).is_none()
}

/// The entry if tfleet can read all of it, and else those of its files that it can. Ansible still reads the others.
fn readable_parts(repository: &Repository, entry: &Path) -> Vec<PathBuf> {
    let path = repository.root.join(entry);
    if entry.is_absolute() || entry.starts_with("..") || !path.exists() {
        return Vec::new();
    }
    let files = if path.is_dir() {
        layout::inventory_files(&path)
    } else {
        vec![path.clone()]
    };
    if path.is_dir() && file::read_folder(&path, &as_setting(entry).into()).is_ok() {
        return if files.is_empty() {
            Vec::new()
        } else {
            vec![entry.to_owned()]
        };
    }
    let mut readable = Vec::new();
    for path in files.iter().filter(|path| !cloud_terraform::is_its_file(path)) {
        let name = repository.way_to(path);
        let text = files::read_text(path, limits::DOCUMENT_BYTES);
        match text.and_then(|text| file::read(&text, &as_setting(&name).into())) {
            Ok(_) => readable.push(name),
            Err(error) => log::info!("{}, so only Ansible sees its hosts", error.message),
        }
    }
    readable
}

/// The list for `ansible.cfg`, in which no environment's inventory stands for all.
fn new_list(
    repository: &Repository,
    dir: &Path,
    playbook: &str,
    entries: &[PathBuf],
    adoption: &mut Adoption,
) -> Vec<String> {
    let (mut shared, mut own) = (Vec::new(), Vec::new());
    for entry in entries {
        let names = without_plugins(repository, entry)
            .into_iter()
            .map(|part| from_dir(repository, dir, &part));
        match environment(repository, dir, entry).filter(|_| repository.environments.len() > 1) {
            Some(environment) => own.extend(names.map(|name| (environment, name))),
            None => shared.extend(names),
        }
    }
    // Ansible expands variables in this setting.
    let pattern =
        |(name, path): &(&String, String)| path.replace(name.as_str(), &format!("${{{ENVIRONMENT_VARIABLE}}}"));
    let mut patterns: Vec<String> = own.iter().map(pattern).collect();
    patterns.sort();
    patterns.dedup();
    if patterns.len() * repository.environments.len() == own.len() && patterns.iter().all(|it| it.contains('$')) {
        return [shared, patterns].concat();
    }
    log::warn!("the inventories are not named as the environments are, so {CONFIG_FILE} can list none of them");
    for name in &repository.environments {
        let of_environment = own
            .iter()
            .filter(|(owner, _)| *owner == name)
            .map(|(_, path)| path.as_str());
        let inventories = shared.iter().map(String::as_str).chain(of_environment).chain([SCRIPT]);
        let arguments: Vec<&str> = inventories.flat_map(|path| ["-i", path]).chain([playbook]).collect();
        let by_hand = arguments.iter().map(|word| shell::quote_for_reading(word));
        log::info!(
            "by hand, run `{ENVIRONMENT_VARIABLE}={name} ansible-playbook {}`",
            Vec::from_iter(by_hand).join(" ")
        );
        adoption.settings["environments"][name]["steps"] = json!([{"ansible": arguments}]);
    }
    if shared.is_empty() {
        return vec![NO_INVENTORY.to_owned()];
    }
    shared
}

/// tfleet stands in for cloud.terraform, which would list each machine a second time.
fn without_plugins(repository: &Repository, entry: &Path) -> Vec<PathBuf> {
    let path = repository.root.join(entry);
    let mut files = if path.is_dir() {
        layout::inventory_files(&path)
    } else {
        vec![path]
    };
    if !files.iter().any(|file| cloud_terraform::is_its_file(file)) {
        return vec![entry.to_owned()];
    }
    let folder = repository.root.join(if repository.root.join(entry).is_dir() {
        entry
    } else {
        folder_of(entry)
    });
    files.retain(|file| !cloud_terraform::is_its_file(file));
    if files.is_empty() && folder.join("group_vars").exists() && !folder.join(CONFIG_FILE).exists() {
        log::warn!(
            "Ansible no longer finds {}; move it beside ansible.cfg",
            repository.way_to(&folder.join("group_vars")).display()
        );
    }
    files.iter().map(|file| repository.way_to(file)).collect()
}

fn from_dir(repository: &Repository, dir: &Path, entry: &Path) -> String {
    if entry.is_absolute() || entry.starts_with("~") {
        return as_setting(entry);
    }
    as_setting(&paths::way(&repository.root.join(dir), &repository.root.join(entry)))
}
