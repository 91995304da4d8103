//! Reads the members of objects one at a time, to pass over some or to find a key that is repeated.

use std::collections::HashSet;

use serde_json::Value;

use super::JsonReader;
use super::parse::{parse, refuse_too_many_values};
use crate::bail;
use crate::error::Result;

/// Visits the members of an object in order, each with what `recognize` makes of its name. One that it does not know
/// costs a scan and no tree.
pub fn each_member<K>(
    text: &str,
    recognize: impl Fn(&str) -> Option<K>,
    mut visit: impl FnMut(K, Value) -> Result<()>,
) -> Result<()> {
    refuse_too_many_values(text)?;
    let mut reader = JsonReader::new(text);
    reader.start_object();
    while let Some(name) = reader.next_key()? {
        match recognize(name) {
            Some(key) => visit(key, reader.value()?)?,
            None => reader.skip()?,
        }
    }
    Ok(())
}

/// Reads an object that a person wrote, where a repeated host or group would otherwise silently replace the first.
pub fn parse_strictly(text: &str) -> Result<Value> {
    let value = parse(text)?;
    for section in values_of_unique_keys(text)? {
        if section.starts_with('{') {
            values_of_unique_keys(section)?;
        }
    }
    Ok(value)
}

/// The unparsed values of an object. A key that occurs twice is an error.
fn values_of_unique_keys(object: &str) -> Result<Vec<&str>> {
    let mut keys = HashSet::new();
    let mut values = Vec::new();
    let mut reader = JsonReader::new(object);
    reader.start_object();
    while let Some(key) = reader.next_key()? {
        if !keys.insert(key.to_owned()) {
            bail!("the key `{key}` is repeated"; "keep one");
        }
        values.push(reader.raw()?);
    }
    Ok(values)
}
