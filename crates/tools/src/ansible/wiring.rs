//! An `ansible.cfg` whose inventory is the fleet.

use std::path::PathBuf;

use tfleet_base::error::Result;
use tfleet_base::files::{FileMode, NewContent, paths};
use tfleet_base::shell;
use tfleet_config::settings::StepEntry;
use tfleet_config::{ENVIRONMENT_VARIABLE, Project, Settings, Source, layout};
use tfleet_inventory::load::Loaded;

use super::config_file::ConfigFile;
use super::folder::{NAME, SCRIPT, SSH_ARGUMENT_KEYS};
use super::{folder, host_keys, listing};
use crate::tool::{Edits, check_adapters};

/// Without it a failing inventory is only a warning, and the play runs on no hosts with exit 0.
const STRICT: &str = "any_unparsed_is_failed";
const OWN_FOLDER: &str = r#""$(dirname "$0")""#;

pub fn is_wired(project: &Project) -> bool {
    folder::dir(project).join(SCRIPT).exists()
}

fn script(project: &Project) -> NewContent {
    let mut text = include_str!("../../../../adapters/tfleet-inventory").to_owned();
    let to_project = paths::way(&folder::dir(project), project.dir()).display().to_string();
    if !to_project.is_empty() {
        text = text.replace(
            OWN_FOLDER,
            &format!("{OWN_FOLDER}/{}", shell::quote_for_reading(&to_project)),
        );
    }
    NewContent {
        path: project.path(folder::dir(project).join(SCRIPT)),
        text,
        mode: FileMode::Executable,
    }
}

pub fn check_adapter(project: &Project) -> Result<String> {
    check_adapters(&[script(project)], NAME)
}

pub fn wire(edits: &mut Edits) -> Result<()> {
    let project = edits.project;
    edits.put(script(project));
    edits.edit(folder::path(project, folder::CONFIG_FILE), |text| {
        let trust = host_keys::fit_in_config(project.settings()).then(|| host_keys::for_config(project));
        let text = if is_named_by_each_environment(project.settings()) {
            text
        } else {
            list_script(text)
        };
        let is_strict =
            ConfigFile::new(text.clone()).get("inventory", STRICT).is_some() || others_are_parsed(project, &text);
        let wired = wire_config(text, trust.as_deref(), is_strict);
        if let Err(error) = host_keys::check_text(project, wired.clone()) {
            log::warn!("{error}");
        }
        Ok(wired)
    })
}

/// Then `ansible.cfg` must not list it. A run without `-i` would reach the hosts, and miss their `group_vars`.
fn is_named_by_each_environment(settings: &Settings) -> bool {
    let names_script = |step: &StepEntry| step.ansible.iter().flatten().any(|word| word == SCRIPT);
    let environments = &settings.environments;
    !environments.is_empty() && environments.values().all(|it| it.steps.iter().any(names_script))
}

/// Whether Ansible reads each other inventory without a warning, which [`STRICT`] would turn into an error.
fn others_are_parsed(project: &Project, text: &str) -> bool {
    let environments = project.settings().environments.keys();
    let variable = format!("${{{ENVIRONMENT_VARIABLE}}}");
    let mut others = Vec::new();
    for entry in ConfigFile::new(text.to_owned()).list("defaults", "inventory") {
        if entry.contains(&variable) {
            others.extend(environments.clone().map(|name| entry.replace(&variable, name)));
        } else {
            others.push(entry);
        }
    }
    others.retain(|entry| {
        ![SCRIPT, folder::NO_INVENTORY, folder::STAND_IN]
            .iter()
            .any(|it| entry.ends_with(it))
    });
    let others = Vec::from_iter(others.iter().map(|entry| folder::path(project, entry)));
    let is_parsed = match listing::command(&folder::dir(project), &others) {
        Ok(mut command) if !others.is_empty() => {
            command
                .env(listing::STRICT_VARIABLE, "true")
                .env("ANSIBLE_VARS_ENABLED", "none");
            listing::run(command).is_ok()
        }
        _ => others.iter().all(|path| path.exists()),
    };
    if !is_parsed {
        log::warn!(
            "Ansible cannot read all that `inventory` in ansible.cfg lists, so `{STRICT}` is not set; \
             once it can, run `tfleet init` again"
        );
    }
    is_parsed
}

/// Whether Ansible would have hosts without a state: those of the fleet's files, or of an inventory that only it reads.
pub fn has_hosts_without_state(project: &Project, loaded: &Loaded) -> bool {
    let sources = Vec::from_iter(project.sources().iter().filter_map(Source::path).map(paths::resolved));
    let others = folder::inventories(project).into_iter().map(|it| paths::resolved(&it));
    let mut files = others.flat_map(|it| {
        if it.is_dir() {
            layout::inventory_files(&it)
        } else {
            vec![it]
        }
    });
    let is_only_ansibles = |file: &PathBuf| {
        let is_ours = file.ends_with(SCRIPT) || file.ends_with(folder::STAND_IN);
        file.is_file()
            && !is_ours
            && !sources
                .iter()
                .any(|source| source.starts_with(file) || file.starts_with(source) && source != project.dir())
    };
    let is_listed = |source: &PathBuf| {
        folder::inventories(project)
            .iter()
            .any(|it| source.starts_with(paths::resolved(it)))
    };
    !loaded.fleet.hosts.is_empty() && sources.iter().any(is_listed) || files.any(|file| is_only_ansibles(&file))
}

fn list_script(text: String) -> String {
    let mut config = ConfigFile::new(text);
    add_to_list(&mut config, "defaults", "inventory", SCRIPT);
    config.into_text()
}

/// Without `trust`, the inventory says how host keys are checked.
fn wire_config(text: String, trust: Option<&str>, is_strict: bool) -> String {
    let mut config = ConfigFile::new(text);
    if config.get("inventory", "enable_plugins").is_some() {
        add_to_list(&mut config, "inventory", "enable_plugins", "script");
    }
    // The lesser one fails a run in which no inventory can be read.
    let strictness = if is_strict { STRICT } else { "unparsed_is_failed" };
    if config.get("inventory", strictness).is_none() {
        config.set("inventory", strictness, "true");
    }
    let Some(trust) = trust else { return config.into_text() };
    for key in SSH_ARGUMENT_KEYS {
        let users = config.get("ssh_connection", key).unwrap_or_default();
        if !users.contains("UserKnownHostsFile") {
            // In ssh the first value of an option wins, so the user's own stay in force.
            let both = format!("{users} {trust}");
            config.set("ssh_connection", key, both.trim_start());
        }
    }
    config.into_text()
}

/// An item counts as listed with a folder or a collection before it too.
fn add_to_list(config: &mut ConfigFile, section: &str, key: &str, item: &str) {
    let mut list = config.list(section, key);
    if !list.iter().any(|listed| listed.rsplit(['/', '.']).next() == Some(item)) {
        list.push(item.to_owned());
        config.set(section, key, &list.join(", "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wiring_a_second_time_changes_nothing() {
        let wire = |text: &str| wire_config(list_script(text.to_owned()), Some("-o UserKnownHostsFile=a"), true);
        let once = wire("[defaults]\ninventory = hosts\n[inventory]\nenable_plugins = ini");
        assert!(once.starts_with(
            "[defaults]\ninventory = hosts, tfleet-inventory\n[inventory]\nenable_plugins = ini, script\n"
        ));
        assert_eq!(wire(&once), once);
    }
}
