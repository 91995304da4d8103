//! JSON into values, within the limits and with errors that never repeat the input.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Raw;
use crate::base::error::{Error, Result, bail, error};
use crate::base::limits;
use crate::base::secret::without_values;

/// Reads JSON into a tree, which takes many times the room of its text.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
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
pub fn parse_strictly(text: &str) -> Result<Value> {
    let value = parse(text)?;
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
