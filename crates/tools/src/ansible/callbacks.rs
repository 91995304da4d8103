//! Gives a playbook run our callback plugins, and what they need to know.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::files::Scratch;
use tfleet_base::{digest, files, json, limits};

use super::config_dump::ConfigDump;
use super::folder;
use crate::tool::{StepContext, StepRequest, notifications};

const PLUGINS: [(&str, &str); 5] = [
    ("watch", include_str!("../../../../adapters/ansible/tfleet_watch.py")),
    (
        "results",
        include_str!("../../../../adapters/ansible/tfleet_results.py"),
    ),
    (
        "handlers",
        include_str!("../../../../adapters/ansible/tfleet_handlers.py"),
    ),
    ("marks", include_str!("../../../../adapters/ansible/tfleet_marks.py")),
    ("vault", include_str!("../../../../adapters/ansible/tfleet_vault.py")),
];

/// `events` is the file in which the run is written down.
pub fn install(
    context: &StepContext,
    request: &StepRequest,
    settings: &ConfigDump,
    scratch: &Scratch,
    events: &Path,
    command: &mut Command,
) -> Result<()> {
    let project = context.project;

    for (name, source) in PLUGINS {
        scratch.write(&format!("callbacks/tfleet_{name}.py"), source)?;
    }
    // The variable replaces Ansible's own search path, so it repeats that.
    let mut folders = settings.callback_folders()?;
    folders.push(folder::way_to(project, &scratch.path("callbacks")));
    command.env("ANSIBLE_CALLBACK_PLUGINS", folders.join(":"));
    command.env("TFLEET_ANSIBLE_EVENTS", events);

    let mut notified = BTreeMap::new();
    for host in request.hosts {
        notified.insert(&*host.name, notifications::file(project, host)?);
    }
    command.env(
        "TFLEET_ANSIBLE_NOTIFIED",
        scratch.write("notified", serde_json::to_string(&notified)?)?,
    );

    // A task may be delegated to a host that is not among the step's.
    let hosts = context.loaded.fleet.hosts.values();
    let marks: BTreeMap<&str, String> = hosts
        .filter_map(|host| Some((&*host.name, context.mark(host)?)))
        .collect();
    let run = digest::random_token()?;
    let given = json!({"marks": marks, "run": run, "await": context.awaiting("MARK", &run)?});
    command.env("TFLEET_ANSIBLE_MARKS", scratch.write("marks", given.to_string())?);
    Ok(())
}

/// By the host, a handler that an earlier run notified and that this run could not find.
pub fn lost_handlers(scratch: &Scratch) -> Result<BTreeMap<String, String>> {
    let lines = files::read_text_or_empty(&scratch.path("notified.lost"), limits::DOCUMENT_BYTES)?;
    lines.lines().map(json::parse::<(String, String)>).collect()
}
