//! A collector's query, answered as PuppetDB answers it.

use serde::Deserialize;
use serde_json::Value;

use crate::base::json;
use crate::fleet::Export;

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
    let Some([left, operator, right]) = filter.as_array().map(Vec::as_slice) else { return true };
    match operator.as_str() {
        Some("and") => passes(left, export) && passes(right, export),
        Some("or") => passes(left, export) || passes(right, export),
        operator => equals(left.as_str().unwrap_or_default(), right, export) == (operator == Some("==")),
    }
}

/// Tags are compared without case. All else is exact: `80` is not `'80'`, and a value is not an array that holds it.
fn equals(field: &str, wanted: &Value, export: &Export) -> bool {
    match field {
        "tag" => wanted.as_str().is_some_and(|tag| has_tag(export, tag)),
        "title" => wanted == export.title.as_str(),
        parameter => export
            .parameters
            .get(parameter)
            .is_some_and(|own| own == wanted || own.is_number() && own.as_f64() == wanted.as_f64()),
    }
}

/// An export that Puppet did not compile lacks the tags that Puppet would add: its type, and its `tag` parameter.
pub fn has_tag(export: &Export, tag: &str) -> bool {
    let parameter = export.parameters.get("tag").map_or(&[][..], json::one_or_many);
    let own =
        export.tags.iter().chain([&export.kind]).map(String::as_str).chain(parameter.iter().filter_map(Value::as_str));
    let tag = tag.to_lowercase();
    own.flat_map(|whole| whole.split("::").chain([whole])).any(|own| own.to_lowercase() == tag)
}
