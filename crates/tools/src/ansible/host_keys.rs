//! How Ansible is made to check the project's host keys, and the settings that let it past them.

use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::{bail, env, files, limits, shell};
use tfleet_config::{PRIVATE_DIR, Project, Settings};
use tfleet_model::fleet::Fleet;

use super::config_file::ConfigFile;
use super::folder;
use super::folder::SSH_ARGUMENT_KEYS;
use super::sharing::SOCKET_FOLDER_VARIABLE;
use crate::ssh;
use crate::ssh::arguments::bypassing_option;
use crate::ssh::{KEEPALIVE, KNOWN_HOSTS};

/// The var with the name that a host's key is recorded under.
pub const ALIAS_VAR: &str = "tfleet_host_key_alias";
/// Ansible takes any other text for false, even `"True"` and `True # comment`.
const ANSIBLE_TRUE: [&str; 6] = ["true", "yes", "on", "1", "y", "t"];

/// Whether the same options serve every run, so that `ansible.cfg` can hold them.
pub fn fit_in_config(settings: &Settings) -> bool {
    settings.environments.is_empty() && settings.ssh.known_hosts.is_none() && !settings.ssh.strict
}

/// The options for `ansible.cfg`, which is committed and so cannot hold an absolute path.
pub fn for_config(project: &Project) -> String {
    let file = paths::way(&folder::dir(project), &project.dir().join(PRIVATE_DIR)).join(KNOWN_HOSTS);
    format!(
        "-o UserKnownHostsFile={} -o StrictHostKeyChecking=accept-new -o HashKnownHosts=no -o UpdateHostKeys=no \
        -o {KEEPALIVE}",
        file.display()
    )
}

/// The vars for `all` that replace those options where they are wrong. Each is a template.
pub fn for_inventory(project: &Project) -> Result<Vec<(String, String)>> {
    if fit_in_config(project.settings()) && paths::is_same(&folder::dir(project), ".".as_ref()) {
        return Ok(Vec::new());
    }
    let mut options = ssh::key_checking(project, !project.settings().ssh.strict)?;
    options.push(KEEPALIVE.to_owned());
    let trust = shell::join(ssh::as_arguments(&options))?;
    let (config, written) = (folder::config(project), for_config(project));
    let mut vars = Vec::new();
    for key in SSH_ARGUMENT_KEYS {
        let own = folder::ssh_setting(&config, key).unwrap_or_default();
        // Left alone, it still serves `--ssh-common-args`, which a var would beat.
        if key == "ssh_common_args" && !own.contains(KNOWN_HOSTS) {
            continue;
        }
        let without_keepalive = written.trim_end_matches(KEEPALIVE).trim_end_matches(" -o ");
        let mut line = as_template(format!("{} {trust}", own.replace(without_keepalive, "")).trim_start());
        if project.environment_in_shared_known_hosts().is_some() {
            line += &format!("{{% if {ALIAS_VAR} is defined %}} -o HostKeyAlias={{{{ {ALIAS_VAR} }}}}{{% endif %}}");
        }
        vars.push((format!("ansible_{key}"), line));
    }
    // A connection that is still open checks no key, and two environments may use one private address.
    if let Some(environment) = project.environment()
        && env::var(SOCKET_FOLDER_VARIABLE).is_none()
    {
        let sockets = config
            .get("ssh_connection", "control_path_dir")
            .unwrap_or_else(|| "~/.ansible/cp".to_owned());
        vars.push((
            "ansible_control_path_dir".to_owned(),
            format!("{sockets}/{environment}"),
        ));
    }
    Ok(vars)
}

/// The template that gives this very text.
pub fn as_template(text: &str) -> String {
    if text.contains('{') {
        return format!("{{% raw %}}{text}{{% endraw %}}");
    }
    text.to_owned()
}

pub fn check_config(project: &Project) -> Result<String> {
    let file = project.path(folder::path(project, folder::CONFIG_FILE));
    check_text(project, files::read_text_or_empty(&file, limits::CONFIG_BYTES)?)
}

pub fn check_text(project: &Project, text: String) -> Result<String> {
    let file = project.path(folder::path(project, folder::CONFIG_FILE));
    let config = ConfigFile::new(text);
    for variable in ["ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_SSH_HOST_KEY_CHECKING"] {
        if env::var(variable).is_some_and(|value| is_off(&value)) {
            bail!("{variable} turns host key checking off"; "unset it");
        }
    }
    for section in ["defaults", "ssh_connection"] {
        if config.get(section, "host_key_checking").is_some_and(|it| is_off(&it)) {
            bail!("`host_key_checking` in {} turns host key checking off", file.display();
                "remove that line; tfleet accepts the keys of new and replaced machines by itself");
        }
    }
    for key in ["ssh_args"].into_iter().chain(SSH_ARGUMENT_KEYS) {
        if let Some(option) = config.get("ssh_connection", key).and_then(|it| bypassing_option(&it)) {
            bail!("`{option}` under `{key}` in {} turns host key checking off, or away from the project's keys",
                file.display(); "remove that option, and run `tfleet init --ansible`");
        }
    }
    for key in SSH_ARGUMENT_KEYS
        .into_iter()
        .filter(|_| fit_in_config(project.settings()))
    {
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

pub fn is_off(value: &str) -> bool {
    !ANSIBLE_TRUE.contains(&value.trim().to_lowercase().as_str())
}
