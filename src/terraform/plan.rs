//! A saved plan, as `show -json` prints it.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::state::Mode;

#[derive(Deserialize)]
pub struct Plan {
    #[serde(default)]
    pub resource_changes: Vec<ResourceChange>,
    #[serde(default)]
    pub output_changes: IndexMap<String, Change>,
}

#[derive(Deserialize)]
pub struct ResourceChange {
    pub address: String,
    pub previous_address: Option<String>,
    pub mode: Mode,
    #[serde(rename = "type")]
    pub kind: String,
    pub change: Change,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Change {
    actions: Vec<String>,
    pub before: Value,
    /// Without what is unknown until apply.
    pub after: Value,
    /// `true` wherever a value is unknown.
    pub after_unknown: Value,
    importing: Option<Value>,
}

impl Change {
    pub fn does(&self, action: &str) -> bool {
        self.actions.iter().any(|own| own == action)
    }

    pub fn is_empty(&self) -> bool {
        self.importing.is_none() && self.actions.iter().all(|action| action == "no-op" || action == "read")
    }
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.resource_changes.iter().all(|resource| resource.change.is_empty() && resource.previous_address.is_none())
            && self
                .output_changes
                .values()
                .all(|output| output.is_empty() || output.before == output.after && output.after_unknown != true)
    }
}
