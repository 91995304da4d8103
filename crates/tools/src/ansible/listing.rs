//! What `ansible-inventory` sees of some inventories.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::wording::one_line;
use tfleet_base::yaml::python::UNSAFE;
use tfleet_base::{bail, json};
use tfleet_model::fleet::{ALL, UNGROUPED};
use tfleet_process::Job;

use super::folder;

/// An inventory plugin may ask a cloud.
const TIMEOUT: Duration = Duration::from_secs(120);
pub const STRICT_VARIABLE: &str = "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED";

#[derive(Default)]
pub struct ListedHost {
    /// Also those that hold it through a child.
    pub groups: BTreeSet<String>,
    pub vars: Map<String, Value>,
}

pub type Listing = BTreeMap<String, ListedHost>;

/// Without `inventories`, it takes those of its settings.
pub fn command(dir: &Path, inventories: &[PathBuf]) -> Result<Command> {
    let mut command = folder::command_in(dir, "ansible-inventory")?;
    command.env("ANSIBLE_ASK_VAULT_PASS", "false").arg("--list");
    for inventory in inventories {
        command.arg("--inventory").arg(inventory);
    }
    Ok(command)
}

pub fn run(command: Command) -> Result<Listing> {
    let finished = Job::new(command).timeout(TIMEOUT).run()?;
    if !finished.success() {
        // The lines after the first error quote files, which may hold secrets.
        let said = console::strip_ansi_codes(&finished.stderr);
        let said = said.lines().find(|line| line.contains("ERROR")).unwrap_or_default();
        bail!(
            "`ansible-inventory --list` fails with {}",
            one_line(&finished.ending_with_last_line(said))
        );
    }
    let printed = String::from_utf8_lossy(&finished.stdout);
    Ok(hosts_in(json::parse(&console::strip_ansi_codes(&printed))?))
}

fn hosts_in(mut printed: Value) -> Listing {
    let mut hosts = Listing::new();
    for (group, _) in json::members(&printed) {
        let (mut pending, mut seen) = (vec![group.as_str()], BTreeSet::new());
        while let Some(inner) = pending.pop() {
            for name in json::strings_in(&printed[inner]["hosts"]) {
                let host = hosts.entry(name.to_owned()).or_default();
                host.groups
                    .extend((![ALL, UNGROUPED].contains(&&**group)).then(|| group.clone()));
            }
            pending.extend(json::strings_in(&printed[inner]["children"]).filter(|child| seen.insert(*child)));
        }
    }
    for (name, host) in &mut hosts {
        if let Value::Object(vars) = without_marks(printed["_meta"]["hostvars"][name].take()) {
            host.vars = vars;
        }
    }
    hosts
}

/// A text is the same whether or not Ansible trusts it as a template.
fn without_marks(value: Value) -> Value {
    match value {
        Value::Object(mut map) if map.contains_key(UNSAFE) => map[UNSAFE].take(),
        Value::Object(map) => map.into_iter().map(|(key, it)| (key, without_marks(it))).collect(),
        Value::Array(list) => list.into_iter().map(without_marks).collect(),
        other => other,
    }
}
