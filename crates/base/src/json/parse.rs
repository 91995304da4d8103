//! JSON into values, within the limits and with errors that never repeat the input.

use std::collections::HashSet;
use std::io;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::error::Category;

use super::{JsonReader, big_integers};
use crate::error::{Error, Result};
use crate::wording::LineColumn;
use crate::{bail, error, limits, secret};

/// Reads JSON into a tree, which takes many times the room of its text.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    refuse_too_many_values(text)?;
    serde_json::from_str(&big_integers::quoted(text)).map_err(|error| {
        // serde_json reports its limit on nesting as one more error of syntax.
        if error.classify() == Category::Syntax && reaches_nesting_limit(text) {
            too_deep().caused_by(error)
        } else {
            error.into()
        }
    })
}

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

/// Each value but the first follows a comma or an opening bracket, so counting those needs no parse.
fn refuse_too_many_values(text: &str) -> Result<()> {
    let most = limits::DOCUMENT_VALUES;
    if text.len() > most && text.bytes().filter(|byte| b",[{".contains(byte)).count() > most {
        bail!("it holds more than the limit of {most} values"; "split it");
    }
    Ok(())
}

fn reaches_nesting_limit(text: &str) -> bool {
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => {
                bytes.next();
            }
            b'[' | b'{' if !is_in_string => depth += 1,
            b']' | b'}' if !is_in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth >= limits::NESTING {
            return true;
        }
    }
    false
}

pub fn too_deep() -> Error {
    error!("the JSON nests deeper than the limit of {} levels", limits::NESTING; "flatten the value")
}

pub(super) fn cut_off(at: LineColumn) -> Error {
    error!("the JSON is cut off at {at}"; "restore it from a backup, or wait for its writer to finish")
}

pub(super) fn invalid(what_and_where: &str) -> Error {
    error!("invalid JSON: {what_and_where}"; "fix the file at that place, or restore it from a backup")
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        match error.classify() {
            Category::Io => io::Error::from(error).into(),
            Category::Eof => cut_off(LineColumn {
                line: error.line(),
                column: error.column(),
            })
            .caused_by(error),
            Category::Syntax | Category::Data => invalid(&secret::without_values(&error.to_string())).caused_by(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> String {
        "[".repeat(depth) + &"]".repeat(depth)
    }

    #[test]
    fn nesting_is_refused_by_name_from_the_limit_on() {
        assert!(parse::<Value>(&nested(limits::NESTING - 1)).is_ok());
        assert_eq!(
            parse::<Value>(&nested(limits::NESTING)).unwrap_err().message,
            too_deep().message
        );
    }

    #[test]
    fn brackets_in_a_string_are_no_nesting() {
        let text = format!(r#"["\"{}" oops]"#, nested(limits::NESTING));
        assert!(parse::<Value>(&text).unwrap_err().message.starts_with("invalid JSON"));
    }

    #[test]
    fn a_repeated_section_or_entry_is_refused() {
        for text in [r#"{"a": 1, "a": 2}"#, r#"{"hosts": {"a": {}, "\u0061": {}}}"#] {
            assert_eq!(parse_strictly(text).unwrap_err().message, "the key `a` is repeated");
        }
    }
}
