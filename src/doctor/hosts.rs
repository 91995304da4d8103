//! The checks of each host: its address, its key, and a real login.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_base::wording::count;
use tfleet_base::{bail, error};
use tfleet_model::fleet::{Field, Host};
use tfleet_tools::ssh::{self, Connector, has_changed_key};
use tfleet_tools::tool::Finding;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);

pub fn addresses(connector: Connector) -> Result<String> {
    let fleet = connector.fleet;
    // Behind different jump hosts, one address is two machines.
    let mut by_route: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for host in fleet.hosts.values().filter(|host| fleet.uses_ssh(host)) {
        if let Some(endpoint) = fleet.as_reached(host).endpoint() {
            let proxy = format!("{:?}", connector.other_proxy(host)?);
            by_route
                .entry((endpoint, host.text(Field::Jump), proxy))
                .or_default()
                .push(&host.name);
        }
    }
    let mut shared = Vec::new();
    for ((endpoint, ..), names) in by_route {
        if names.len() > 1 {
            shared.push(format!("{} share {endpoint}", names.join(" and ")));
        }
    }
    if !shared.is_empty() {
        bail!("duplicate address: {}", shared.join("; ");
            "correct the declarations, or run `tfleet state refresh` if one is stale");
    }
    Ok("no two hosts share one".to_owned())
}

pub fn key_files(connector: Connector) -> Vec<Finding> {
    let mut files = BTreeSet::new();
    for host in connector.fleet.hosts.values() {
        // A key that cannot be written out shows at the login.
        if let Ok(Some(file)) = connector.identity(connector.fleet.as_reached(host)) {
            files.insert(file);
        }
    }
    files
        .iter()
        .map(|file| Finding::new("key file", key_file(file)))
        .collect()
}

fn key_file(file: &Path) -> Result<String> {
    let name = file.display();
    let metadata = file.metadata().map_err(|error| {
        error!("{name}: {error}"; "put the key there, or correct the host's identity file").caused_by(error)
    })?;
    let mode = metadata.permissions().mode() & 0o777;
    if mode & 0o077 != 0 {
        bail!("{name} has mode {mode:o}, and ssh refuses a key that others can read"; "chmod 600 {name}");
    }
    Ok(name.to_string())
}

/// An error for each host that refuses, and one line for all that do not.
pub fn logins(connector: Connector) -> Vec<Finding> {
    let mut hosts = connector.fleet.sorted();
    hosts.retain(|host| connector.fleet.uses_ssh(host));
    let parallel = connector.project.settings().ssh.parallel();
    let mut findings = Vec::new();
    for result in in_parallel(&hosts, parallel, |host| login(connector, host)) {
        if let Err(error) = result {
            findings.push(Finding::new("login", Err(error)));
        }
    }
    let reached = hosts.len() - findings.len();
    if reached > 0 {
        findings.push(Finding::new(
            "login",
            Ok(format!("{reached} of {}", count(hosts.len(), "host"))),
        ));
    }
    findings
}

fn login(connector: Connector, host: &Host) -> Result<()> {
    let finished = ssh::login::ask(connector, host, ssh::login::NO_QUESTION, LOGIN_TIMEOUT)?;
    if finished.success() {
        return Ok(());
    }
    let error = error!("{}: {}", host.name, connector.explain_failure(host, &finished));
    // That error comes with its own fix.
    if has_changed_key(&finished) {
        return Err(error);
    }
    Err(error.hint(format!(
        "check its address, port, user and key: `tfleet explain {}`",
        host.name
    )))
}
