//! The fleet as Ansible reads it: hosts with their vars, and groups.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tfleet_base::error::{At, Result};
use tfleet_base::json::RawMap;
use tfleet_base::maps::QuickMap;
use tfleet_base::{env, json, shell};
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{AGENT_FORWARDING, ALL, Entry, Field, Group, Host};

use super::config_file::ConfigFile;
use super::folder::SSH_ARGUMENT_KEYS;
use super::templates::{holds_template, mark_templates, marked_text};
use super::{folder, host_keys, names, wiring};
use crate::ssh::Connector;
use crate::{exports, ssh};

/// It replaces the setting in ansible.cfg, so it must repeat how host keys are checked.
const SSH_ARGUMENTS: &str = "ansible_ssh_common_args";

/// The vars for [`SSH_ARGUMENT_KEYS`].
const SSH_ARGUMENT_VARS: [&str; 4] = [
    SSH_ARGUMENTS,
    "ansible_ssh_extra_args",
    "ansible_sftp_extra_args",
    "ansible_scp_extra_args",
];
const CONTROL_PATH: &str = "ansible_control_path";

pub type Vars<'a> = Vec<(&'a str, Cow<'a, Value>)>;

pub struct Inventory<'a> {
    pub(super) connector: Connector<'a>,
    /// One flag for each of the fleet's hosts.
    included: Vec<bool>,
    exports: Option<Value>,
    /// Whether ansible.cfg checks host keys against the project's list.
    is_wired: bool,
    /// The reader runs in our own folder, and a relative path must be right from there.
    is_for_current_folder: bool,
    /// For `all`, where ansible.cfg cannot say how host keys are checked.
    key_checking: Vec<(String, String)>,
    /// That of another tool's settings.
    default_port: Option<Value>,
}

pub struct ListedGroup<'a> {
    pub name: Cow<'a, str>,
    pub hosts: Vec<&'a str>,
    pub children: Vec<Cow<'a, str>>,
    pub vars: Vars<'a>,
}

impl<'a> ListedGroup<'a> {
    pub fn new(name: impl Into<Cow<'a, str>>) -> Self {
        Self {
            name: name.into(),
            hosts: Vec::new(),
            children: Vec::new(),
            vars: Vars::new(),
        }
    }
}

/// Each group and each host is serialized already, so it stays on one line however the whole is printed.
#[derive(Serialize)]
pub struct Listing<'a> {
    #[serde(flatten)]
    groups: QuickMap<String, Box<RawValue>>,
    #[serde(rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Serialize)]
struct Meta<'a> {
    hostvars: RawMap<'a>,
}

struct HostVars<'a>(Vars<'a>);

impl Serialize for HostVars<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

#[derive(Serialize)]
struct GroupEntry<'a> {
    hosts: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    vars: Map<String, Value>,
}

impl<'a> Inventory<'a> {
    /// The inventory of the whole fleet, less the hosts that cannot be reached.
    pub fn new(project: &'a Project, loaded: &'a Loaded) -> Result<Self> {
        Self::of_some(
            project,
            loaded,
            loaded.fleet.hosts.values().map(Host::is_reachable).collect(),
        )
    }

    pub fn of_hosts(project: &'a Project, loaded: &'a Loaded, hosts: &[&Host]) -> Result<Self> {
        let chosen: HashSet<&str> = hosts.iter().map(|host| &*host.name).collect();
        let included = loaded
            .fleet
            .hosts
            .values()
            .map(|host| host.is_reachable() && chosen.contains(&*host.name));
        Self::of_some(project, loaded, included.collect())
    }

    fn of_some(project: &'a Project, loaded: &'a Loaded, included: Vec<bool>) -> Result<Self> {
        // Other clashes mislead only Ansible itself, but no format can hold a host named `all`.
        if loaded
            .fleet
            .hosts
            .get_index_of(ALL)
            .is_some_and(|index| included[index])
        {
            names::refuse_clashes(&loaded.fleet)?;
        }
        Ok(Self {
            connector: Connector::new(project, &loaded.fleet),
            included,
            exports: exports::shared(project, loaded)?,
            is_wired: wiring::is_wired(project),
            is_for_current_folder: false,
            key_checking: Vec::new(),
            default_port: None,
        })
    }

    /// For Ansible itself, which cannot tell a host from a group of its name.
    pub fn without_clashes(mut self) -> Result<Self> {
        let fleet = self.connector.fleet;
        for (host, _) in names::left_out(fleet)? {
            self.included[fleet.hosts.get_index_of(&host.name).expect("it is of this fleet")] = false;
        }
        Ok(self)
    }

    /// Ansible's own default wins, as it does for tfleet's connections.
    pub fn with_default_port(self, port: Entry) -> Self {
        let config = folder::config(self.connector.project);
        let has_own = config.get("defaults", "remote_port").is_some() || env::var("ANSIBLE_REMOTE_PORT").is_some();
        Self {
            default_port: (!has_own).then_some(port.value),
            ..self
        }
    }

    pub fn for_current_folder(self) -> Self {
        Self {
            is_for_current_folder: true,
            ..self
        }
    }

    pub fn checking_host_keys(self) -> Result<Self> {
        Ok(Self {
            key_checking: host_keys::for_inventory(self.connector.project)?,
            ..self
        })
    }

    /// In the fleet's order, which Ansible's subscripts and serial runs follow.
    pub fn hosts(&self) -> impl Iterator<Item = &'a Host> {
        self.connector
            .fleet
            .hosts
            .values()
            .zip(&self.included)
            .filter(|(_, included)| **included)
            .map(|(host, _)| host)
    }

    pub fn groups(&self) -> Result<Vec<ListedGroup<'_>>> {
        let mut groups = Vec::new();
        for group in self.connector.fleet.groups.values() {
            groups.push(ListedGroup {
                name: Cow::Borrowed(&group.name),
                hosts: self.members(group),
                children: group.child_names().into_iter().map(Cow::Borrowed).collect(),
                vars: self.group_vars(group),
            });
        }
        if !self.connector.project.settings().defaults.is_empty() || self.default_port.is_some() {
            self.add_default_groups(&mut groups)?;
        }
        Ok(groups)
    }

    fn members(&self, group: &Group) -> Vec<&'a str> {
        if &*group.name == ALL {
            return self.hosts().map(|host| &*host.name).collect();
        }
        group
            .members
            .iter()
            .filter(|&&host| self.included[host])
            .map(|&host| &*self.connector.fleet.hosts[host].name)
            .collect()
    }

    fn group_vars<'b>(&'b self, group: &'b Group) -> Vars<'b> {
        let mut vars = Vars::new();
        for var in group.vars.winners() {
            vars.push((&var.key, self.value_of(var)));
        }
        if &*group.name != ALL {
            return vars;
        }
        if let Some(exports) = &self.exports {
            vars.push(("tfleet_exports", self.as_text(Cow::Borrowed(exports))));
        }
        for (key, line) in &self.key_checking {
            match vars.iter_mut().find(|(declared, _)| declared == key) {
                Some((_, Cow::Borrowed(Value::String(own)))) if key.ends_with("_extra_args") => {
                    let both = format!("{own} {line}");
                    vars.retain(|(declared, _)| declared != key);
                    vars.push((key, Cow::Owned(both.into())));
                }
                Some(_) => {}
                None => vars.push((key, Cow::Owned(line.as_str().into()))),
            }
        }
        vars
    }

    /// What a host has from the project's defaults.
    pub(super) fn default_vars(&self, host: &'a Host, config: &ConfigFile) -> Result<Vars<'a>> {
        let defaults = self.connector.fleet.default_vars(host).into_iter();
        let mut vars: Vars = defaults.map(|var| (&*var.key, self.value_of(var))).collect();
        for entry in host.connection.winners() {
            let field = Field::from_name(&entry.key).expect("connection keys are fields");
            if entry.is_default() && entry.value != AGENT_FORWARDING {
                set(&mut vars, field.ansible_names(), self.value_of(entry));
            } else if !entry.from_var || self.has_stronger_var(host, field) {
                // Under another of its names, the default would win.
                vars.retain(|(key, _)| !field.ansible_names().contains(key));
            }
        }
        if let Some(port) = self.default_port.clone().filter(|_| host.port().is_none()) {
            set(&mut vars, Field::Port.ansible_names(), Cow::Owned(port));
        }
        if self.has_only_default_jump(host) {
            self.add_default_jump(host, config, &mut vars)?;
        }
        Ok(vars)
    }

    fn has_stronger_var(&self, host: &Host, field: Field) -> bool {
        let mut vars = field
            .ansible_names()
            .iter()
            .filter_map(|name| self.connector.fleet.var(host, name));
        vars.any(|var| !var.is_default())
    }

    fn has_only_default_jump(&self, host: &Host) -> bool {
        host.field(Field::Jump).is_some_and(Entry::is_default)
            && self.connector.fleet.var(host, SSH_ARGUMENTS).is_none()
    }

    /// It is among the extra arguments too. So it outlasts other common ones in `group_vars`, and loses to a proxy
    /// there, since ssh takes an option's first value.
    fn add_default_jump(&self, host: &Host, config: &ConfigFile, vars: &mut Vars) -> Result<()> {
        let project = self.connector.project;
        let mut options = ssh::key_checking(project, self.connector.accepts_first_key(Some(host)))?;
        options.extend(self.connector.proxy(host).at(format_args!("host `{}`", host.name))?);
        let arguments = shell::join(ssh::as_arguments(&options))?;
        for (key, var) in SSH_ARGUMENT_KEYS.into_iter().zip(SSH_ARGUMENT_VARS) {
            let own = folder::ssh_setting(config, key).unwrap_or_default();
            let line = host_keys::as_template(&format!("{arguments} {own}"));
            let line = format!("{} -o HostKeyAlias={{{{ {} }}}}", line.trim_end(), host_keys::ALIAS_VAR);
            if vars.iter().all(|(declared, _)| *declared != var) {
                vars.push((var, Cow::Owned(line.into())));
            }
        }
        Ok(())
    }

    pub fn host_vars(&self, host: &'a Host) -> Result<Vars<'a>> {
        let (fleet, project) = (self.connector.fleet, self.connector.project);
        let text = |text: String| self.as_text(Cow::Owned(text.into()));
        let own_vars = fleet.own_vars(host).into_iter();
        let mut vars: Vars = own_vars.map(|var| (&*var.key, self.value_of(var))).collect();
        for entry in host.connection.winners() {
            if !entry.from_var && !entry.is_default() && entry.value != AGENT_FORWARDING {
                let field = Field::from_name(&entry.key).expect("connection keys are fields");
                set(&mut vars, field.ansible_names(), self.value_of(entry));
            }
        }
        if let Some(file) = self.connector.key_file(host)? {
            set(&mut vars, Field::IdentityFile.ansible_names(), text(file));
        }
        if let Some(arguments) = self.ssh_arguments(host).at(format_args!("host `{}`", host.name))? {
            let is_template = fleet.var(host, SSH_ARGUMENTS).is_some_and(|own| own.is_ansibles);
            set(
                &mut vars,
                &[SSH_ARGUMENTS],
                if is_template {
                    Cow::Owned(arguments.into())
                } else {
                    text(arguments)
                },
            );
        }
        if host.field(Field::Jump).is_some() && fleet.var(host, CONTROL_PATH).is_none() {
            set(&mut vars, &[CONTROL_PATH], text(control_path(host)));
        }
        let shares_known_hosts = !self.key_checking.is_empty() && project.environment_in_shared_known_hosts().is_some();
        if (shares_known_hosts || self.has_only_default_jump(host))
            && let Some(alias) = self.connector.key_alias(host)
        {
            set(&mut vars, &[host_keys::ALIAS_VAR], text(alias));
        }
        if !host.facts.is_empty() {
            set(
                &mut vars,
                &["tfleet_facts"],
                self.as_text(Cow::Owned(host.facts.to_map().into())),
            );
        }
        Ok(vars)
    }

    fn value_of<'b>(&self, entry: &'b Entry) -> Cow<'b, Value> {
        let value = self
            .key_from_here(entry)
            .map_or(Cow::Borrowed(&entry.value), |file| Cow::Owned(file.into()));
        if entry.is_ansibles { value } else { self.as_text(value) }
    }

    /// The path of a key, if the declared one would not lead to it from the current folder.
    fn key_from_here(&self, entry: &Entry) -> Option<String> {
        let is_var = Field::from_ansible(&entry.key) == Some(Field::IdentityFile);
        let is_key = is_var || matches!(entry.key, Cow::Borrowed(name) if name == Field::IdentityFile.name());
        let file = entry.value.as_str().filter(|_| is_key && self.is_for_current_folder)?;
        if file.is_empty() || file.starts_with(['/', '~', '$', '%']) || file.contains("{{") {
            return None;
        }
        let found = self.connector.project.path(self.connector.find_key(file, is_var));
        (found != Path::new(".").join(file).strip_prefix(".").ok()?).then(|| found.display().to_string())
    }

    /// The answer to `--host`.
    pub fn host_json(&self, host: &'a Host) -> Result<Map<String, Value>> {
        Ok(to_map(self.host_vars(host)?))
    }

    /// The host's own arguments for ssh, with those for its host key and its jump hosts. `None` if it needs neither.
    fn ssh_arguments(&self, host: &Host) -> Result<Option<String>> {
        let own = self.connector.fleet.var(host, SSH_ARGUMENTS);
        // One from an inventory keeps its rank among `group_vars`, which it would lose as a var of the host.
        let needs_trust = self.is_wired && own.is_some_and(|own| !own.is_ansibles);
        let own = own.and_then(|own| own.value.as_str().or_else(|| marked_text(&own.value)));
        let proxy = if host.field(Field::Jump).is_some() && !self.has_only_default_jump(host) {
            self.connector.proxy(host)?
        } else {
            None
        };
        if proxy.is_none() && (own.is_none() || !needs_trust) {
            return Ok(None);
        }
        let trust = shell::join(ssh::as_arguments(&self.connector.trust(host)?))?;
        let proxy = shell::join(ssh::as_arguments(proxy.as_slice()))?;
        let mut parts = ssh::in_order_of_strength(host, trust.as_str(), own.unwrap_or_default()).to_vec();
        parts.push(&proxy);
        parts.retain(|part| !part.is_empty());
        Ok(Some(parts.join(" ")))
    }

    fn as_text<'b>(&self, value: Cow<'b, Value>) -> Cow<'b, Value> {
        if self.connector.project.settings().ansible.templates || !holds_template(&value) {
            return value;
        }
        let mut value = value.into_owned();
        mark_templates(&mut value);
        Cow::Owned(value)
    }

    /// The answer to `--list`.
    pub fn listing(&self) -> Result<Listing<'a>> {
        let mut groups = QuickMap::default();
        for group in self.groups()? {
            let entry = GroupEntry {
                hosts: group.hosts,
                children: group.children,
                vars: to_map(group.vars),
            };
            groups.insert(group.name.into_owned(), to_raw_value(&entry)?);
        }
        let hostvars = json::raw_map(self.hosts(), |host| Ok((&host.name, HostVars(self.host_vars(host)?))))?;
        Ok(Listing {
            groups,
            meta: Meta { hostvars },
        })
    }
}

/// Sets a var under the first of its names, and removes it under the others, which would win over that.
fn set<'a>(vars: &mut Vars<'a>, names: &[&'static str], value: Cow<'a, Value>) {
    vars.retain(|(key, _)| !names.contains(key));
    if let Some(name) = names.first() {
        vars.push((name, value));
    }
}

/// Ansible shares a connection among hosts with one address, even behind different jump hosts.
fn control_path(host: &Host) -> String {
    format!("%(directory)s/{}", ssh::socket_behind_jump(host))
}

pub fn to_map(vars: Vars) -> Map<String, Value> {
    vars.into_iter()
        .map(|(key, value)| (key.to_owned(), value.into_owned()))
        .collect()
}
