//! The record that a master keeps of each fleet that it serves.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::verdicts::OwnMatchers;
use crate::enrollment::Origin;

/// That of all which tfleet keeps on a master.
pub const VERSION: u64 = 1;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Manifest {
    pub version: u64,
    /// That of all which a minion may get.
    pub digest: String,
    pub origin: Origin,
    /// The name that each of the project's Salt environments has on the master.
    pub environments: IndexMap<String, String>,
    /// The environments that it serves under their plain names too, having been the first to ask.
    pub aliases: Vec<String>,
    /// The same for nodegroups.
    pub nodegroups: Vec<String>,
    /// All of its groups and nodegroups.
    pub groups: Vec<String>,
    /// Those of the project's own Salt settings.
    pub(super) salts_nodegroups: Map<String, Value>,
    /// The others that a running master has are from when it started, and may be out of date.
    pub(super) masters_nodegroups: Vec<String>,
    pub(super) pillar_environments: Vec<String>,
    pub(super) pillar_settings: Map<String, Value>,
    /// That of the files in folders such as `_modules`, if there are any.
    pub modules_digest: Option<String>,
    #[serde(default)]
    pub(super) own_matchers: OwnMatchers,
    #[serde(default)]
    pub(super) reads_mine: bool,
}

impl Manifest {
    pub fn serves_same_as(&self, other: &Self) -> bool {
        self.digest == other.digest && self.nodegroups == other.nodegroups && self.aliases == other.aliases
    }

    /// The groups whose plain names are another's on the master.
    pub fn taken_nodegroups(&self) -> Vec<&str> {
        let own: HashSet<&String> = self.nodegroups.iter().collect();
        let taken = self.groups.iter().filter(|name| !own.contains(name));
        taken.map(String::as_str).collect()
    }
}

impl AsRef<Origin> for Manifest {
    fn as_ref(&self) -> &Origin {
        &self.origin
    }
}
