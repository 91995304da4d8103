//! JSON into values within the limits, and what serde_json lacks for working on them.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Raw, without_values};
use crate::error::{Error, Result, bail, error};
use crate::limits;

/// Reads JSON into a tree, which takes many times the room of its text.
pub fn from_json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    let most = limits::DOCUMENT_VALUES;
    if text.len() > most && text.bytes().filter(|byte| b",[{".contains(byte)).count() > most {
        bail!("it holds more than the limit of {most} values"; "split it");
    }
    Ok(serde_json::from_str(text)?)
}

/// The members of a JSON object as they stand, repeats included. It costs less than a map.
pub struct Pairs<'a, T>(pub Vec<(Cow<'a, str>, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Pairs<'de, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Pairs<'de, T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

/// Reads JSON that a person wrote, where a repeated host or group would otherwise silently replace the first.
pub fn from_json_strictly(text: &str) -> Result<Value> {
    let value = from_json(text)?;
    let sections = serde_json::from_str::<Pairs<Raw>>(text)?.0.into_iter().map(|(_, raw)| raw.get());
    for map in sections.filter(|raw| raw.starts_with('{')).chain([text]) {
        let mut seen = HashSet::new();
        let Pairs(members) = serde_json::from_str::<Pairs<IgnoredAny>>(map)?;
        if let Some(key) = members.into_iter().find_map(|(key, _)| seen.replace(key)) {
            bail!("the key `{key}` is repeated"; "keep one");
        }
    }
    Ok(value)
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        let message = without_values(&error.to_string());
        if error.is_io() {
            std::io::Error::from(error).into()
        } else if error.is_eof() {
            error!("the JSON is cut off at line {line} column {column}";
                "restore it from a backup, or wait for its writer to finish")
        } else if message.starts_with("recursion limit") {
            error!("the JSON nests deeper than the limit of {} levels", limits::NESTING; "flatten the value")
        } else {
            error!("invalid JSON: {message}"; "mend the file at that place, or restore it from a backup")
        }
    }
}

/// Every text in a value, at any depth and in no set order.
pub fn within(value: &Value) -> impl Iterator<Item = &str> {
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

/// Lays `more` over `base`, map by map.
pub fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, more) => *base = more,
    }
}

/// The members of a list, or the one value that stands for such a list.
pub fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Text as it is, and any other value as JSON.
pub fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
