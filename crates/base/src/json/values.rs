//! What serde_json lacks for working on values.

use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::error::Result;
use crate::maps::QuickMap;
use crate::parallel::map_each;

/// Every text in a value, at any depth and in no set order.
pub fn strings_in(value: &Value) -> impl Iterator<Item = &str> {
    let mut pending = vec![value];
    std::iter::from_fn(move || {
        loop {
            match pending.pop()? {
                Value::String(text) => return Some(text.as_str()),
                Value::Array(list) => pending.extend(list),
                Value::Object(map) => pending.extend(map.values()),
                _ => {}
            }
        }
    })
}

/// The numbers and non-empty texts in a value, at any depth.
pub fn leaves(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(list) => list.iter().flat_map(leaves).collect(),
        Value::Object(map) => map.values().flat_map(leaves).collect(),
        Value::String(text) if !text.is_empty() => vec![value],
        Value::Number(_) => vec![value],
        _ => Vec::new(),
    }
}

/// Lays `more` over `base`, map by map.
pub fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (key, value) in more {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, more) => *base = more,
    }
}

/// The items of a list. Any other value has none.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(list) => list,
        _ => &[],
    }
}

/// The same as [`Value::get`], and quicker in a small map, whose keys are best tried in turn.
pub fn member<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    const FEW_MEMBERS: usize = 16;
    let map = value.as_object()?;
    if map.len() > FEW_MEMBERS {
        return map.get(key);
    }
    map.iter().find(|(name, _)| *name == key).map(|(_, member)| member)
}

/// The members of a map. Any other value has none.
pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The members of a list, or the one value that stands for such a list.
pub fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(list) => list,
        one => std::slice::from_ref(one),
    }
}

/// Text as it is, and any other value as JSON.
pub fn unquoted(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The value itself, and all within it.
pub fn count_values(value: &Value) -> usize {
    let within = items(value).iter().chain(members(value).map(|(_, member)| member));
    1 + within.map(count_values).sum::<usize>()
}

/// A map whose values were serialized on all cores.
pub type RawMap<'a> = QuickMap<&'a str, Box<RawValue>>;

/// `member` gives each item's key and value.
pub fn raw_map<'a, T: Send, V: Serialize>(
    items: impl IntoIterator<Item = T>,
    member: impl Fn(T) -> Result<(&'a str, V)> + Sync,
) -> Result<RawMap<'a>> {
    let members = map_each(items, |item| {
        let (key, value) = member(item)?;
        Ok((key, to_raw_value(&value)?))
    })?;
    Ok(RawMap::from_iter(members))
}
