//! A state wraps an attribute of dynamic type as `{"value": …, "type": …}`. `show -json` and older providers do not.

use serde_json::Value;

/// The value inside a wrapper, or the value itself if it is none.
pub fn unwrap(mut value: Value) -> Value {
    if is_wrapper(&value) {
        value["value"].take()
    } else {
        value
    }
}

/// The same where a map is expected. A wrapped text is then a map of strings that happens to have these two keys.
pub fn unwrap_map(mut value: Value) -> Value {
    if is_wrapper(&value) && !value["value"].is_string() {
        value["value"].take()
    } else {
        value
    }
}

pub fn is_wrapper(value: &Value) -> bool {
    let Value::Object(members) = value else { return false };
    members.len() == 2 && members.contains_key("value") && is_type(&value["type"])
}

/// A type as Terraform writes one, such as `"string"` or `["list", "number"]`.
fn is_type(value: &Value) -> bool {
    match value {
        Value::String(name) => matches!(name.as_str(), "string" | "number" | "bool" | "dynamic"),
        Value::Array(_) => matches!(value[0].as_str(), Some("object" | "map" | "tuple" | "list" | "set")),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wrapped_value_is_taken_out() {
        assert_eq!(unwrap(json!({"value": [1], "type": ["list", "number"]})), json!([1]));
    }

    #[test]
    fn a_map_with_the_wrappers_keys_stays_a_map() {
        let dns_record = json!({"value": 1, "type": "MX"});
        assert_eq!(unwrap(dns_record.clone()), dns_record);
        let lookalike = json!({"value": "a", "type": "string"});
        assert_eq!(unwrap_map(lookalike.clone()), lookalike);
    }
}
