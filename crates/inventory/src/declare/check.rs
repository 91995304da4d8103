//! Checks a value against its attribute, for the state reader, the fleet document and the provider alike.

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{bail, error, json};
use tfleet_model::fleet;

use super::schema::Role::{Connection, Links, Name, RosterField};
use super::schema::Type::{Flag, Integer, Map, Text, TextMap, Texts};
use super::schema::{Attribute, Role, Type};

/// It fits an `i32`, and leaves room below for inherited values.
const LARGEST_PRIORITY: u64 = 1_000_000_000;

impl Attribute {
    /// The value in the attribute's type, or `None` if it is unset. Flat states hold numbers and flags as text.
    pub fn check(&self, value: Value) -> Result<Option<Value>> {
        if let Connection(field) = self.role {
            return field.normalize(value);
        }
        // Old providers store the empty text for what is unset.
        let is_blank = value == "" && matches!(self.role, RosterField | Role::Priority | Role::ExportHost);
        if value.is_null() || is_blank {
            return Ok(None);
        }
        if fleet::unknown::is_marker(&value) {
            return Ok(Some(value));
        }
        let value = self.kind.convert(value)?;
        match self.role {
            Name | Role::Key | Role::ExportType if value.as_str().is_some_and(|text| text.trim().is_empty()) => {
                bail!("it is empty"; "give it a value");
            }
            Links => {
                for name in json::items(&value).iter().filter_map(Value::as_str) {
                    fleet::check_name(name)?;
                }
            }
            Role::Priority
                if value
                    .as_i64()
                    .is_none_or(|number| number.unsigned_abs() > LARGEST_PRIORITY) =>
            {
                bail!("the priority is out of range"; "stay within a billion of zero");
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
                if list.iter().all(Value::is_string) {
                    Some(list.into())
                } else {
                    None
                }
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
