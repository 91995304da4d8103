//! The JSON Schema of the fleet document, made from the same table that checks it.

use serde_json::{Map, Value, json};
use tfleet_model::fleet::Field;

use super::document::Section;
use super::schema::{Attribute, Role, Type};

/// The JSON Schema of the fleet document.
pub fn json_schema() -> Value {
    let nodegroup = json!({"type": ["string", "array"], "items": {"type": "string"}});
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tfleet fleet document",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            "hosts": by_name("Hosts by name.", entry_schema(Section::Hosts)),
            "groups": by_name("Groups by name.", entry_schema(Section::Groups)),
            "nodegroups": by_name("Each a target or a list of names.", nodegroup),
            "exports": {
                "description": "Resources that Puppet nodes can collect.",
                "type": ["array", "null"],
                "items": entry_schema(Section::Exports),
            },
        },
        "additionalProperties": false,
    })
}

fn by_name(description: &str, entry: Value) -> Value {
    json!({"description": description, "type": ["object", "null"], "additionalProperties": entry})
}

fn entry_schema(section: Section) -> Value {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for key in section.resource_type().document_keys() {
        properties.insert(key.name.to_owned(), key_schema(key));
        if key.required {
            required.push(key.name);
        }
    }
    json!({"type": ["object", "null"], "properties": properties, "required": required, "additionalProperties": false})
}

fn key_schema(key: &Attribute) -> Value {
    let mut schema = match key.kind {
        Type::Integer if key.role == Role::Connection(Field::Port) => {
            json!({"type": ["integer", "null"], "minimum": 1, "maximum": 65535})
        }
        Type::Integer => json!({"type": ["integer", "null"]}),
        Type::Text => json!({"type": ["string", "null"]}),
        Type::Flag => json!({"type": ["boolean", "null"]}),
        Type::Texts => json!({"type": ["array", "null"], "items": {"type": "string"}}),
        Type::Map | Type::TextMap => json!({"type": ["object", "null"]}),
        Type::Any => json!({}),
    };
    schema["description"] = key.doc.into();
    schema
}
