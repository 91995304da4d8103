//! A cloud machine's tags, which each provider stores in its own way.

use serde_json::{Map, Value};
use tfleet_base::secret::MASK;
use tfleet_config::MachineType;
use tfleet_model::fleet::unknown;

use super::joins::Lookup;

/// LXD keeps cloud-init's user data, secrets and all, among the `user.*` keys.
const NOT_TAGS: [&str; 5] = ["user-data", "vendor-data", "meta-data", "network-config", "admin_pass"];

/// Oracle tags each machine with when it was made and by whom, which is often an e-mail address.
const AUTOMATIC_TAGS: &str = "Oracle-Tags.";

type Tags = Vec<(String, Value)>;

pub fn read(entry: &MachineType, lookup: Lookup) -> Map<String, Value> {
    let mut found = Tags::new();
    for path in entry.tags.iter().flatten() {
        found.extend(lookup.find(path, tags_in));
    }
    if let Some(pairs) = &entry.tag_pairs {
        for pair in pairs.each.all().iter().flat_map(|each| lookup.find(each, Some)) {
            let pair = lookup.within(pair);
            match (pair.text(&pairs.key), pair.text(&pairs.value)) {
                (Some(key), value) => found.push((key, value.unwrap_or_default().into())),
                (None, Some(value)) => found.push(without_value(&value)),
                (None, None) => {}
            }
        }
    }
    let prefix = entry.tag_prefix.as_deref().unwrap_or_default();
    let mut tags = Map::new();
    for (key, value) in found {
        let may_be_tag = unknown::known_start(&key) == Some("");
        let Some(key) = key.strip_prefix(prefix).or(may_be_tag.then_some(&key)) else {
            continue;
        };
        if !key.is_empty() && key != MASK && !NOT_TAGS.contains(&key) && !key.starts_with(AUTOMATIC_TAGS) {
            tags.insert(key.to_owned(), value);
        }
    }
    tags
}

fn tags_in(value: &Value) -> Tags {
    match value {
        Value::Object(map) => map.clone().into_iter().filter(|(_, value)| !value.is_null()).collect(),
        Value::Array(list) => list.iter().filter_map(Value::as_str).map(without_value).collect(),
        Value::String(text) if !text.is_empty() => text.split([';', ',']).map(without_value).collect(),
        _ => Tags::new(),
    }
}

fn without_value(tag: &str) -> (String, Value) {
    (tag.trim().to_owned(), "".into())
}
