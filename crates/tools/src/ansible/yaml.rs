//! Ansible's YAML inventory.

use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_base::yaml;
use tfleet_base::yaml::Tag;
use tfleet_model::fleet::ALL;

use super::Inventory;
use super::inventory::to_map;
use super::names::{check_static_name, fits_static_formats};
use super::templates::marked_text;
use crate::render::WrittenNames;

const FORMAT: &str = "Ansible's YAML inventory";

impl Inventory<'_> {
    pub fn to_yaml(&self) -> Result<String> {
        let names = WrittenNames::new(FORMAT, self.hosts(), fits_static_formats);
        let mut document = Map::new();
        for group in self.groups()? {
            let mut hosts = as_keys(group.hosts.into_iter().map(|name| names.of(name)));
            // Each host's vars stand once, under `all`.
            if &*group.name == ALL {
                for host in self.hosts() {
                    let name = names.of(&host.name);
                    check_static_name(FORMAT, name)?;
                    hosts[name] = self.host_json(host)?.into();
                }
            }
            let children = as_keys(group.children.iter().map(|child| &**child));
            let mut entry = Map::new();
            for (key, part) in [("hosts", hosts), ("children", children), ("vars", to_map(group.vars))] {
                if !part.is_empty() {
                    entry.insert(key.to_owned(), part.into());
                }
            }
            document.insert(group.name.to_string(), entry.into());
        }
        Ok(yaml::write_tagged(
            &document.into(),
            Tag {
                name: "!unsafe",
                text_of: marked_text,
            },
        ))
    }
}

fn as_keys<'a>(names: impl IntoIterator<Item = &'a str>) -> Map<String, Value> {
    names.into_iter().map(|name| (name.to_owned(), json!({}))).collect()
}
