//! The ansible/ansible provider's `data "ansible_inventory"`: groups within groups, each with its hosts.
//!
//! Its `json` has the same content, but is sensitive as a whole, and unknown in a plan if any value is.

use std::sync::Arc;

use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::{bail, error, json};
use tfleet_model::fleet;
use tfleet_model::fleet::{
    ALL, DEFAULT_PRIORITY, Declarations, Entry, Group, Host, Link, Origin, Sensitivity, unknown,
};
use tfleet_model::state::{Marks, Mode, State};

use super::builder::marked_entry;

pub const TYPE: &str = "data.ansible_inventory";
/// The attribute that holds the groups, at the top and in each group.
pub const GROUPS: &str = "group";

pub fn read(state: &State, source: &Arc<str>, into: &mut Declarations) -> Result<()> {
    let data_sources = state.resources.iter().filter(|it| it.mode == Mode::Data);
    for resource in data_sources.filter(|it| it.qualified_type() == TYPE) {
        for instance in resource.current() {
            let address = resource.address_of(instance);
            let place = format!("{source}: {address}");
            let attributes: Value = instance.attributes_where(|name| name == GROUPS).at(&place)?.into();
            if !attributes
                .get(GROUPS)
                .is_some_and(|it| it.is_array() || it.is_null() || unknown::is_marker(it))
            {
                bail!("{place}: it has no list of `{GROUPS}` blocks"; "run `tfleet state refresh`");
            }
            let mut reader = Reader {
                source,
                address: &address,
                marks: instance.marks().at(&place)?,
                into,
            };
            reader.groups_in(&attributes, &[])?;
        }
    }
    Ok(())
}

struct Reader<'a> {
    source: &'a Arc<str>,
    address: &'a str,
    marks: Marks,
    into: &'a mut Declarations,
}

impl Reader<'_> {
    /// Returns the links to them.
    fn groups_in(&mut self, parent: &Value, path: &[&str]) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for (index, block) in json::items(&parent[GROUPS]).iter().enumerate() {
            let index = index.to_string();
            let path = [path, &[GROUPS, &index]].concat();
            let origin = self.origin(&path);
            let mut group = Group::new(name_of(block).at(&origin)?);
            let vars = json::members(&block["vars"]).filter(|(_, value)| !value.is_null());
            let vars_path = [&path[..], &["vars"]].concat();
            group.vars.extend(vars.map(|var| self.entry(var, &vars_path, &origin)));
            self.hosts_in(block, &group.name, &path)?;
            let children = self.groups_in(block, &path)?;
            if &*group.name != ALL {
                group.children = children;
            }
            links.push(Link {
                group: group.name.clone(),
                origin,
            });
            self.into.groups.push(group);
        }
        Ok(links)
    }

    fn hosts_in(&mut self, group: &Value, group_name: &str, path: &[&str]) -> Result<()> {
        for (index, block) in json::items(&group["host"]).iter().enumerate() {
            let index = index.to_string();
            let path = [path, &["host", &index]].concat();
            let origin = self.origin(&path);
            let mut host = Host::new(name_of(block).at(&origin)?, &origin);
            host.join(group_name, &origin);
            // The provider leaves these out of the inventory that it gives Ansible.
            let is_unset = |value: &Value| value.is_null() || value == "" || value == false || value == 0;
            let vars = json::members(block).filter(|(key, value)| *key != "name" && !is_unset(value));
            host.vars.extend(vars.map(|var| self.entry(var, &path, &origin)));
            self.into.hosts.push(Box::new(host));
        }
        Ok(())
    }

    fn origin(&self, path: &[&str]) -> Origin {
        Origin::new(self.source, format!("{}.{}", self.address, path.join(".")))
    }

    fn entry(&self, (key, value): (&String, &Value), path: &[&str], origin: &Origin) -> Entry {
        let sensitivity = Sensitivity::marked_if(self.marks.touches(&[path, &[key]].concat()));
        marked_entry(key.clone(), value.clone(), origin, DEFAULT_PRIORITY, sensitivity)
    }
}

fn name_of(block: &Value) -> Result<&str> {
    let name = if unknown::is_marker(block) {
        block
    } else {
        &block["name"]
    };
    let name = name.as_str().ok_or_else(|| error!("it has no name"; "give it one"))?;
    fleet::check_name(name)?;
    Ok(name)
}
