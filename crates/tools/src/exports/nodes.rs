//! What a store holds of each node, and what a run adds to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tfleet_base::files::Record;
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Export, Fleet};

use super::Facts;

/// What a store holds. It is also the format of our own file.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StoredNodes {
    pub nodes: BTreeMap<String, StoredNode>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StoredNode {
    /// As last gathered.
    pub facts: Option<Facts>,
    pub exports: Vec<Export>,
    /// It has never been compiled, so what it exports is not known.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_only_facts: bool,
    /// Someone else put it there, by hand or from a Puppet server, so it is not ours to remove.
    #[serde(skip)]
    pub is_foreign: bool,
}

impl Record for StoredNodes {}

impl StoredNodes {
    pub fn exports(&self) -> impl Iterator<Item = &Export> {
        self.nodes.values().flat_map(|node| &node.exports)
    }

    pub fn has_exports_of(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| !node.has_only_facts)
    }

    pub fn set_facts(&mut self, name: String, facts: Facts) {
        let new = || StoredNode {
            has_only_facts: true,
            ..StoredNode::default()
        };
        self.nodes.entry(name).or_insert_with(new).facts = Some(facts);
    }

    pub fn set_exports(&mut self, name: String, exports: Vec<Export>) {
        let node = self.nodes.entry(name).or_default();
        (node.exports, node.has_only_facts) = (exports, false);
    }

    /// Removes the nodes that we stored and that are no longer in the fleet, and returns their names.
    pub fn drop_departed(&mut self, fleet: &Fleet) -> Vec<String> {
        let departed = self
            .nodes
            .extract_if(.., |name, node| !node.is_foreign && !fleet.has_host(name.as_str()));
        departed.map(|(name, _)| name).collect()
    }
}

/// What one run has to store.
pub struct Commit<'a> {
    pub compiled: BTreeMap<&'a str, Publication<'a>>,
    pub facts: &'a BTreeMap<String, Facts>,
    pub departed: &'a [String],
    /// It knows the secrets that must not leave this computer.
    pub loaded: &'a Loaded,
}

/// What one node's compilation made.
pub struct Publication<'a> {
    /// Puppet's JSON.
    pub catalog: &'a str,
    pub exported: &'a [Export],
}
