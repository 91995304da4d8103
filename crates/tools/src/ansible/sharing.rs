//! Lets Ansible use the connections that tfleet has already made in this run.

use std::path::PathBuf;
use std::process::Command;

use tfleet_base::env;
use tfleet_config::Project;
use tfleet_model::fleet::Fleet;

use super::arguments::playbooks;
use super::folder;
use super::folder::SSH_ARGUMENT_KEYS;
use crate::tool::code::read;
use crate::tool::{Code, StepContext};

pub const SOCKET_FOLDER_VARIABLE: &str = "ANSIBLE_SSH_CONTROL_PATH_DIR";
const PATH_VARIABLE: &str = "ANSIBLE_SSH_CONTROL_PATH";

/// Ansible takes the offer only if its own settings share connections, as they do by default.
pub fn offer_connections(context: &StepContext, arguments: &[String], command: &mut Command) {
    context.connector().offer_jump_connections(command);
    let Some(shared) = context.shared.filter(|shared| shared.keeps_hosts) else {
        return;
    };
    let project = context.project;
    let config = folder::config(project);
    let has_own_sockets = env::first(&[SOCKET_FOLDER_VARIABLE, PATH_VARIABLE]).is_some()
        || config.get("ssh_connection", "control_path").is_some()
        || config.get("ssh_connection", "control_path_dir").is_some();
    // A connection forwards the agent only if it was opened so, and ours are not.
    if has_own_sockets || vars_forward_agent(&context.loaded.fleet) || files_forward_agent(project, arguments) {
        return;
    }
    command.env(SOCKET_FOLDER_VARIABLE, shared.folder());
    command.env(PATH_VARIABLE, "%(directory)s/%%C");
}

fn vars_forward_agent(fleet: &Fleet) -> bool {
    let asks = |name: &str, value: &str| asks_for_agent(&format!("{name}={value}"));
    for key in SSH_ARGUMENT_KEYS.into_iter().chain(["ssh_args"]) {
        let name = format!("ansible_{key}");
        let mut vars = fleet.hosts.values().filter_map(|host| fleet.var(host, &name));
        let from_environment = env::var(&name.to_uppercase()).unwrap_or_default();
        if asks(&name, &from_environment) || vars.any(|var| asks(&name, &var.value.to_string())) {
            return true;
        }
    }
    false
}

fn files_forward_agent(project: &Project, arguments: &[String]) -> bool {
    let mut code = Code::new(project);
    code.add(folder::dir(project));
    for playbook in playbooks(arguments) {
        code.add(folder::path(project, playbook).with_file_name(""));
    }
    for inventory in folder::inventories(project) {
        code.add(inventory.with_file_name(""));
    }
    let may_have_settings = |file: &&PathBuf| {
        let is_in = |name: &str| file.iter().any(|step| step == name);
        !is_in("ansible_collections") && (super::is_yaml(file) || is_in("group_vars") || is_in("host_vars"))
    };
    let config = folder::config_path(project);
    let mut files = code.files.iter().filter(may_have_settings).chain([&config]);
    asks_for_agent(&arguments.join(" ")) || files.any(|file| asks_for_agent(&read(project, file)))
}

fn asks_for_agent(text: &str) -> bool {
    let is_flag = |line: &str| line.split([' ', '"', '\'', '=']).any(|word| word == "-A");
    text.lines().any(|line| {
        let lower = line.to_lowercase();
        lower.contains("forwardagent") || lower.contains("ssh") && is_flag(line)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agent_forwarding_is_found_in_both_spellings() {
        assert!(asks_for_agent("x: -o forwardagent=yes") && asks_for_agent("ssh_args = -C -A"));
        assert!(!asks_for_agent("shell: iptables -A INPUT"));
    }
}
