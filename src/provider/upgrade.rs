//! State that comes from elsewhere: an older provider, another resource type, or an import.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::lifecycle::{SCHEMA_VERSION, id, resource_type};
use super::protocol::{
    Diagnostic, DynamicValue, ImportRequest, ImportResponse, Imported, MoveRequest, RawState, StateResponse,
    UpgradeRequest,
};
use super::value::literal_type;
use crate::base::error::{At, Result, bail, error};
use crate::base::json;
use crate::declare::schema::{Attribute, ResourceType, Role, Subject, Type};
use crate::{declare, state};

/// Unparsed, so that numbers keep their precision.
type Attributes = BTreeMap<String, Box<RawValue>>;

fn respond(state: Result<DynamicValue>, private: Vec<u8>) -> StateResponse {
    match state {
        Ok(state) => StateResponse { state: Some(state), diagnostics: Vec::new(), private },
        Err(error) => StateResponse { diagnostics: vec![Diagnostic::of(error, None)], ..StateResponse::default() },
    }
}

pub fn upgrade(request: UpgradeRequest) -> StateResponse {
    let upgraded = || {
        if request.version > SCHEMA_VERSION {
            bail!("a newer tfleet wrote this resource"; "upgrade tfleet");
        }
        conform(resource_type(&request.type_name)?, attributes(request.raw_state.unwrap_or_default())?)
    };
    respond(upgraded(), Vec::new())
}

/// A `moved` block between two types, such as `salt_host` to `tfleet_host`. Attributes go by what they mean.
pub fn move_state(request: MoveRequest) -> StateResponse {
    let moved = || {
        let (source, target) = (resource_type(&request.source_type_name)?, resource_type(&request.target_type_name)?);
        if source.subject != target.subject {
            bail!("a {} cannot become a {}", source.name, target.name;
                "move it to a type that declares the same kind of thing");
        }
        let renamed = |(name, value): (String, Box<RawValue>)| {
            let from = source.attribute(&name).filter(|_| value.get() != "null")?;
            let to = target.with_role(from.role).find(|to| from.role != Role::RosterField || to.name == from.name)?;
            Some((to.name.to_owned(), value))
        };
        conform(target, attributes(request.source_state.unwrap_or_default())?.into_iter().filter_map(renamed).collect())
    };
    respond(moved(), request.source_private)
}

/// There is nothing to look up, so an import holds only what its id says. The next apply fills in the rest.
pub fn import(request: ImportRequest) -> ImportResponse {
    let imported = || {
        let (resource, id) = (resource_type(&request.type_name)?, request.id.as_str());
        let malformed = |form| error!("`{id}` is not the id of a {}", resource.name; "write it like {form}");
        let parts = match resource.subject {
            Subject::Targeted => vec![(Role::Target, id)],
            Subject::Export => {
                let (kind, title) =
                    id.strip_suffix(']').and_then(|id| id.split_once('[')).ok_or_else(|| malformed("Type[title]"))?;
                vec![(Role::ExportType, kind), (Role::Name, title)]
            }
            _ if resource.with_role(Role::Key).next().is_some() => {
                let (name, key) = id.split_once('/').ok_or_else(|| malformed("name/key"))?;
                vec![(Role::Name, name), (Role::Key, key)]
            }
            _ => vec![(Role::Name, id)],
        };
        let named = parts
            .into_iter()
            .flat_map(|(role, text)| resource.with_role(role).map(move |attribute| (attribute.name, text)));
        conform(resource, named.map(|(name, text)| Ok((name.to_owned(), to_raw_value(text)?))).collect::<Result<_>>()?)
    };
    let StateResponse { state, diagnostics, .. } = respond(imported(), Vec::new());
    ImportResponse {
        imported: Vec::from_iter(state.map(|state| Imported { type_name: request.type_name, state: Some(state) })),
        diagnostics,
    }
}

fn attributes(raw: RawState) -> Result<Attributes> {
    if !raw.json.is_empty() {
        return Ok(serde_json::from_slice(&raw.json)?);
    }
    let nested = state::flat::nest(&raw.flatmap.into_iter().map(|(key, value)| (key, value.into())).collect())?;
    json::parse(&Value::from(nested).to_string())
}

/// The attributes in our schema, with the computed ones as a plan would fill them in.
fn conform(resource: &ResourceType, mut given: Attributes) -> Result<DynamicValue> {
    let texts: BTreeMap<String, String> =
        given.iter().filter_map(|(name, raw)| Some((name.clone(), serde_json::from_str(raw.get()).ok()?))).collect();
    let text = |name: &str| texts.get(name).map(String::as_str);
    let mut state = Attributes::new();
    for attribute in resource.attributes() {
        let value = match (attribute.role, given.remove(attribute.name).filter(|raw| raw.get() != "null")) {
            (Role::Id, _) => to_raw_value(&id(resource, text))?,
            (Role::Name, _) => to_raw_value(&resource.with_role(Role::Name).find_map(|name| text(name.name)))?,
            (Role::Priority, None) => to_raw_value(&resource.default_priority)?,
            (_, None) => RawValue::NULL.to_owned(),
            (_, Some(raw)) => typed(attribute, raw).at(attribute.name)?,
        };
        state.insert(attribute.name.to_owned(), value);
    }
    Ok(DynamicValue { json: serde_json::to_vec(&state)?, msgpack: Vec::new() })
}

fn typed(attribute: &Attribute, raw: Box<RawValue>) -> Result<Box<RawValue>> {
    let value: Value = json::parse(raw.get())?;
    Ok(match attribute.kind {
        Type::Map | Type::Any if declare::unwrap(attribute.kind, value.clone()) == value => {
            to_raw_value(&json!({"type": literal_type(&value), "value": value}))?
        }
        // A flat state holds these as text.
        Type::Integer | Type::Flag if value == "" => RawValue::NULL.to_owned(),
        Type::Integer | Type::Flag => to_raw_value(&attribute.kind.convert(value)?)?,
        _ => raw,
    })
}
