//! The fleet as Ansible reads it: hosts with their vars, and groups.

use std::borrow::Cow;
use std::io::Write;

use serde_json::{Map, Value, json};

use super::names;
use crate::base::error::{At, Result};
use crate::base::parallel::map_batches;
use crate::base::{digest, shell};
use crate::fleet::{ALL, Field, Group, Host};
use crate::init;
use crate::load::Loaded;
use crate::puppet::share;
use crate::ssh::Access;

/// Wraps text that Ansible must not take for a template.
pub const UNSAFE: &str = "__ansible_unsafe";
/// It replaces the setting in ansible.cfg, so it must repeat how host keys are checked.
const SSH_ARGUMENTS: &str = "ansible_ssh_common_args";

pub type Vars<'a> = Vec<(&'a str, Cow<'a, Value>)>;

pub struct Inventory<'a> {
    access: Access<'a>,
    /// One flag for each of the fleet's hosts.
    included: Vec<bool>,
    exports: Option<Value>,
    /// Whether ansible.cfg checks host keys against the project's list.
    is_wired: bool,
}

impl<'a> Inventory<'a> {
    /// The inventory of `hosts`, or of all, less those that cannot be reached.
    pub fn new(access: Access<'a>, loaded: &Loaded, hosts: Option<&[&Host]>) -> Result<Self> {
        let all = &access.fleet.hosts;
        let mut included = vec![hosts.is_none(); all.len()];
        hosts
            .into_iter()
            .flatten()
            .filter_map(|host| all.get_index_of(&host.name))
            .for_each(|index| included[index] = true);
        included.iter_mut().zip(all.values()).for_each(|(included, host)| *included &= host.is_reachable());
        if all.get_index_of(ALL).is_some_and(|index| included[index]) {
            names::refuse_clashes(access.fleet)?;
        }
        let exports = share::shared(access.project, loaded)?;
        Ok(Self { access, included, exports, is_wired: init::ansible::is_wired(access.project) })
    }

    /// In the fleet's order, which Ansible's subscripts and serial runs follow.
    pub fn hosts(&self) -> impl Iterator<Item = &'a Host> {
        self.access.fleet.hosts.values().zip(&self.included).filter(|(_, included)| **included).map(|(host, _)| host)
    }

    pub fn groups(&self) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.access.fleet.groups.values()
    }

    pub fn members(&self, group: &Group) -> Vec<&'a str> {
        if &*group.name == ALL {
            return self.hosts().map(|host| &*host.name).collect();
        }
        group
            .members
            .iter()
            .filter(|&&host| self.included[host])
            .map(|&host| &*self.access.fleet.hosts[host].name)
            .collect()
    }

    pub fn group_vars<'b>(&'b self, group: &'b Group) -> Vars<'b> {
        let exports = self.exports.iter().filter(|_| &*group.name == ALL).map(|exports| ("tfleet_exports", exports));
        let vars = group.vars.winners().map(|var| (&*var.key, &var.value)).chain(exports);
        vars.map(|(key, value)| (key, self.as_text(Cow::Borrowed(value)))).collect()
    }

    pub fn host_vars(&self, host: &'a Host) -> Result<Vars<'a>> {
        let fleet = self.access.fleet;
        let mut vars: Vars =
            fleet.own_vars(host).into_iter().map(|var| (&*var.key, Cow::Borrowed(&var.value))).collect();
        let mut set = |names: &[&'static str], value: Cow<'a, Value>| {
            vars.retain(|(key, _)| !names.contains(key));
            vars.extend(names.first().map(|&name| (name, value)));
        };
        for entry in host.connection.winners().filter(|entry| !entry.from_var) {
            let field =
                Field::ALL.into_iter().find(|field| field.name() == entry.key).expect("connection keys are fields");
            if entry.value != "agent-forwarding" {
                set(field.ansible_names(), Cow::Borrowed(&entry.value));
            }
        }
        if let Some(file) = self.access.key_file(host)? {
            set(Field::IdentityFile.ansible_names(), Cow::Owned(file.into()));
        }
        if let Some(arguments) = self.ssh_arguments(host).at(format_args!("host `{}`", host.name))? {
            set(&[SSH_ARGUMENTS], Cow::Owned(arguments.into()));
        }
        if host.field(Field::Jump).is_some() && fleet.var(host, "ansible_control_path").is_none() {
            // Ansible shares a connection among hosts with one address, even behind different jump hosts.
            let login = format!("{:?} {:?}", host.key_name(), host.text(Field::User));
            let path = format!("%(directory)s/{}", &digest::fingerprint(login)[..10]);
            set(&["ansible_control_path"], Cow::Owned(path.into()));
        }
        if !host.facts.is_empty() {
            set(&["tfleet_facts"], Cow::Owned(host.facts.to_map().into()));
        }
        Ok(vars.into_iter().map(|(key, value)| (key, self.as_text(value))).collect())
    }

    /// The host's own arguments for ssh, with those for its host key and its jump hosts. `None` if it needs neither.
    fn ssh_arguments(&self, host: &Host) -> Result<Option<String>> {
        let own = self.access.fleet.var(host, SSH_ARGUMENTS);
        let own = own.and_then(|own| own.value.as_str().or_else(|| marked_text(&own.value)));
        let proxy = self.access.proxy(host)?;
        if proxy.is_none() && (own.is_none() || !self.is_wired) {
            return Ok(None);
        }
        let trust = as_arguments(&self.access.trust(host)?)?;
        let proxy = as_arguments(proxy.as_slice())?;
        let own = own.unwrap_or_default();
        // In ssh the first value of an option wins. That is the user's own, unless it could undo a declared host key.
        let parts = if host.has_pinned_key() { [&trust, own, &proxy] } else { [own, &trust, &proxy] };
        Ok(Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")))
    }

    fn as_text<'b>(&self, value: Cow<'b, Value>) -> Cow<'b, Value> {
        if self.access.project.settings().ansible.templates || !holds_template(&value) {
            return value;
        }
        let mut value = value.into_owned();
        mark_templates(&mut value);
        Cow::Owned(value)
    }

    /// The answer to `--list`. Whatever can fail comes before the first byte is written.
    pub fn write_json(&self, out: &mut impl Write) -> Result<()> {
        let hostvars = map_batches(self.hosts(), |hosts| self.hostvars_json(&hosts))?;
        out.write_all(b"{")?;
        for group in self.groups() {
            let mut entry = json!({"hosts": self.members(group)});
            let (children, vars) = (group.child_names(), self.group_vars(group));
            if !children.is_empty() {
                entry["children"] = json!(children);
            }
            if !vars.is_empty() {
                entry["vars"] = to_map(vars).into();
            }
            serde_json::to_writer(&mut *out, &*group.name)?;
            out.write_all(b": ")?;
            serde_json::to_writer(&mut *out, &entry)?;
            out.write_all(b",\n")?;
        }
        out.write_all(br#""_meta": {"hostvars": {"#)?;
        // Without the comma before the first host.
        for (index, batch) in hostvars.iter().enumerate() {
            out.write_all(&batch[usize::from(index == 0)..])?;
        }
        Ok(out.write_all(b"\n}}}\n")?)
    }

    /// A line for each host, each after a comma.
    fn hostvars_json(&self, hosts: &[&'a Host]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for host in hosts {
            out.extend(b",\n");
            serde_json::to_writer(&mut out, &*host.name)?;
            out.extend(b": ");
            serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut out), self.host_vars(host)?)?;
        }
        Ok(out)
    }
}

fn as_arguments(options: &[String]) -> Result<String> {
    shell::join(options.iter().flat_map(|option| ["-o", option]))
}

pub fn to_map(vars: Vars) -> Map<String, Value> {
    vars.into_iter().map(|(key, value)| (key.to_owned(), value.into_owned())).collect()
}

/// The text inside a marker that keeps it from being a template.
pub fn marked_text(value: &Value) -> Option<&str> {
    value.as_object().filter(|map| map.len() == 1)?.get(UNSAFE)?.as_str()
}

fn holds_template(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            text.starts_with("#jinja2:")
                || text.contains('{') && ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener))
        }
        Value::Array(list) => list.iter().any(holds_template),
        Value::Object(map) => marked_text(value).is_none() && map.values().any(holds_template),
        _ => false,
    }
}

/// Keeps every template in a value from being evaluated.
pub fn mark_templates(value: &mut Value) {
    match value {
        _ if !holds_template(value) => {}
        Value::Array(list) => list.iter_mut().for_each(mark_templates),
        Value::Object(map) => map.values_mut().for_each(mark_templates),
        text => *text = json!({UNSAFE: text.take()}),
    }
}
