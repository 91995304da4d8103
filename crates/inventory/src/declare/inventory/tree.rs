//! The YAML form: groups within groups, each with `hosts`, `children` and `vars`.

use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, json};

use super::Inventory;

const KEYS: [&str; 3] = ["hosts", "children", "vars"];

impl Inventory {
    pub(super) fn read_tree(&mut self, groups: &Value) -> Result<()> {
        for (name, group) in json::members(groups) {
            self.read_group(name, group)?;
        }
        Ok(())
    }

    /// Where Ansible skips a part with a warning, so do we.
    fn read_group(&mut self, name: &str, group: &Value) -> Result<()> {
        let origin = self.origin(name);
        if !group.is_object() && !group.is_null() {
            log::warn!("{origin}: skipped, since a group is a map with `hosts`, `children` and `vars`");
            return Ok(());
        }
        self.group(name, &origin)?;
        for (key, content) in json::members(group) {
            if !KEYS.contains(&key.as_str()) {
                log::warn!("{origin}: skipped the {}", Error::unknown("key", key, KEYS));
                continue;
            }
            let content = match content {
                Value::String(only) => &json!({only: null}),
                Value::Object(_) | Value::Null => content,
                _ => {
                    bail!("{origin}: `{key}` is not a map"; "write each name with a colon after it, and no `-` before")
                }
            };
            for (member, value) in json::members(content) {
                let origin = self.origin(format_args!("{name}.{key}.{member}"));
                match key.as_str() {
                    "vars" => self.set_group_var(name, member, value, &origin)?,
                    "children" => {
                        self.read_group(member, value)?;
                        self.add_child(name, member, &origin)?;
                    }
                    _ if value.is_object() || value.is_null() => self.add_hosts(member, name, value, &origin)?,
                    _ => bail!("{origin}: a host's vars are a map"; "write its address as `ansible_host: …` under it"),
                }
            }
        }
        Ok(())
    }
}
