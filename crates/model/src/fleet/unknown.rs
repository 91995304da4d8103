//! What stands for a value that only an apply decides.
//!
//! A marker is a word that passes for a name, an address or any other text. So it travels through groups, targets and
//! discovery as the real value would, and shows at the end which of a host's values it has reached.

use serde_json::Value;

/// How Terraform words it.
pub const TEXT: &str = "(known after apply)";
/// Only lower-case letters, which survive in the names of groups and tags.
const STEM: &str = "tfleetunknown";
const DIGITS: usize = 8;

/// Hands out markers that all differ, so that two unknown names never clash.
#[derive(Default)]
pub struct Markers(usize);

impl Markers {
    pub fn fresh(&mut self) -> String {
        self.0 += 1;
        format!("{STEM}{:0DIGITS$}", self.0)
    }
}

pub fn is_marker(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| text.len() == STEM.len() + DIGITS && text.starts_with(STEM))
}

pub fn is_in_text(text: &str) -> bool {
    text.contains(STEM)
}

/// At any depth, and in keys too.
pub fn is_in(value: &Value) -> bool {
    match value {
        Value::String(text) => is_in_text(text),
        Value::Array(list) => list.iter().any(is_in),
        Value::Object(map) => map.iter().any(|(key, member)| is_in_text(key) || is_in(member)),
        _ => false,
    }
}

/// What is known of a text that holds a marker: all before it.
pub fn known_start(text: &str) -> Option<&str> {
    text.split_once(STEM).map(|(start, _)| start)
}

/// The text with what `replacement` gives in place of each marker.
pub fn replace_in_text(text: &str, mut replacement: impl FnMut(&str) -> String) -> String {
    let mut replaced = String::new();
    let mut rest = text;
    while let Some(start) = rest.find(STEM)
        && let Some(marker) = rest.get(start..start + STEM.len() + DIGITS)
    {
        replaced += &rest[..start];
        replaced += &replacement(marker);
        rest = &rest[start + marker.len()..];
    }
    replaced + rest
}

/// The value as a person reads it.
pub fn spelled_out(value: &Value) -> Value {
    let spell = |text: &str| replace_in_text(text, |_| TEXT.to_owned());
    match value {
        Value::String(text) => spell(text).into(),
        Value::Array(list) => list.iter().map(spelled_out).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, member)| (spell(key), spelled_out(member)))
            .collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_marker_is_found_in_a_key_and_within_a_text() {
        let marker = Markers::default().fresh();
        let value = json!({"url": format!("http://{marker}:80"), "tags": [{&marker: 1}], "port": 80});
        assert!(is_in(&value["url"]) && is_in(&value["tags"]) && !is_in(&value["port"]));
        assert!(is_marker(&json!(marker)) && !is_marker(&value["url"]));
        assert_eq!(
            spelled_out(&value),
            json!({"url": "http://(known after apply):80", "tags": [{TEXT: 1}], "port": 80})
        );
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn only_the_markers_are_replaced(pieces in proptest::collection::vec("[0-9é ]{0,9}(tfleet)?", 1..5)) {
            let text = pieces.join(&Markers::default().fresh());
            prop_assert_eq!(replace_in_text(&text, |_| "?".to_owned()), pieces.join("?"));
        }
    }
}
