//! Integers past 64 bits. Terraform keeps every digit of one, and serde_json would round it to a float.

use std::borrow::Cow;
use std::sync::Once;

/// Fewer always fit.
const DIGITS_THAT_MAY_OVERFLOW: usize = 19;

/// The JSON with each such integer as a string.
pub fn quoted(json: &str) -> Cow<'_, str> {
    // A long id has as many digits, and must not cost a copy of the whole text.
    if !has_many_digits(json) || !tokens(json).any(is_too_big) {
        return json.into();
    }
    warn();
    let mut quoted = String::new();
    for token in tokens(json) {
        if is_too_big(token) {
            quoted.extend(["\"", token, "\""]);
        } else {
            quoted += token;
        }
    }
    quoted.into()
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after;
        (!token.is_empty()).then_some(token)
    })
}

pub fn is_too_big(word: &str) -> bool {
    let digits = word.strip_prefix('-').unwrap_or(word);
    let is_integer = digits.len() >= DIGITS_THAT_MAY_OVERFLOW && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_integer && !digits.starts_with('0') && word.parse::<i64>().is_err() && word.parse::<u64>().is_err()
}

/// Once, and without the number, which may be a secret.
fn warn() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| log::warn!("an integer past 64 bits is kept as text, so that it loses no digit"));
}

/// Any run of that many digits holds one of the bytes that this looks at first.
pub fn has_many_digits(text: &str) -> bool {
    let bytes = text.as_bytes();
    let is_digit = |byte: &&u8| byte.is_ascii_digit();
    (DIGITS_THAT_MAY_OVERFLOW - 1..bytes.len())
        .step_by(DIGITS_THAT_MAY_OVERFLOW)
        .any(|at| {
            let (before, from_here) = bytes.split_at(at);
            let ahead = from_here
                .iter()
                .take(DIGITS_THAT_MAY_OVERFLOW)
                .take_while(is_digit)
                .count();
            ahead > 0
                && ahead
                    + before
                        .iter()
                        .rev()
                        .take(DIGITS_THAT_MAY_OVERFLOW)
                        .take_while(is_digit)
                        .count()
                    >= DIGITS_THAT_MAY_OVERFLOW
        })
}

/// That of the string or the number at the start, or else of all before the next.
fn token_length(json: &str) -> usize {
    let is_in_number = |c: char| c.is_ascii_digit() || "-+.eE".contains(c);
    let end = if let Some(inside) = json.strip_prefix('"') {
        let mut is_escaped = false;
        let closing = inside.bytes().position(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        closing.map(|at| at + 2)
    } else if json.starts_with(is_in_number) {
        json.find(|c| !is_in_number(c))
    } else {
        json.find(|c| c == '"' || is_in_number(c))
    };
    end.unwrap_or(json.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use crate::json::parse;

    #[test]
    fn only_an_integer_that_does_not_fit_becomes_text() {
        let text = r#"[18446744073709551615, 18446744073709551616, -9223372036854775809, 0.12345678901234567890123]"#;
        let expected = json!([
            u64::MAX,
            "18446744073709551616",
            "-9223372036854775809",
            0.123_456_789_012_345_68
        ]);
        assert_eq!(parse::<Value>(text).unwrap(), expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn its_digits_and_all_around_it_are_kept(text in r#"["\\é e]{0,25}(9{20})?"#, big in "-?[1-9][0-9]{20,30}") {
            let written = format!("[{}, true, {big}]", json!(text));
            prop_assert_eq!(parse::<Value>(&written).unwrap(), json!([text, true, big]));
        }
    }
}
