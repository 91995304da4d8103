//! Where a host's key is recorded, under which name, and whether a first one is accepted.

use std::path::PathBuf;

use tfleet_base::digest;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_model::fleet::{Field, Host};

use super::arguments::quote_path;
use super::{Connector, KNOWN_HOSTS};

/// The file that `[ssh] known_hosts` names, or else the private one.
pub fn known_hosts_file(project: &Project) -> PathBuf {
    match &project.settings().ssh.known_hosts {
        Some(file) => project.path(file),
        None => project.private(KNOWN_HOSTS),
    }
}

/// The options that check a key against the project's list.
pub fn key_checking(project: &Project, accepts_first_key: bool) -> Result<Vec<String>> {
    let known_hosts = std::path::absolute(known_hosts_file(project))?;
    let strictness = if accepts_first_key { "accept-new" } else { "yes" };
    Ok(vec![
        format!("UserKnownHostsFile={}", quote_path(&known_hosts)?),
        format!("StrictHostKeyChecking={strictness}"),
        "HashKnownHosts=no".to_owned(),
        "UpdateHostKeys=no".to_owned(),
    ])
}

impl Connector<'_> {
    /// Checks the host's key against the project's own list. A changed one is always refused.
    pub fn trust(&self, host: &Host) -> Result<Vec<String>> {
        let mut options = key_checking(self.project, self.accepts_first_key(Some(host)))?;
        options.extend(self.key_alias_option(host));
        Ok(options)
    }

    pub fn key_alias_option(&self, host: &Host) -> Option<String> {
        self.key_alias(host).map(|name| format!("HostKeyAlias={name}"))
    }

    /// `None` stands for a jump host outside the fleet.
    pub fn accepts_first_key(&self, host: Option<&Host>) -> bool {
        let is_strict = self.project.settings().ssh.strict && !self.project.flags().overrides.accepts_new_keys;
        match host {
            Some(host) => !host.has_pinned_key() && (!is_strict || self.fleet.new_machines.contains(&host.name)),
            None => !is_strict,
        }
    }

    /// The name that the host's key is recorded under.
    pub(super) fn key_name(&self, host: &Host) -> Option<String> {
        self.key_alias(host).or_else(|| self.fleet.as_reached(host).key_name())
    }

    /// Those under which its other logins record it, on another port.
    pub(super) fn other_key_names(&self, host: &Host) -> Vec<String> {
        let logins = self.fleet.other_logins(host).filter(|_| self.key_alias(host).is_none());
        let names = logins
            .into_iter()
            .flat_map(|it| it.all())
            .filter_map(|login| login.host.key_name());
        let names = std::collections::BTreeSet::from_iter(names).into_iter();
        names
            .filter(|name| Some(name) != self.key_name(host).as_ref())
            .collect()
    }

    /// The same, if that is not what ssh would take by itself. It follows from the declaration alone, since Ansible
    /// must be told it without being asked first.
    pub fn key_alias(&self, host: &Host) -> Option<String> {
        let declared = self.fleet.as_declared(host);
        let Some(environment) = self.project.environment_in_shared_known_hosts() else {
            return declared.field(Field::Jump).and_then(|_| declared.key_name());
        };
        let is_plain = host
            .name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c));
        let name = if is_plain {
            host.name.to_string()
        } else {
            digest::fingerprint(&*host.name)
        };
        Some(format!("{environment}/{name}/{}", declared.destination().ok()?).to_lowercase())
    }
}
