//! Flat attributes, as formats 1 to 3 store them, into nested values and back.
//!
//! `x.#` and `x.%` count the members of a list and a map. A set's members have hashes for indexes,
//! a map's keys may hold dots, and Terraform 0.6 counted maps with `#` too.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::{bail, json, limits};

/// The rest of a key, and its value. Lists of these are sorted by key.
type Pair<'a> = (&'a str, &'a Value);

/// What the keys at one level are.
#[derive(Clone, Copy)]
enum KeyKind {
    /// Attributes' names or a list's indexes, which end at the first dot.
    Attributes,
    /// A user's own, which end only where a count says that a collection begins.
    OfMap,
}

pub fn nest(flat: &BTreeMap<String, Value>) -> Result<Map<String, Value>> {
    let pairs: Vec<Pair> = flat.iter().map(|(key, value)| (key.as_str(), value)).collect();
    members(&pairs, KeyKind::Attributes, 1)
}

/// Groups pairs by their first step.
fn members(pairs: &[Pair], keys: KeyKind, depth: usize) -> Result<Map<String, Value>> {
    if depth > limits::NESTING {
        bail!("the attributes nest deeper than the limit of {} levels", limits::NESTING; "flatten them");
    }
    let mut members = Map::new();
    let mut collections: BTreeMap<&str, Vec<Pair>> = BTreeMap::new();
    for &(key, value) in pairs {
        if key == "#" || key == "%" {
            continue;
        }
        let end_of_step = match keys {
            KeyKind::Attributes => key.find('.'),
            KeyKind::OfMap => start_of_collection(key, pairs),
        };
        match end_of_step {
            Some(dot) => collections
                .entry(&key[..dot])
                .or_default()
                .push((&key[dot + 1..], value)),
            None => {
                members.insert(key.to_owned(), value.clone());
            }
        }
    }
    for (key, pairs) in collections {
        members.insert(key.to_owned(), collection(&pairs, depth + 1)?);
    }
    Ok(members)
}

/// The first dot in `key` that follows something with a count.
fn start_of_collection(key: &str, pairs: &[Pair]) -> Option<usize> {
    for (dot, _) in key.match_indices('.').take(limits::NESTING) {
        let name = &key[..dot];
        if has_key(pairs, &format!("{name}.#")) || has_key(pairs, &format!("{name}.%")) {
            return Some(dot);
        }
    }
    None
}

fn has_key(pairs: &[Pair], wanted: &str) -> bool {
    pairs.binary_search_by_key(&wanted, |(key, _)| key).is_ok()
}

/// The index that a key starts with. `~` starts the hash of a set's member that was computed.
fn index_of(key: &str) -> Option<i64> {
    key.split('.').next()?.trim_start_matches('~').parse().ok()
}

fn collection(pairs: &[Pair], depth: usize) -> Result<Value> {
    let is_list = pairs.iter().all(|(key, _)| *key == "#" || index_of(key).is_some());
    if is_list {
        let mut items: Vec<_> = members(pairs, KeyKind::Attributes, depth)?.into_iter().collect();
        items.sort_by_key(|(key, _)| index_of(key));
        return Ok(items.into_iter().map(|(_, item)| item).collect());
    }
    // A nested block has no count of its own.
    let is_counted = has_key(pairs, "%") || has_key(pairs, "#");
    let keys = if is_counted {
        KeyKind::OfMap
    } else {
        KeyKind::Attributes
    };
    Ok(members(pairs, keys, depth)?.into())
}

/// The flat form of nested attributes, in which every value is text.
pub fn flatten(attributes: &Map<String, Value>) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::new();
    for (key, value) in attributes {
        flatten_into(&mut flat, key.clone(), value);
    }
    flat
}

fn flatten_into(flat: &mut BTreeMap<String, String>, key: String, value: &Value) {
    match value {
        Value::Null => {}
        Value::Array(list) => {
            for (index, item) in list.iter().enumerate() {
                flatten_into(flat, format!("{key}.{index}"), item);
            }
            flat.insert(key + ".#", list.len().to_string());
        }
        Value::Object(map) => {
            for (name, item) in map {
                flatten_into(flat, format!("{key}.{name}"), item);
            }
            flat.insert(key + ".%", map.len().to_string());
        }
        scalar => {
            flat.insert(key, json::unquoted(scalar));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn nested(flat: Value) -> Value {
        nest(&serde_json::from_value(flat).unwrap()).unwrap().into()
    }

    #[test]
    fn a_list_is_in_the_order_of_its_numbers() {
        assert_eq!(
            nested(json!({"a.#": "2", "a.10": "y", "a.9": "x"})),
            json!({"a": ["x", "y"]})
        );
    }

    #[test]
    fn a_maps_keys_keep_their_dots() {
        let flat = json!({"tags.%": "2", "tags.k8s.io/role": "db", "tags.1": "one"});
        assert_eq!(nested(flat), json!({"tags": {"1": "one", "k8s.io/role": "db"}}));
    }

    #[test]
    fn a_map_that_terraform_0_6_counted_as_a_list_is_a_map() {
        assert_eq!(
            nested(json!({"tags.#": "1", "tags.a.b": "c"})),
            json!({"tags": {"a.b": "c"}})
        );
    }

    #[test]
    fn a_set_of_blocks_is_a_list_of_maps() {
        let flat = json!({"nic.#": "1", "nic.~4021.ips.#": "1", "nic.~4021.ips.0": "a"});
        assert_eq!(nested(flat), json!({"nic": [{"ips": ["a"]}]}));
    }
}
