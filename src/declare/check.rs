//! Checks a value against its attribute, for the state reader, the fleet document and the provider alike.

use serde_json::Value;

use super::schema::Attribute;
use super::schema::Role::{
    Connection, Links, Name, RosterField, {self},
};
use super::schema::Type::{
    Flag, Integer, Map, Text, TextMap, Texts, {self},
};
use crate::base::error::{Result, bail, error};
use crate::fleet;

impl Attribute {
    /// The value in the attribute's type, or `None` if it is unset. Flat states hold numbers and flags as text.
    pub fn check(&self, value: Value) -> Result<Option<Value>> {
        let value = match (self.role, self.kind, value) {
            (_, _, Value::Null) => return Ok(None),
            (Connection(field), _, value) => return field.normalize(value),
            (RosterField | Role::Priority | Role::ExportHost, _, Value::String(text)) if text.is_empty() => {
                return Ok(None);
            }
            (_, kind, value) => kind.convert(value)?,
        };
        match (self.role, &value) {
            (Name | Role::Key | Role::ExportType, Value::String(name)) if name.trim().is_empty() => {
                bail!("it is empty"; "give it a value")
            }
            (Links, Value::Array(names)) => names.iter().filter_map(Value::as_str).try_for_each(fleet::check_name)?,
            (Role::Priority, priority)
                if priority.as_i64().is_none_or(|number| number.unsigned_abs() > 1_000_000_000) =>
            {
                bail!("the priority is out of range"; "stay within a billion of zero")
            }
            _ => {}
        }
        Ok(Some(value))
    }
}

impl Type {
    pub fn convert(self, value: Value) -> Result<Value> {
        let converted = match (self, value) {
            (Self::Any, value) | (Text, value @ Value::String(_)) | (Flag, value @ Value::Bool(_)) => Some(value),
            (Integer, Value::Number(number)) => number.as_i64().map(Value::from),
            (Integer, Value::String(text)) => text.parse::<i64>().ok().map(Value::from),
            (Flag, Value::String(text)) => match text.as_str() {
                "true" | "1" => Some(true.into()),
                "false" | "0" => Some(false.into()),
                _ => None,
            },
            (Texts, Value::Array(mut list)) => {
                // A conditional in Terraform leaves null or "" where it adds nothing.
                list.retain(|item| !item.is_null() && item != "");
                list.iter().all(Value::is_string).then(|| list.into())
            }
            (Map | TextMap, value @ Value::Object(_)) => Some(value),
            // A flat state cannot tell an empty map from an empty list.
            (Map | TextMap, Value::Array(list)) if list.is_empty() => Some(serde_json::Map::new().into()),
            _ => None,
        };
        converted.ok_or_else(|| error!("it must be {}", self.description(); "write it like {}", self.example()))
    }

    pub fn description(self) -> &'static str {
        match self {
            Text => "text",
            Integer => "a whole number",
            Flag => "true or false",
            Texts => "a list of text",
            TextMap => "a map of text",
            Map => "a map",
            Self::Any => "any value",
        }
    }

    fn example(self) -> &'static str {
        match self {
            Text | Self::Any => r#""text""#,
            Integer => "30",
            Flag => "true",
            Texts => r#"["a", "b"], with quotes around any item that looks like a number, yes or no"#,
            TextMap | Map => r#"{"key": "value"}"#,
        }
    }
}
