//! Ansible's own inventories: INI, YAML, and the JSON that `ansible-inventory --list` prints.
//!
//! Within one, a later value replaces an earlier one, as in Ansible. Only the outcome is declared.

mod ini;
mod listing;
mod literal;
mod pattern;
mod tree;

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::yaml::python::UNSAFE;
use tfleet_base::{bail, json, limits};
use tfleet_model::fleet;
use tfleet_model::fleet::{
    ALL, DEFAULT_PRIORITY, Declarations, Entry, Group, Host, Layers, Link, Origin, Sensitivity, UNGROUPED,
};

pub use self::ini::has_section;
use super::builder::is_secret_key;

pub struct Inventory {
    source: Arc<str>,
    /// In a folder, the file that is being read and a colon.
    file: String,
    hosts: IndexMap<String, Host>,
    groups: IndexMap<String, Group>,
    /// What the hosts hold once their ranges are expanded.
    values: usize,
    bytes: usize,
}

impl Inventory {
    pub fn new(source: &Arc<str>) -> Self {
        Self {
            source: source.clone(),
            file: String::new(),
            hosts: IndexMap::new(),
            groups: IndexMap::new(),
            values: 0,
            bytes: 0,
        }
    }

    pub fn start_file(&mut self, name: &str) {
        self.file = format!("{name}: ");
    }

    /// Whether a map is the YAML form or the listing. A fleet document has been ruled out.
    pub fn is_one(map: &Value) -> bool {
        let has_group_keys = |group: &Value| ["hosts", "children", "vars"].iter().any(|key| group.get(key).is_some());
        map.get("_meta").is_some()
            || map.get(ALL).is_some_and(Value::is_null)
            || json::members(map).any(|(_, it)| has_group_keys(it))
    }

    pub fn read_map(&mut self, map: &Value) -> Result<()> {
        let is_listed = |group: &Value| group["hosts"].is_array() || group["children"].is_array();
        let is_listing = map.get("_meta").is_some();
        if is_listing || json::members(map).any(|(_, group)| is_listed(group)) {
            self.read_listing(map)
        } else {
            self.read_tree(map)
        }
    }

    pub fn into_declarations(self) -> Declarations {
        let is_implied =
            |group: &Group| &*group.name == UNGROUPED && group.vars.is_empty() && group.children.is_empty();
        Declarations {
            hosts: self.hosts.into_values().map(Box::new).collect(),
            groups: self.groups.into_values().filter(|group| !is_implied(group)).collect(),
            ..Declarations::default()
        }
    }

    fn origin(&self, place: impl std::fmt::Display) -> Origin {
        Origin::new(&self.source, format!("{}{place}", self.file))
    }

    fn has_group(&self, name: &str) -> bool {
        name == ALL || name == UNGROUPED || self.groups.contains_key(name)
    }

    fn group(&mut self, name: &str, origin: &Origin) -> Result<&mut Group> {
        fleet::check_name(name).at(origin)?;
        Ok(self.groups.entry(name.to_owned()).or_insert_with(|| Group::new(name)))
    }

    fn add_child(&mut self, parent: &str, child: &str, origin: &Origin) -> Result<()> {
        fleet::check_name(child).at(origin)?;
        if parent != ALL {
            self.group(parent, origin)?.children.push(Link {
                group: child.into(),
                origin: origin.clone(),
            });
        }
        Ok(())
    }

    fn set_group_var(&mut self, group: &str, key: &str, value: &Value, origin: &Origin) -> Result<()> {
        set(&mut self.group(group, origin)?.vars, key, value, origin);
        Ok(())
    }

    /// Adds each host of a pattern such as `web[01:20]:2222`.
    fn add_hosts(&mut self, pattern: &str, group: &str, vars: &Value, origin: &Origin) -> Result<()> {
        let (names, port) = pattern::expand(pattern).at(origin)?;
        self.values += names.len() * json::count_values(vars);
        if self.values > limits::DOCUMENT_VALUES {
            bail!("{origin}: the ranges give more than the limit of {} values", limits::DOCUMENT_VALUES;
                "move the hosts' vars to their group");
        }
        self.bytes += names.len() * vars.to_string().len();
        if self.bytes > limits::DOCUMENT_BYTES {
            bail!("{origin}: the ranges give more than the limit of {} MiB of vars", limits::DOCUMENT_BYTES / limits::MIB;
                "move the hosts' vars to their group");
        }
        for name in names {
            // Ansible takes the port only from a host's first mention.
            let port = port.filter(|_| !self.hosts.contains_key(&name));
            let host = self.add_host(&name, group, origin)?;
            if let Some(port) = port {
                set(&mut host.vars, "ansible_port", &port.into(), origin);
            }
            for (key, value) in json::members(vars) {
                set(&mut host.vars, key, value, origin);
            }
        }
        Ok(())
    }

    fn add_host(&mut self, name: &str, group: &str, origin: &Origin) -> Result<&mut Host> {
        fleet::check_name(name).at(origin)?;
        if self.hosts.len() > limits::HOSTS {
            return Err(limits::too_many_hosts().at(origin));
        }
        let host = self
            .hosts
            .entry(name.to_owned())
            .or_insert_with(|| Host::new(name, origin));
        if group != ALL && group != UNGROUPED {
            host.join(group, origin);
        }
        Ok(host)
    }
}

fn set(vars: &mut Layers, key: &str, value: &Value, origin: &Origin) {
    let unmarked = value.get(UNSAFE).filter(|text| text.is_string());
    let mut entry = Entry::new(
        key.to_owned(),
        unmarked.unwrap_or(value).clone(),
        origin,
        DEFAULT_PRIORITY,
    );
    entry.is_ansibles = unmarked.is_none();
    let is_template = entry.is_ansibles && value.as_str().is_some_and(|text| text.contains("{{"));
    if is_secret_key(key) && !is_template {
        entry.sensitivity = Sensitivity::Marked;
    }
    vars.retain(|earlier| earlier.key != key);
    vars.push(entry);
}
