//! The text of a JSON value that has been scanned once and not parsed.

use std::fmt;

use serde::de::{
    Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor, {self},
};
use serde_json::value::RawValue;

/// `&RawValue` scans its text a second time (serde_json 1.0.157), which doubles the cost of reading a state.
/// This asks serde_json for the same text in the same way, and trusts the first scan.
#[derive(Clone, Copy)]
pub struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    pub fn get(self) -> &'a str {
        self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct("$serde_json::private::RawValue", Text).map(Raw)
    }
}

struct Text;

impl<'de> Visitor<'de> for Text {
    type Value = &'de str;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut wrapper: A) -> Result<Self::Value, A::Error> {
        let entry = wrapper.next_entry::<IgnoredAny, _>()?;
        entry.map(|(_, text)| text).ok_or_else(|| de::Error::invalid_length(0, &self))
    }

    /// A serde_json that no longer knows the name lands here, and is only slower.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        <&RawValue>::deserialize(deserializer).map(RawValue::get)
    }
}
