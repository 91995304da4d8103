//! A collector's query, answered as PuppetDB answers it.

use serde::Deserialize;
use serde_json::Value;
use tfleet_base::json;
use tfleet_model::fleet::Export;

#[derive(Deserialize)]
pub struct Query {
    #[serde(rename = "type")]
    pub kind: String,
    /// Null, `[field, "==" or "!=", value]`, or `[filter, "and" or "or", filter]`.
    pub filter: Value,
}

impl Query {
    pub fn matches(&self, export: &Export) -> bool {
        export.kind == self.kind && passes(&self.filter, export)
    }
}

fn passes(filter: &Value, export: &Export) -> bool {
    let [left, operator, right] = json::items(filter) else {
        return true;
    };
    let field = left.as_str().unwrap_or_default();
    match operator.as_str() {
        Some("and") => passes(left, export) && passes(right, export),
        Some("or") => passes(left, export) || passes(right, export),
        Some("==") => equals(field, right, export),
        _ => !equals(field, right, export),
    }
}

/// Tags are compared without case. All else is exact: `80` is not `'80'`, and a value is not an array that holds it.
fn equals(field: &str, wanted: &Value, export: &Export) -> bool {
    match field {
        "tag" => wanted.as_str().is_some_and(|tag| has_tag(export, tag)),
        "title" => wanted == export.title.as_str(),
        parameter => match export.parameters.get(parameter) {
            Some(Value::Number(own)) => own.as_f64() == wanted.as_f64(),
            own => own == Some(wanted),
        },
    }
}

/// An export that Puppet did not compile lacks the tags that Puppet would add: its type, and its `tag` parameter.
pub fn has_tag(export: &Export, wanted: &str) -> bool {
    let mut tags: Vec<&str> = export.tags.iter().map(String::as_str).collect();
    tags.push(&export.kind);
    if let Some(parameter) = export.parameters.get("tag") {
        tags.extend(json::one_or_many(parameter).iter().filter_map(Value::as_str));
    }
    let wanted = wanted.to_lowercase();
    // Each segment of `a::b` is a tag too.
    tags.iter()
        .map(|tag| tag.to_lowercase())
        .any(|tag| tag == wanted || tag.split("::").any(|part| part == wanted))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn matches(filter: Value) -> bool {
        let export = json!({
            "type": "Role::Address", "title": "web1", "tags": ["Prod"],
            "parameters": {"port": 80, "names": ["a"], "tag": "eu::west"},
        });
        Query {
            kind: "Role::Address".into(),
            filter,
        }
        .matches(&serde_json::from_value(export).unwrap())
    }

    #[test]
    fn a_tag_is_found_in_any_case_in_the_type_and_in_the_tag_parameter() {
        for tag in ["PROD", "role::address", "address", "west"] {
            assert!(matches(json!(["tag", "==", tag])), "{tag}");
        }
        assert!(!matches(json!(["tag", "==", "web1"])));
    }

    #[test]
    fn a_parameter_must_equal_in_type_too() {
        assert!(matches(json!(["port", "==", 80.0])));
        assert!(!matches(json!(["port", "==", "80"])));
        assert!(!matches(json!(["names", "==", "a"])));
    }

    #[test]
    fn a_missing_parameter_is_unequal_to_anything() {
        assert!(matches(json!([["absent", "!=", 1], "and", ["title", "==", "web1"]])));
    }
}
