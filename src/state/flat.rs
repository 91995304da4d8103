//! Flat attributes, as formats 1 to 3 store them, into nested values and back.
//!
//! `x.#` and `x.%` count the members of a list and a map. A set's members have hashes for indexes,
//! a map's keys may hold dots, and Terraform 0.6 counted maps with `#` too.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::base::error::{Result, bail};
use crate::base::limits;

/// The rest of a key, and its value. Lists of these are sorted by key.
type Pair<'a> = (&'a str, &'a Value);

pub fn nest(flat: &BTreeMap<String, Value>) -> Result<Map<String, Value>> {
    let pairs: Vec<Pair> = flat.iter().map(|(key, value)| (key.as_str(), value)).collect();
    members(&pairs, false, 1)
}

/// Groups pairs by their first step. In a map, a step ends only where a count says that a collection begins.
fn members(pairs: &[Pair], keys_may_hold_dots: bool, depth: usize) -> Result<Map<String, Value>> {
    if depth > limits::NESTING {
        bail!("the attributes nest deeper than the limit of {} levels", limits::NESTING; "flatten them");
    }
    let has = |key: String| pairs.binary_search_by_key(&key.as_str(), |pair| pair.0).is_ok();
    let mut leaves = Map::new();
    let mut branches: BTreeMap<&str, Vec<Pair>> = BTreeMap::new();
    for &(key, value) in pairs.iter().filter(|(key, _)| !matches!(*key, "#" | "%")) {
        let mut dots = key.match_indices('.').map(|(at, _)| at).take(limits::NESTING);
        let counted = |&at: &usize| has(format!("{}.#", &key[..at])) || has(format!("{}.%", &key[..at]));
        match if keys_may_hold_dots { dots.find(counted) } else { dots.next() } {
            Some(at) => branches.entry(&key[..at]).or_default().push((&key[at + 1..], value)),
            None => drop(leaves.insert(key.to_owned(), value.clone())),
        }
    }
    for (key, pairs) in branches {
        leaves.insert(key.to_owned(), collection(&pairs, depth + 1)?);
    }
    Ok(leaves)
}

fn collection(pairs: &[Pair], depth: usize) -> Result<Value> {
    // `~` starts the hash of a set's member that was computed.
    let index = |key: &str| key.split('.').next()?.trim_start_matches('~').parse::<i64>().ok();
    let has = |count| pairs.iter().any(|(key, _)| *key == count);
    if has("%") || !pairs.iter().all(|(key, _)| *key == "#" || index(key).is_some()) {
        return Ok(members(pairs, has("%") || has("#"), depth)?.into());
    }
    let mut items: Vec<_> = members(pairs, false, depth)?.into_iter().collect();
    items.sort_by_key(|(key, _)| index(key));
    Ok(items.into_iter().map(|(_, item)| item).collect())
}

/// The flat form of nested attributes, in which every value is text.
pub fn flatten(attributes: &Map<String, Value>) -> BTreeMap<String, String> {
    fn put(key: String, value: &Value, flat: &mut BTreeMap<String, String>) {
        match value {
            Value::Null => {}
            Value::Array(list) => {
                list.iter().enumerate().for_each(|(index, item)| put(format!("{key}.{index}"), item, flat));
                flat.insert(key + ".#", list.len().to_string());
            }
            Value::Object(map) => {
                map.iter().for_each(|(name, item)| put(format!("{key}.{name}"), item, flat));
                flat.insert(key + ".%", map.len().to_string());
            }
            Value::String(text) => drop(flat.insert(key, text.clone())),
            other => drop(flat.insert(key, other.to_string())),
        }
    }
    let mut flat = BTreeMap::new();
    attributes.iter().for_each(|(key, value)| put(key.clone(), value, &mut flat));
    flat
}
