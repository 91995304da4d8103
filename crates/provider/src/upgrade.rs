//! State that comes from elsewhere: an older provider, another resource type, or an import.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::{bail, error, json};
use tfleet_inventory::declare;
use tfleet_inventory::declare::schema::{Attribute, ResourceType, Role, Subject, Type};
use tfleet_model::state;

use super::lifecycle::{SCHEMA_VERSION, id, resource_type};
use super::protocol::{
    Diagnostic, DynamicValue, ImportRequest, ImportResponse, Imported, MoveRequest, RawState, StateResponse,
    UpgradeRequest,
};
use super::value::literal_type;

/// Unparsed, so that numbers keep their precision.
type Attributes = BTreeMap<String, Box<RawValue>>;

fn respond(state: Result<DynamicValue>, private: Vec<u8>) -> StateResponse {
    match state {
        Ok(state) => StateResponse {
            state: Some(state),
            diagnostics: Vec::new(),
            private,
        },
        Err(error) => StateResponse {
            diagnostics: vec![Diagnostic::of(error, None)],
            ..StateResponse::default()
        },
    }
}

pub fn upgrade(request: UpgradeRequest) -> StateResponse {
    respond(upgraded_state(request), Vec::new())
}

fn upgraded_state(request: UpgradeRequest) -> Result<DynamicValue> {
    if request.version > SCHEMA_VERSION {
        bail!("a newer tfleet wrote this resource"; "upgrade tfleet");
    }
    conform(
        resource_type(&request.type_name)?,
        attributes(request.raw_state.unwrap_or_default())?,
    )
}

/// A `moved` block between two types, such as `salt_host` to `tfleet_host`. Attributes go by what they mean.
pub fn move_state(request: MoveRequest) -> StateResponse {
    let state = request.source_state.unwrap_or_default();
    respond(
        moved_state(state, &request.source_type_name, &request.target_type_name),
        request.source_private,
    )
}

fn moved_state(state: RawState, source_type: &str, target_type: &str) -> Result<DynamicValue> {
    let source = resource_type(source_type)?;
    let target = resource_type(target_type)?;
    if source.subject != target.subject {
        bail!("a {} cannot become a {}", source.name, target.name;
            "move it to a type that declares the same kind of thing");
    }
    let mut renamed = Attributes::new();
    for (name, value) in attributes(state)? {
        // Roster fields share one role, and only their names tell them apart.
        if value.get() != "null"
            && let Some(from) = source.attribute(&name)
            && let Some(to) = target
                .with_role(from.role)
                .find(|to| to.role != Role::RosterField || to.name == from.name)
        {
            renamed.insert(to.name.to_owned(), value);
        }
    }
    conform(target, renamed)
}

/// There is nothing to look up, so an import holds only what its id says. The next apply fills in the rest.
pub fn import(request: ImportRequest) -> ImportResponse {
    match imported_state(&request.type_name, &request.id) {
        Ok(state) => ImportResponse {
            imported: vec![Imported {
                type_name: request.type_name,
                state: Some(state),
            }],
            diagnostics: Vec::new(),
        },
        Err(error) => ImportResponse {
            imported: Vec::new(),
            diagnostics: vec![Diagnostic::of(error, None)],
        },
    }
}

fn imported_state(type_name: &str, id: &str) -> Result<DynamicValue> {
    let resource = resource_type(type_name)?;
    let mut given = Attributes::new();
    for (role, text) in parts_of_id(resource, id)? {
        for attribute in resource.with_role(role) {
            given.insert(attribute.name.to_owned(), to_raw_value(text)?);
        }
    }
    conform(resource, given)
}

/// The reverse of [`id`].
fn parts_of_id<'a>(resource: &ResourceType, id: &'a str) -> Result<Vec<(Role, &'a str)>> {
    let malformed = |form| error!("`{id}` is not the id of a {}", resource.name; "write it like {form}");
    match resource.subject {
        Subject::Targeted => Ok(vec![(Role::Target, id)]),
        Subject::Export => match id.strip_suffix(']').and_then(|id| id.split_once('[')) {
            Some((kind, title)) => Ok(vec![(Role::ExportType, kind), (Role::Name, title)]),
            None => Err(malformed("Type[title]")),
        },
        _ if resource.has_role(Role::Key) => match id.split_once('/') {
            Some((name, key)) => Ok(vec![(Role::Name, name), (Role::Key, key)]),
            None => Err(malformed("name/key")),
        },
        _ => Ok(vec![(Role::Name, id)]),
    }
}

fn attributes(raw: RawState) -> Result<Attributes> {
    if !raw.json.is_empty() {
        return Ok(serde_json::from_slice(&raw.json)?);
    }
    let nested = state::flat::nest(
        &raw.flatmap
            .into_iter()
            .map(|(key, value)| (key, value.into()))
            .collect(),
    )?;
    json::parse(&Value::from(nested).to_string())
}

/// The attributes in our schema, with the computed ones as a plan would fill them in.
fn conform(resource: &ResourceType, mut given: Attributes) -> Result<DynamicValue> {
    let mut texts: BTreeMap<String, String> = BTreeMap::new();
    for (name, raw) in &given {
        if let Ok(text) = serde_json::from_str(raw.get()) {
            texts.insert(name.clone(), text);
        }
    }
    let text = |name: &str| texts.get(name).map(String::as_str);
    let mut state = Attributes::new();
    for attribute in resource.attributes() {
        let value = match (
            attribute.role,
            given.remove(attribute.name).filter(|raw| raw.get() != "null"),
        ) {
            (Role::Id, _) => to_raw_value(&id(resource, text))?,
            (Role::Name, _) => to_raw_value(&resource.with_role(Role::Name).find_map(|name| text(name.name)))?,
            (Role::Priority, None) => to_raw_value(&resource.default_priority)?,
            (_, None) => RawValue::NULL.to_owned(),
            (_, Some(raw)) => typed(attribute, raw).at(attribute.name)?,
        };
        state.insert(attribute.name.to_owned(), value);
    }
    Ok(DynamicValue {
        json: serde_json::to_vec(&state)?,
        msgpack: Vec::new(),
    })
}

fn typed(attribute: &Attribute, raw: Box<RawValue>) -> Result<Box<RawValue>> {
    let value: Value = json::parse(raw.get())?;
    Ok(match attribute.kind {
        // An older provider's value has no wrapper yet.
        Type::Map | Type::Any if declare::unwrap(attribute.kind, value.clone()) == value => {
            to_raw_value(&json!({"type": literal_type(&value), "value": value}))?
        }
        // A flat state holds these as text.
        Type::Integer | Type::Flag if value == "" => RawValue::NULL.to_owned(),
        Type::Integer | Type::Flag => to_raw_value(&attribute.kind.convert(value)?)?,
        _ => raw,
    })
}
