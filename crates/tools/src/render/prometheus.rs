//! Prometheus file discovery. Groups and plain facts are `__meta_` labels, for relabelling.

use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_inventory::declare::cloud::group_name;
use tfleet_model::fleet::{Fleet, Host};

use super::cannot_hold;

pub fn prometheus(fleet: &Fleet, hosts: &[&Host], port: u16) -> Result<String> {
    let mut entries = Vec::new();
    for host in hosts {
        let address = host.destination()?;
        let target = if address.contains(':') {
            format!("[{address}]:{port}")
        } else {
            format!("{address}:{port}")
        };
        entries.push(json!({"targets": [target], "labels": labels(fleet, host)?}));
    }
    Ok(serde_json::to_string_pretty(&entries)? + "\n")
}

fn labels(fleet: &Fleet, host: &Host) -> Result<Map<String, Value>> {
    let mut labels = Map::new();
    labels.insert("host".to_owned(), json!(*host.name));
    labels.insert(
        "__meta_tfleet_groups".to_owned(),
        format!(",{},", fleet.group_names(host).join(",")).into(),
    );
    for fact in host.facts.winners() {
        let is_plain = matches!(fact.value, Value::String(_) | Value::Number(_) | Value::Bool(_));
        if !is_plain || fact.is_sensitive() {
            continue;
        }
        let label = format!("__meta_tfleet_fact_{}", group_name(&fact.key));
        if labels.contains_key(&label) {
            let what = format!(
                "the fact `{}` of {}, since another has the same label",
                fact.key, host.name
            );
            return Err(cannot_hold("Prometheus", what, "rename one"));
        }
        labels.insert(label, json::unquoted(&fact.value).into());
    }
    Ok(labels)
}
