//! Whether Ansible could have anything to add. Asking it takes a second, and most projects declare it all.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tfleet_base::env;
use tfleet_base::files::paths;
use tfleet_model::fleet::{Entry, Field, Layers};
use walkdir::WalkDir;

use super::answer::shown;
use super::question::Question;
use crate::ansible::folder;
use crate::ansible::folder::SCRIPT;
use crate::ssh::arguments::options_in;
use crate::tool::code::read;

/// Keys under `[defaults]`, each with its variable.
const SETTINGS: [(&str, &str); 6] = [
    ("remote_user", "ANSIBLE_REMOTE_USER"),
    ("remote_port", "ANSIBLE_REMOTE_PORT"),
    ("private_key_file", "ANSIBLE_PRIVATE_KEY_FILE"),
    ("transport", "ANSIBLE_TRANSPORT"),
    ("vars_plugins", "ANSIBLE_VARS_PLUGINS"),
    ("vars_plugins_enabled", "ANSIBLE_VARS_ENABLED"),
];
const ARGUMENT_KEYS: [&str; 3] = ["ssh_args", "ssh_common_args", "ssh_extra_args"];
const OTHER_VARS: [&str; 3] = ["ansible_connection", "ansible_private_key", "ansible_ssh_private_key"];

/// The first place that may hold a connection setting.
pub fn first(question: &Question) -> Option<String> {
    in_settings(question)
        .or_else(|| in_fleet(question))
        .or_else(|| in_files(question))
}

fn var_names() -> Vec<String> {
    let of_fields = Field::ALL.into_iter().flat_map(Field::ansible_names).copied();
    let plain = of_fields.chain(OTHER_VARS).map(str::to_owned);
    plain.chain(ARGUMENT_KEYS.map(|key| format!("ansible_{key}"))).collect()
}

fn has_options(line: &str) -> bool {
    options_in(line).is_none_or(|options| !options.is_empty())
}

fn in_settings(question: &Question) -> Option<String> {
    if !question.variant.play.is_empty() {
        return Some("the login of a play".to_owned());
    }
    let config = folder::config(question.project);
    for (key, variable) in SETTINGS {
        if config.get("defaults", key).is_some() || env::var(variable).is_some() {
            return Some(format!("the setting `{key}`"));
        }
    }
    for key in ARGUMENT_KEYS {
        if folder::ssh_setting(&config, key).is_some_and(|line| has_options(&line)) {
            return Some(format!("the setting `{key}`"));
        }
    }
    let names = var_names();
    let says_more = |(flag, value): &&(&str, String)| match *flag {
        "--extra-vars" => value.starts_with('@') || names.iter().any(|name| value.contains(name)),
        _ => !flag.contains("vault") && *flag != "--inventory",
    };
    question
        .variant
        .options
        .iter()
        .find(says_more)
        .map(|(flag, _)| format!("the step's `{flag}`"))
}

/// What the fleet declares and tfleet cannot work out alone.
fn in_fleet(question: &Question) -> Option<String> {
    let fleet = &question.loaded.fleet;
    let evaluates_templates = question.project.settings().ansible.templates;
    let needs_ansible = |var: &&Entry| match var.value.as_str() {
        Some(text) if text.contains("{{") => var.is_ansibles || evaluates_templates,
        Some(text) => var.key.ends_with("_args") && has_options(text),
        None => var.value.is_object(),
    };
    // Nearly always no declaration has such a value, which is quicker to see than what each host inherits.
    let declared = fleet.all_var_layers().flat_map(Layers::entries);
    let of_ansible = declared.filter(|var| var.key.starts_with("ansible_"));
    let uncertain: HashSet<&str> = of_ansible.filter(needs_ansible).map(|var| &*var.key).collect();
    let mut names = var_names();
    names.retain(|name| uncertain.contains(name.as_str()));
    for host in question.hosts {
        if let Some(var) = names
            .iter()
            .filter_map(|name| fleet.var(host, name))
            .find(needs_ansible)
        {
            return Some(format!("`{}` from {}", var.key, var.origin));
        }
    }
    None
}

fn in_files(question: &Question) -> Option<String> {
    let project = question.project;
    let names = var_names();
    let is_source = |file: &Path| {
        let mut sources = project.sources().iter().filter_map(|source| source.path());
        let is_vars = file.iter().any(|step| step == "group_vars" || step == "host_vars");
        !is_vars && sources.any(|source| paths::resolved(file).starts_with(paths::resolved(source)))
    };
    let may_hold_one = |file: &PathBuf| {
        let text = read(project, file);
        let is_opaque = text.starts_with("$ANSIBLE_VAULT") || text.starts_with("#!") || text.contains("plugin:");
        let is_plugin = file.iter().any(|step| step == "vars_plugins");
        is_opaque || is_plugin || names.iter().any(|name| text.contains(name))
    };
    let inventories = question.inventories();
    let beside = inventories.iter().filter_map(|inventory| inventory.parent());
    let folders = beside.chain([question.variant.playbook_dir.as_path()]);
    let of_vars = folders.flat_map(|folder| ["group_vars", "host_vars", "vars_plugins"].map(|name| folder.join(name)));
    let roots: Vec<PathBuf> = of_vars.chain(inventories.iter().cloned()).collect();
    let files = roots
        .iter()
        .flat_map(|root| WalkDir::new(root).follow_links(true))
        .flatten();
    let mut files = files
        .map(|entry| entry.into_path())
        .filter(|file| file.is_file() && !file.ends_with(SCRIPT));
    let found = files.find(|file| !is_source(file) && may_hold_one(file))?;
    Some(shown(project, &found.to_string_lossy()))
}
