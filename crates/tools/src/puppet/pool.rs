//! The exports that collectors can see while a fleet settles.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tfleet_model::fleet::Export;

use super::node::Node;
use crate::exports::{Query, StoredNodes};

pub type SharedExports = Vec<Arc<Export>>;

pub struct Pool {
    by_node: BTreeMap<String, SharedExports>,
    /// From Terraform and fleet documents. Puppet knows nothing of these, so even their own host must be offered them.
    declared: SharedExports,
}

impl Pool {
    pub fn new(stored: &StoredNodes, declared: &[Export]) -> Self {
        let by_node = stored
            .nodes
            .iter()
            .map(|(name, node)| (name.clone(), shared(&node.exports)))
            .collect();
        Self {
            by_node,
            declared: shared(declared),
        }
    }

    /// Returns the exports that came or went.
    pub fn replace(&mut self, node: &str, exports: &[Export]) -> SharedExports {
        let new = shared(exports);
        let old = self.by_node.insert(node.to_owned(), new.clone()).unwrap_or_default();
        let came = new.iter().filter(|export| !old.contains(export));
        let went = old.iter().filter(|export| !new.contains(export));
        came.chain(went).cloned().collect()
    }

    pub fn exports(&self) -> impl Iterator<Item = &Export> {
        self.by_node.values().flatten().chain(&self.declared).map(Arc::as_ref)
    }

    pub fn offers(&self) -> Offers<'_> {
        let mut by_type: HashMap<&str, Vec<Offer>> = HashMap::new();
        for (node, exports) in &self.by_node {
            for export in exports {
                by_type.entry(&export.kind).or_default().push(Offer {
                    compiled_by: Some(node),
                    export,
                });
            }
        }
        for export in &self.declared {
            by_type.entry(&export.kind).or_default().push(Offer {
                compiled_by: None,
                export,
            });
        }
        Offers { by_type }
    }
}

fn shared(exports: &[Export]) -> SharedExports {
    exports.iter().cloned().map(Arc::new).collect()
}

/// The pool as it stands for one round.
pub struct Offers<'a> {
    by_type: HashMap<&'a str, Vec<Offer<'a>>>,
}

struct Offer<'a> {
    compiled_by: Option<&'a str>,
    export: &'a Arc<Export>,
}

impl Offers<'_> {
    pub fn answer(&self, node: &Node, query: &Query) -> SharedExports {
        let Some(offers) = self.by_type.get(query.kind.as_str()) else {
            return Vec::new();
        };
        // Puppet matches a node's own exports itself.
        let of_others = offers.iter().filter(|offer| offer.compiled_by != Some(&node.name));
        of_others
            .filter(|offer| query.matches(offer.export))
            .map(|offer| Arc::clone(offer.export))
            .collect()
    }
}
