//! An `ansible.cfg` whose inventory is the fleet.

use tfleet_base::error::Result;
use tfleet_base::files::{FileMode, NewContent, paths};
use tfleet_base::shell;
use tfleet_config::settings::StepEntry;
use tfleet_config::{Project, Settings};

use super::config_file::ConfigFile;
use super::folder::{NAME, SCRIPT, SSH_ARGUMENT_KEYS};
use super::{folder, host_keys};
use crate::tool::{Edits, check_adapters};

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
        let wired = wire_config(text, trust.as_deref());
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

fn list_script(text: String) -> String {
    let mut config = ConfigFile::new(text);
    add_to_list(&mut config, "defaults", "inventory", SCRIPT);
    config.into_text()
}

/// Without `trust`, the inventory says how host keys are checked.
fn wire_config(text: String, trust: Option<&str>) -> String {
    let mut config = ConfigFile::new(text);
    if config.get("inventory", "enable_plugins").is_some() {
        add_to_list(&mut config, "inventory", "enable_plugins", "script");
    }
    // Otherwise a failing inventory is only a warning, and the play runs on no hosts with exit 0.
    if config.get("inventory", "any_unparsed_is_failed").is_none() {
        config.set("inventory", "any_unparsed_is_failed", "true");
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
    let list = config.get(section, key).unwrap_or_default();
    if list
        .split(',')
        .any(|listed| listed.trim().rsplit(['/', '.']).next() == Some(item))
    {
        return;
    }
    let longer = if list.is_empty() {
        item.to_owned()
    } else {
        format!("{list}, {item}")
    };
    config.set(section, key, &longer);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wiring_a_second_time_changes_nothing() {
        let wire = |text: &str| wire_config(list_script(text.to_owned()), Some("-o UserKnownHostsFile=a"));
        let once = wire("[defaults]\ninventory = hosts\n[inventory]\nenable_plugins = ini");
        assert!(once.starts_with(
            "[defaults]\ninventory = hosts, tfleet-inventory\n[inventory]\nenable_plugins = ini, script\n"
        ));
        assert_eq!(wire(&once), once);
    }
}
