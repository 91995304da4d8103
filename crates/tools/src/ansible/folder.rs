//! The folder that Ansible runs in, and what its `ansible.cfg` names.

use std::path::{Path, PathBuf};
use std::process::Command;

use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::{bail, env};
use tfleet_config::settings::When;
use tfleet_config::{ENVIRONMENT_VARIABLE, Project};
use tfleet_process::Dependency;

use super::arguments::playbooks;
use super::config_file::ConfigFile;
use crate::ansible::folder;
use crate::tool::code::read;

pub const CONFIG_FILE: &str = "ansible.cfg";
/// Ansible takes an empty list for its own folder, and a missing one for `/etc/ansible/hosts`.
pub const NO_INVENTORY: &str = "/dev/null";
/// An inventory without hosts, which is listed in the place of one that the fleet stands in for.
pub const STAND_IN: &str = "no-hosts.ini";
const INVENTORY_VARIABLE: &str = "ANSIBLE_INVENTORY";

/// An absolute path.
pub fn dir(project: &Project) -> PathBuf {
    project.absolute(project.settings().ansible.dir())
}

pub fn command(project: &Project, program: &str) -> Result<Command> {
    refuse_other_inventory(project)?;
    let mut command = project.command(program)?;
    command.current_dir(dir(project));
    Ok(command)
}

/// One of Ansible's programs, which goes by the folder's own settings whatever the user's shell names.
pub fn command_in(dir: &Path, program: &str) -> Result<Command> {
    let mut command = Command::new(sibling(program)?);
    command
        .current_dir(dir)
        .env_remove("ANSIBLE_CONFIG")
        .env_remove(INVENTORY_VARIABLE);
    Ok(command)
}

/// The program of the same installation as `ansible-playbook`, which may not be on PATH itself.
pub fn sibling(program: &str) -> Result<String> {
    let beside = fs_err::canonicalize(ANSIBLE_PLAYBOOK.find()?)?.with_file_name(program);
    Ok(if beside.exists() {
        beside.display().to_string()
    } else {
        program.to_owned()
    })
}

/// Its hosts may have the names of ours, and Ansible would then reach those instead.
fn refuse_other_inventory(project: &Project) -> Result<()> {
    let Some((listed, chosen)) = env::var(INVENTORY_VARIABLE).zip(project.environment()) else {
        return Ok(());
    };
    for inventory in listed.split(',') {
        if let Some(owner) = project.other_environment_of(&path(project, inventory)) {
            bail!("{INVENTORY_VARIABLE} names an inventory of the environment `{owner}`, but `{chosen}` is chosen";
                "unset it");
        }
    }
    Ok(())
}

/// A path as Ansible takes it from an argument or a setting.
pub fn path(project: &Project, text: &str) -> PathBuf {
    let mut text = text.trim().to_owned();
    if let Some(name) = project.environment() {
        for variable in [
            format!("${{{ENVIRONMENT_VARIABLE}}}"),
            format!("${ENVIRONMENT_VARIABLE}"),
        ] {
            text = text.replace(&variable, name);
        }
    }
    project.absolute(dir(project).join(env::expand_home(Path::new(&text))))
}

pub fn config_path(project: &Project) -> PathBuf {
    path(project, env::var("ANSIBLE_CONFIG").as_deref().unwrap_or(CONFIG_FILE))
}

pub fn config(project: &Project) -> ConfigFile {
    ConfigFile::new(read(project, &config_path(project)))
}

/// A key such as `ssh_args`, from its variable or else from the settings.
pub fn ssh_setting(config: &ConfigFile, key: &str) -> Option<String> {
    let variable = env::var(&format!("ANSIBLE_{}", key.to_uppercase()));
    variable.or_else(|| config.get("ssh_connection", key))
}

/// Those that Ansible reads when it is given no `-i`.
pub fn inventories(project: &Project) -> Vec<PathBuf> {
    let listed = env::var(INVENTORY_VARIABLE).or_else(|| config(project).get("defaults", "inventory"));
    let listed = listed.unwrap_or_default();
    listed
        .split(',')
        .filter(|it| !it.trim().is_empty())
        .map(|it| path(project, it))
        .collect()
}

/// The arguments of each of the project's Ansible steps that configure, with the step's target.
pub fn steps(project: &Project) -> Vec<(Vec<String>, Option<&str>)> {
    let listed = project
        .settings()
        .steps
        .iter()
        .filter(|step| step.when() == When::Configure);
    let listed = listed.filter_map(|step| {
        Some((
            arguments_from_folder(project, step.ansible.as_ref()?),
            step.target.as_deref(),
        ))
    });
    let mut steps = Vec::from_iter(listed);
    if steps.is_empty() {
        let of_other_kind = project.settings().steps.iter().find_map(|step| step.ansible.clone());
        let arguments = of_other_kind.unwrap_or_else(|| Vec::from_iter(usual_playbook(project)));
        steps.push((arguments_from_folder(project, &arguments), None));
    }
    steps
}

pub fn first_step(project: &Project) -> Vec<String> {
    steps(project).remove(0).0
}

/// A step's arguments are as one would type them in Ansible's folder. A playbook may be named from the project's too.
pub fn arguments_from_folder(project: &Project, arguments: &[String]) -> Vec<String> {
    let named = playbooks(arguments);
    let from_folder = |word: &String| {
        let from_project = project.absolute(word);
        if named.contains(&word.as_str()) && !path(project, word).exists() && from_project.exists() {
            return paths::way(&dir(project), &from_project).display().to_string();
        }
        word.clone()
    };
    arguments.iter().map(from_folder).collect()
}

/// A path as seen from Ansible's folder. Ansible splits a limit at spaces and commas and a search path at colons, and
/// the project's own path may hold any.
pub fn way_to(project: &Project, path: &Path) -> String {
    paths::way(&dir(project), path).display().to_string()
}

pub(super) const NAME: &str = "ansible";

pub(super) const ANSIBLE_PLAYBOOK: Dependency = Dependency {
    program: "ansible-playbook",
    version_flag: "--version",
    fix: "install Ansible: pip install ansible-core",
};

pub(super) const USUAL_PLAYBOOKS: [&str; 4] = ["site.yml", "site.yaml", "playbook.yml", "playbook.yaml"];

/// That of a project which lists no steps.
pub(super) fn usual_playbook(project: &Project) -> Option<String> {
    let found = || {
        USUAL_PLAYBOOKS
            .into_iter()
            .find(|name| folder::path(project, name).exists())
    };
    project
        .settings()
        .ansible
        .playbook
        .clone()
        .or_else(|| found().map(str::to_owned))
}

/// It stands in Ansible's folder, so that Ansible finds the `group_vars` and `host_vars` there.
pub const SCRIPT: &str = "tfleet-inventory";

/// A var `ansible_ssh_common_args`, as in `group_vars`, replaces the first. The others then still name our host keys.
pub const SSH_ARGUMENT_KEYS: [&str; 4] = ["ssh_common_args", "ssh_extra_args", "sftp_extra_args", "scp_extra_args"];
