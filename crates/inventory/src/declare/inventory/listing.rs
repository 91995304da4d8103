//! What `ansible-inventory --list` and inventory scripts print: lists of names, and the hosts' vars under `_meta`.

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{bail, json};
use tfleet_model::fleet::Origin;

use super::{Inventory, set};

impl Inventory {
    pub(super) fn read_listing(&mut self, listing: &Value) -> Result<()> {
        for (name, group) in json::members(listing).filter(|(name, _)| *name != "_meta") {
            let origin = self.origin(name);
            self.group(name, &origin)?;
            let hosts = if group.is_object() { &group["hosts"] } else { group };
            for host in names(hosts, &origin)? {
                self.add_host(host, name, &origin)?;
            }
            for child in names(&group["children"], &origin)? {
                self.group(child, &origin)?;
                self.add_child(name, child, &origin)?;
            }
            for (key, value) in json::members(&group["vars"]) {
                self.set_group_var(name, key, value, &origin)?;
            }
        }
        for (name, vars) in json::members(&listing["_meta"]["hostvars"]) {
            let origin = self.origin(format_args!("_meta.hostvars.{name}"));
            // Ansible knows only the hosts that some group lists.
            let Some(host) = self.hosts.get_mut(name) else { continue };
            for (key, value) in json::members(vars) {
                set(&mut host.vars, key, value, &origin);
            }
        }
        Ok(())
    }
}

fn names<'a>(list: &'a Value, origin: &Origin) -> Result<Vec<&'a str>> {
    match json::items(list).iter().map(Value::as_str).collect() {
        Some(names) if list.is_array() || list.is_null() => Ok(names),
        _ => {
            bail!("{origin}: its hosts and children are not lists of names"; "print it with `ansible-inventory --list`")
        }
    }
}
