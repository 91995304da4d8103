//! Settings in `ansible.cfg` that let Ansible past the project's host keys.

use super::config_file::ConfigFile;
use super::wiring::SSH_ARGUMENT_KEYS;
use crate::base::error::{Result, bail};
use crate::base::{env, files, limits};
use crate::config::{PRIVATE_DIR, Project};
use crate::fleet::Fleet;

/// Ansible takes any other text for false, even `"True"` and `True # comment`.
const ANSIBLE_TRUE: [&str; 6] = ["true", "yes", "on", "1", "y", "t"];
const SSH_FALSE: [&str; 3] = ["no", "off", "false"];

pub fn check_config(project: &Project) -> Result<String> {
    let file = project.path("ansible.cfg");
    let config = ConfigFile::new(files::read_text_or_empty(&file, limits::CONFIG_BYTES)?);
    for variable in ["ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_SSH_HOST_KEY_CHECKING"] {
        if env::var(variable).is_some_and(|value| is_off(&value)) {
            bail!("{variable} turns host key checking off"; "unset it");
        }
    }
    for section in ["defaults", "ssh_connection"] {
        if config.get(section, "host_key_checking").is_some_and(is_off) {
            bail!("`host_key_checking` in {} turns host key checking off", file.display();
                "remove that line; tfleet accepts the keys of new and replaced machines by itself");
        }
    }
    for key in ["ssh_args"].into_iter().chain(SSH_ARGUMENT_KEYS) {
        if let Some(option) = config.get("ssh_connection", key).and_then(bypassing_option) {
            bail!("`{option}` under `{key}` in {} turns host key checking off, or away from the project's keys",
                file.display(); "remove that option, and run `tfleet init --ansible`");
        }
    }
    for key in SSH_ARGUMENT_KEYS {
        if !config
            .get("ssh_connection", key)
            .is_some_and(|value| value.contains("UserKnownHostsFile"))
        {
            bail!("`{key}` in {} does not name the project's host keys", file.display(); "run `tfleet init --ansible`");
        }
    }
    Ok("checked against the project's list".to_owned())
}

/// A declared key is checked whatever the host's vars say of ssh's options.
pub fn check_vars(fleet: &Fleet) -> Result<()> {
    for host in fleet.hosts.values() {
        let switches = ["ansible_host_key_checking", "ansible_ssh_host_key_checking"];
        for var in switches.into_iter().filter_map(|name| fleet.var(host, name)) {
            if var.value == false
                || var
                    .value
                    .as_str()
                    .is_some_and(|text| !text.contains("{{") && is_off(text))
            {
                bail!("{}: `{}` turns host key checking off for {}", var.origin, var.key, host.name; "remove it");
            }
        }
        if let Some(var) = fleet
            .var(host, "ansible_ssh_common_args")
            .filter(|_| !host.has_pinned_key())
            && let Some(option) = var.value.as_str().and_then(bypassing_option)
        {
            bail!("{}: `{option}` turns host key checking off for {}", var.origin, host.name; "remove that option");
        }
    }
    Ok(())
}

fn is_off(value: &str) -> bool {
    !ANSIBLE_TRUE.contains(&value.trim().to_lowercase().as_str())
}

/// The first of ssh's options that accepts any key, or looks for keys elsewhere.
fn bypassing_option(arguments: &str) -> Option<String> {
    let own_list = format!("{PRIVATE_DIR}/known_hosts");
    for word in shlex::split(arguments)? {
        let option = word.strip_prefix("-o").unwrap_or(&word);
        let Some((name, value)) = option.split_once(['=', ' ']) else {
            continue;
        };
        let is_false = SSH_FALSE.contains(&value.trim().trim_matches('"').to_lowercase().as_str());
        let accepts_any = name.eq_ignore_ascii_case("StrictHostKeyChecking") && is_false;
        let looks_elsewhere = name.eq_ignore_ascii_case("UserKnownHostsFile") && !value.ends_with(&own_list);
        if accepts_any || looks_elsewhere {
            return Some(option.to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_bypasses_the_keys_is_found_in_every_spelling() {
        for (arguments, option) in [
            ("-C -o StrictHostKeyChecking=no", "StrictHostKeyChecking=no"),
            ("-ostricthostkeychecking=OFF", "stricthostkeychecking=OFF"),
            ("-o 'UserKnownHostsFile /dev/null'", "UserKnownHostsFile /dev/null"),
        ] {
            assert_eq!(bypassing_option(arguments).as_deref(), Some(option));
        }
    }

    #[test]
    fn our_own_options_bypass_nothing() {
        let ours = "-o UserKnownHostsFile=.tfleet/known_hosts -o StrictHostKeyChecking=accept-new";
        assert_eq!(bypassing_option(ours), None);
    }
}
