//! A resource's attributes in Terraform's MessagePack encoding.
//!
//! Values pass through as they came, so types, precision and unknowns survive. They become JSON only to be checked.

use std::collections::BTreeMap;

use rmpv::Value as Packed;
use serde_json::{Value, json};
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_inventory::declare::schema::{Attribute, Type};

use super::protocol::DynamicValue;

/// `None` is a resource that does not exist.
pub fn decode(value: Option<&DynamicValue>) -> Result<Option<Object>> {
    let Some(value) = value.filter(|value| !value.msgpack.is_empty()) else {
        return Ok(None);
    };
    let packed = rmpv::decode::read_value(&mut value.msgpack.as_slice())
        .map_err(|error| error!("Terraform sent an unreadable value: {error}").caused_by(error))?;
    let Packed::Map(pairs) = packed else { return Ok(None) };
    let mut attributes = BTreeMap::new();
    for (name, value) in pairs {
        if let Some(name) = name.as_str() {
            attributes.insert(name.to_owned(), value);
        }
    }
    Ok(Some(Object(attributes)))
}

pub struct Object(BTreeMap<String, Packed>);

impl Object {
    pub fn get(&self, name: &str) -> &Packed {
        self.0.get(name).unwrap_or(&Packed::Nil)
    }

    pub fn set(&mut self, name: &str, value: Packed) {
        self.0.insert(name.to_owned(), value);
    }

    pub fn encode(self) -> DynamicValue {
        let mut msgpack = Vec::new();
        let packed = Packed::Map(self.0.into_iter().map(|(name, value)| (name.into(), value)).collect());
        rmpv::encode::write_value(&mut msgpack, &packed).expect("a vector takes any write");
        DynamicValue {
            msgpack,
            json: Vec::new(),
        }
    }

    /// An attribute as JSON, with null for whatever is unknown.
    pub fn json(&self, attribute: &Attribute) -> Value {
        to_json(self.get(attribute.name))
    }
}

pub fn unknown() -> Packed {
    Packed::Ext(0, vec![0])
}

/// A value of dynamic type is its type, as JSON, and then the value.
fn split_dynamic(value: &Packed) -> Option<(&[u8], &Packed)> {
    match value.as_array()?.as_slice() {
        [Packed::Binary(kind), value] => Some((kind, value)),
        _ => None,
    }
}

fn to_json(value: &Packed) -> Value {
    match split_dynamic(value).map_or(value, |(_, inner)| inner) {
        Packed::Boolean(flag) => json!(flag),
        Packed::Integer(number) => number.as_i64().map_or_else(|| json!(number.as_u64()), Value::from),
        Packed::F32(number) => json!(number),
        Packed::F64(number) => json!(number),
        Packed::String(text) => json!(text.as_str()),
        Packed::Array(items) => items.iter().map(to_json).collect(),
        Packed::Map(pairs) => pairs
            .iter()
            .map(|(key, value)| (key.as_str().unwrap_or_default(), to_json(value)))
            .collect(),
        Packed::Nil | Packed::Ext(..) | Packed::Binary(_) => Value::Null,
    }
}

/// Whether two dynamic values are the same map of strings, though one may be typed as an object and the other as a map.
pub fn are_same_strings(a: &Packed, b: &Packed) -> bool {
    is_map_of_strings(a) && is_map_of_strings(b) && to_json(a) == to_json(b)
}

/// By its type, and with every member known.
fn is_map_of_strings(dynamic: &Packed) -> bool {
    let Some((kind, Packed::Map(members))) = split_dynamic(dynamic) else {
        return false;
    };
    let kind: Value = serde_json::from_slice(kind).unwrap_or_default();
    let is_object_of_strings = kind[1]
        .as_object()
        .is_some_and(|types| types.values().all(|kind| kind == "string"));
    (kind == json!(["map", "string"]) || is_object_of_strings) && members.iter().all(|(_, member)| member.is_str())
}

/// An attribute's type, as Terraform writes types.
pub fn type_of(kind: Type) -> Value {
    match kind {
        Type::Text => json!("string"),
        Type::Integer => json!("number"),
        Type::Flag => json!("bool"),
        Type::Texts => json!(["list", "string"]),
        Type::TextMap => json!(["map", "string"]),
        Type::Map | Type::Any => json!("dynamic"),
    }
}

/// The type that a value has when it is written as a literal.
pub fn literal_type(value: &Value) -> Value {
    match value {
        Value::Null => json!("dynamic"),
        Value::Bool(_) => json!("bool"),
        Value::Number(_) => json!("number"),
        Value::String(_) => json!("string"),
        Value::Array(items) => json!(["tuple", items.iter().map(literal_type).collect::<Value>()]),
        Value::Object(map) => {
            json!([
                "object",
                map.iter()
                    .map(|(key, value)| (key, literal_type(value)))
                    .collect::<Value>()
            ])
        }
    }
}
