//! The fleet document, from a file or from the root output `tfleet`.

use std::sync::Arc;

use serde_json::{Map, Value};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::{bail, wording, yaml};
use tfleet_model::fleet::{Declaration, Declarations, Host, Members, Nodegroup, Origin, Sensitivity};

use super::builder::Builder;
use super::schema;
use super::schema::{ResourceType, Type};

pub const SECTIONS: [&str; 4] = ["hosts", "groups", "nodegroups", "exports"];

/// The sections whose entries have the attributes of one of our resources as their keys.
#[derive(Clone, Copy)]
pub enum Section {
    Hosts,
    Groups,
    Exports,
}

impl Section {
    pub fn resource_type(self) -> &'static ResourceType {
        let name = match self {
            Self::Hosts => "tfleet_host",
            Self::Groups => "tfleet_group",
            Self::Exports => "tfleet_export",
        };
        schema::resource_type(name).expect("it is in the table")
    }
}

/// Before Terraform 0.12 an output cannot nest freely, so users pass the document through `jsonencode()`.
pub fn of_output(value: Value) -> Result<Value> {
    match value {
        Value::String(encoded) => yaml::parse(&encoded),
        value => Ok(value),
    }
}

pub fn read(document: Value, source: &Arc<str>, sensitivity: Sensitivity, into: &mut Declarations) -> Result<()> {
    let Value::Object(sections) = document else {
        bail!("{source}: it is no state, fleet document, inventory or roster"; "a fleet document is a map with `hosts`");
    };
    for (key, content) in sections {
        let place = format!("{source}: {key}");
        match key.as_str() {
            "$schema" => {}
            "hosts" | "groups" => {
                let section = if key == "hosts" {
                    Section::Hosts
                } else {
                    Section::Groups
                };
                for (name, entry) in as_map(content).at(&place)? {
                    let origin = Origin::new(source, format!("{key}.{}", wording::printable(&name)));
                    into.add(read_entry(section, Some(&name), entry, &origin, sensitivity)?);
                }
            }
            "nodegroups" => nodegroups(as_map(content).at(&place)?, source, into)?,
            "exports" => {
                for (index, entry) in as_list(content).at(&place)?.into_iter().enumerate() {
                    let origin = Origin::new(source, format!("exports[{index}]"));
                    into.add(read_entry(Section::Exports, None, entry, &origin, sensitivity)?);
                }
            }
            _ => return Err(Error::unknown("key", &key, SECTIONS).at(source)),
        }
    }
    Ok(())
}

/// Reads the entry of one host, from outside any document.
pub fn host(name: &str, entry: Value, origin: &Origin) -> Result<Box<Host>> {
    match read_entry(Section::Hosts, Some(name), entry, origin, Sensitivity::Public)? {
        Declaration::Host(host) => Ok(host),
        _ => unreachable!("the section of hosts declares hosts"),
    }
}

/// `name` is the key that the entry stands under, if its section is a map.
fn read_entry(
    section: Section,
    name: Option<&str>,
    entry: Value,
    origin: &Origin,
    sensitivity: Sensitivity,
) -> Result<Declaration> {
    let schema = section.resource_type();
    let mut builder = Builder::new(schema, origin);
    if let Some(name) = name {
        builder.set_name(name);
    }
    for (key, value) in as_map(entry).at(origin)? {
        let Some(attribute) = schema.document_keys().find(|attribute| attribute.name == key) else {
            let known = schema.document_keys().map(|attribute| attribute.name);
            return Err(Error::unknown("key", &key, known).at(origin));
        };
        builder.set(attribute, value, |_| sensitivity).at(&key).at(origin)?;
    }
    builder.finish().at(origin)
}

fn as_map(value: Value) -> Result<Map<String, Value>> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(map) => Ok(map),
        _ => bail!("it must be a map"; r#"write it like {{"name": {{…}}}}"#),
    }
}

fn as_list(value: Value) -> Result<Vec<Value>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(list) => Ok(list),
        _ => bail!("it must be a list"; "start each export with `-`"),
    }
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
