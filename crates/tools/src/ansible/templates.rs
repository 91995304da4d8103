//! Keeps Ansible from taking a value for a template.

use serde_json::{Value, json};
use tfleet_base::yaml::python::UNSAFE;

/// The text inside a marker that keeps it from being a template.
pub fn marked_text(value: &Value) -> Option<&str> {
    value.as_object().filter(|map| map.len() == 1)?.get(UNSAFE)?.as_str()
}

pub fn holds_template(value: &Value) -> bool {
    match value {
        Value::String(text) => is_template(text),
        Value::Array(list) => list.iter().any(holds_template),
        Value::Object(map) => marked_text(value).is_none() && map.values().any(holds_template),
        _ => false,
    }
}

fn is_template(text: &str) -> bool {
    let has_jinja = text
        .match_indices('{')
        .any(|(at, _)| text[at + 1..].starts_with(['{', '%', '#']));
    has_jinja || text.starts_with("#jinja2:")
}

/// Keeps every template in a value from being evaluated.
pub fn mark_templates(value: &mut Value) {
    if !holds_template(value) {
        return;
    }
    match value {
        Value::Array(list) => list.iter_mut().for_each(mark_templates),
        Value::Object(map) => map.values_mut().for_each(mark_templates),
        text => *text = json!({UNSAFE: text.take()}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_templates_are_marked_and_only_once() {
        let mut value = json!({"a": ["{ x }", "{% x %}"], "b": {UNSAFE: "{{ x }}"}, "c": "#jinja2: x"});
        mark_templates(&mut value);
        let expected =
            json!({"a": ["{ x }", {UNSAFE: "{% x %}"}], "b": {UNSAFE: "{{ x }}"}, "c": {UNSAFE: "#jinja2: x"}});
        assert_eq!(value, expected);
    }
}
