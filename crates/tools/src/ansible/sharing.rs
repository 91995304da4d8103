//! Lets Ansible use the connections that tfleet has already made in this run.

use std::process::Command;

use tfleet_base::env;
use tfleet_model::fleet::Fleet;

use super::folder::SSH_ARGUMENT_KEYS;
use super::{code, folder};
use crate::tool::StepContext;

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
    if has_own_sockets || vars_forward_agent(&context.loaded.fleet) || code::may_forward_agent(project, arguments) {
        return;
    }
    command.env(SOCKET_FOLDER_VARIABLE, shared.folder());
    command.env(PATH_VARIABLE, "%(directory)s/%%C");
}

fn vars_forward_agent(fleet: &Fleet) -> bool {
    let asks = |name: &str, value: &str| code::asks_for_agent(&format!("{name}={value}"));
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
