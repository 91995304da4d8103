//! An `ansible.cfg` whose inventory is the fleet.

use super::NAME;
use super::config_file::ConfigFile;
use crate::base::error::Result;
use crate::base::files::FileMode;
use crate::config::{PRIVATE_DIR, Project};
use crate::ssh::{KEEPALIVE, KNOWN_HOSTS};
use crate::tool::{Adapter, Edits};

/// It stands in the project's folder, so that Ansible finds the `group_vars` and `host_vars` there.
pub const SCRIPT: Adapter = Adapter {
    path: "tfleet-inventory",
    content: include_str!("../../adapters/tfleet-inventory"),
    mode: FileMode::Executable,
};

/// A var `ansible_ssh_common_args`, as in `group_vars`, replaces the first. The others then still name our host keys.
pub const SSH_ARGUMENT_KEYS: [&str; 4] = ["ssh_common_args", "ssh_extra_args", "sftp_extra_args", "scp_extra_args"];

pub fn is_wired(project: &Project) -> bool {
    SCRIPT.exists(project)
}

pub fn check_adapter(project: &Project) -> Result<String> {
    Adapter::check_all(&[SCRIPT], project, NAME)
}

pub fn wire(edits: &mut Edits) -> Result<()> {
    edits.install(&SCRIPT)?;
    edits.edit("ansible.cfg", |text| Ok(wire_config(text)))?;
    if let Err(error) = super::host_keys::check_config(edits.project) {
        log::warn!("{error}");
    }
    Ok(())
}

fn wire_config(text: String) -> String {
    let mut config = ConfigFile::new(text);
    add_to_list(&mut config, "defaults", "inventory", SCRIPT.path);
    if config.get("inventory", "enable_plugins").is_some() {
        add_to_list(&mut config, "inventory", "enable_plugins", "script");
    }
    // Otherwise a failing inventory is only a warning, and the play runs on no hosts with exit 0.
    if config.get("inventory", "any_unparsed_is_failed").is_none() {
        config.set("inventory", "any_unparsed_is_failed", "true");
    }
    let trust = format!(
        "-o UserKnownHostsFile={PRIVATE_DIR}/{KNOWN_HOSTS} -o StrictHostKeyChecking=accept-new \
        -o HashKnownHosts=no -o UpdateHostKeys=no -o {KEEPALIVE}"
    );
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
        let once = wire_config("[defaults]\ninventory = hosts\n[inventory]\nenable_plugins = ini".to_owned());
        assert!(once.starts_with(
            "[defaults]\ninventory = hosts, tfleet-inventory\n[inventory]\nenable_plugins = ini, script\n"
        ));
        assert_eq!(wire_config(once.clone()), once);
    }
}
