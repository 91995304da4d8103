//! The fleet document, from a file or from the root output `tfleet`.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::draft::Draft;
use super::schema::{
    Attribute, ResourceType, Role, Type, {self},
};
use crate::base::error::{At, Error, Result, bail};
use crate::base::wording;
use crate::fleet::{Declarations, Field, Members, Nodegroup, Origin, Sensitivity};

const SECTIONS: [&str; 4] = ["hosts", "groups", "nodegroups", "exports"];

/// The resource whose attributes are the keys of a section's entries.
fn entry_type(section: &str) -> &'static ResourceType {
    schema::resource_type(&format!("tfleet_{}", section.trim_end_matches('s'))).expect("each section has a resource")
}

pub fn read(document: Value, source: &Arc<str>, sensitivity: Sensitivity, into: &mut Declarations) -> Result<()> {
    let Value::Object(sections) = document else {
        return Err(Error::new("it is neither a state nor a fleet document")
            .hint("a fleet document is a map with `hosts`")
            .at(source));
    };
    for (section, content) in sections {
        let origin = |place| Origin::new(source, place);
        let place = format!("{source}: {section}");
        match (section.as_str(), content) {
            ("$schema", _) | ("hosts" | "groups" | "nodegroups" | "exports", Value::Null) => {}
            ("hosts" | "groups", content) => {
                let schema = entry_type(&section);
                for (name, entry) in map(content).at(&place)? {
                    let origin = origin(format!("{section}.{}", wording::printable(&name)));
                    declare(Draft::new(schema, &origin).named(name), schema, entry, sensitivity, into).at(&origin)?;
                }
            }
            ("nodegroups", content) => nodegroups(map(content).at(&place)?, source, into)?,
            ("exports", Value::Array(exports)) => {
                let schema = entry_type(&section);
                for (index, entry) in exports.into_iter().enumerate() {
                    let origin = origin(format!("exports[{index}]"));
                    declare(Draft::new(schema, &origin), schema, entry, sensitivity, into).at(&origin)?;
                }
            }
            ("exports", _) => return Err(Error::new("it must be a list").hint("start each export with `-`").at(place)),
            _ => return Err(Error::unknown("key", &section, SECTIONS).at(source)),
        }
    }
    Ok(())
}

/// Reads the entry of one host.
pub fn host(
    name: &str,
    entry: Value,
    origin: &Origin,
    sensitivity: Sensitivity,
    into: &mut Declarations,
) -> Result<()> {
    let schema = entry_type("hosts");
    declare(Draft::new(schema, origin).named(name.to_owned()), schema, entry, sensitivity, into).at(origin)
}

fn map(value: Value) -> Result<Map<String, Value>> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(map) => Ok(map),
        _ => bail!("it must be a map"; r#"write it like {{"name": {{…}}}}"#),
    }
}

fn declare(
    mut draft: Draft,
    schema: &ResourceType,
    entry: Value,
    sensitivity: Sensitivity,
    into: &mut Declarations,
) -> Result<()> {
    for (key, value) in map(entry)? {
        let known = || schema.document_keys();
        let attribute =
            known().find(|a| a.name == key).ok_or_else(|| Error::unknown("key", &key, known().map(|a| a.name)))?;
        draft.set(attribute, value, |_| sensitivity).at(&key)?;
    }
    draft.finish(into)
}

pub fn nodegroups(section: Map<String, Value>, source: &Arc<str>, into: &mut Declarations) -> Result<()> {
    for (name, value) in section {
        let origin = Origin::new(source, format!("nodegroups.{name}"));
        let members = match value {
            Value::String(target) => Members::Target(target),
            names => Members::Names(serde_json::from_value(Type::Texts.convert(names).at(&origin)?)?),
        };
        into.nodegroups.push((name, Nodegroup { members, origin }));
    }
    Ok(())
}

/// The JSON Schema of the fleet document.
pub fn json_schema() -> Value {
    let entry = |section| {
        let keys = || entry_type(section).document_keys();
        let properties: Map<_, _> = keys().map(|key| (key.name.to_owned(), key_schema(key))).collect();
        let required: Vec<_> = keys().filter(|key| key.required).map(|key| key.name).collect();
        json!({
            "type": ["object", "null"], "properties": properties, "required": required, "additionalProperties": false,
        })
    };
    let by_name = |doc, entry| json!({"description": doc, "type": ["object", "null"], "additionalProperties": entry});
    let nodegroup = json!({"type": ["string", "array"], "items": {"type": "string"}});
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tfleet fleet document",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            "hosts": by_name("Hosts by name.", entry("hosts")),
            "groups": by_name("Groups by name.", entry("groups")),
            "nodegroups": by_name("Each a target or a list of names.", nodegroup),
            "exports": {
                "description": "Resources that Puppet nodes can collect.",
                "type": ["array", "null"],
                "items": entry("exports"),
            },
        },
        "additionalProperties": false,
    })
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
