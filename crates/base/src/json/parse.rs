//! JSON into values, within the limits and with errors that never repeat the input.

use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::big_integers;
use super::errors::too_deep;
use crate::error::Result;
use crate::{bail, limits};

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

/// Each value but the first follows a comma or an opening bracket, so counting those needs no parse.
pub(super) fn refuse_too_many_values(text: &str) -> Result<()> {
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

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::json::parse_strictly;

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
