//! Compiles the nodes in rounds until no collection changes.
//!
//! Every compile in a round sees the same exports, so the result does not depend on the order of the nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::limits;
use tfleet_base::parallel::in_parallel;
use tfleet_base::wording::count;
use tfleet_model::HostName;
use tfleet_model::fleet::Export;

use super::compiler::Compilers;
use super::node::Node;
use super::{Collected, Compiled, errors};
use crate::exports::{Query, StoredNodes};

type SharedExports = Vec<Arc<Export>>;

#[derive(Default)]
pub struct Settlement {
    /// Each node's catalog, or its error.
    pub nodes: BTreeMap<String, Result<Compiled, String>>,
    /// The error, if the exports never stopped changing.
    pub unsettled: Option<String>,
    /// The nodes that collect something other than what the store held.
    pub affected: BTreeSet<HostName>,
    /// What Hiera's backends gave, other than those for plain data.
    pub secrets: BTreeSet<String>,
    pub rounds: usize,
    pub compilations: usize,
}

impl Settlement {
    pub fn compiled(&self) -> impl Iterator<Item = (&str, &Compiled)> {
        self.nodes
            .iter()
            .filter_map(|(name, outcome)| Some((name.as_str(), outcome.as_ref().ok()?)))
    }

    pub fn errors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.nodes
            .iter()
            .filter_map(|(name, outcome)| Some((name.as_str(), outcome.as_ref().err()?.as_str())))
    }

    /// The exports of the compiled nodes, and the `declared` ones, that no compiled node collects.
    pub fn uncollected<'a>(&'a self, declared: &'a [Export]) -> Vec<&'a Export> {
        let mut collected = HashSet::new();
        let mut exports = Vec::new();
        for (_, node) in self.compiled() {
            collected.extend(node.collected.iter().map(|collected| collected.resource.identity()));
            exports.extend(&node.exported);
        }
        exports.extend(declared);
        exports.retain(|export| !collected.contains(&export.identity()));
        exports
    }
}

pub fn settle(compilers: &Compilers, nodes: &[Node], stored: &StoredNodes, declared: &[Export]) -> Result<Settlement> {
    let mut pool = Pool::new(stored, declared);
    let mut attempts: BTreeMap<&str, Attempt> = BTreeMap::new();
    let mut changes_by_round: Vec<SharedExports> = Vec::new();
    let mut settlement = Settlement::default();
    loop {
        let offers = pool.offers();
        let is_current = |node: &Node| {
            attempts
                .get(node.name.as_str())
                .is_some_and(|last| last.is_current(node, &offers))
        };
        let stale: Vec<&Node> = nodes.iter().filter(|node| !is_current(node)).collect();
        if stale.is_empty() {
            break;
        }
        if settlement.rounds == limits::PUPPET_ROUNDS {
            // A change takes one round for each node of a loop, so the last few rounds show them all.
            let last_rounds = changes_by_round
                .iter()
                .rev()
                .take(nodes.len().min(limits::PUPPET_ROUNDS / 2) + 1);
            settlement.unsettled = Some(errors::no_fixed_point(last_rounds.flatten().map(Arc::as_ref)));
            break;
        }
        settlement.rounds += 1;
        settlement.compilations += stale.len();
        log::trace!("round {} compiles {}", settlement.rounds, count(stale.len(), "node"));

        let results = in_parallel(&stale, compilers.count, |node| Attempt::run(compilers, node, &offers));
        let mut changes = Vec::new();
        for (node, attempt) in stale.into_iter().zip(results) {
            let attempt = attempt?;
            // A node that fails keeps its old exports: it may compile once another's have arrived.
            if let Ok(compiled) = &attempt.outcome {
                changes.extend(pool.replace(&node.name, &compiled.exported));
            }
            let is_recompiled = attempts.insert(&node.name, attempt).is_some();
            if is_recompiled {
                settlement.affected.insert(node.name.as_str().into());
            }
        }
        changes_by_round.push(changes);
    }
    settlement.secrets = compilers.secrets();
    settlement.nodes = attempts
        .into_iter()
        .map(|(name, attempt)| (name.to_owned(), attempt.outcome))
        .collect();
    Ok(settlement)
}

/// The exports that collectors can see.
struct Pool {
    by_node: BTreeMap<String, SharedExports>,
    /// From Terraform and fleet documents. Puppet knows nothing of these, so even their own host must be offered them.
    declared: SharedExports,
}

impl Pool {
    fn new(stored: &StoredNodes, declared: &[Export]) -> Self {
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
    fn replace(&mut self, node: &str, exports: &[Export]) -> SharedExports {
        let new = shared(exports);
        let old = self.by_node.insert(node.to_owned(), new.clone()).unwrap_or_default();
        let came = new.iter().filter(|export| !old.contains(export));
        let went = old.iter().filter(|export| !new.contains(export));
        came.chain(went).cloned().collect()
    }

    fn offers(&self) -> Offers<'_> {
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
struct Offers<'a> {
    by_type: HashMap<&'a str, Vec<Offer<'a>>>,
}

struct Offer<'a> {
    compiled_by: Option<&'a str>,
    export: &'a Arc<Export>,
}

impl Offers<'_> {
    fn answer(&self, node: &Node, query: &Query) -> SharedExports {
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

/// One compilation, with what it asked and what it was told.
struct Attempt {
    outcome: Result<Compiled, String>,
    searches: Vec<(Query, SharedExports)>,
}

impl Attempt {
    fn run(compilers: &Compilers, node: &Node, offers: &Offers) -> Result<Self> {
        let mut searches = Vec::new();
        // An export's place here is its id, by which Puppet tells a second collection of it from a duplicate.
        let mut offered = IndexMap::new();
        let outcome = compilers.compile(node, |query| {
            let found = offers.answer(node, &query);
            let mut reply = Vec::new();
            for export in &found {
                let (id, _) = offered.insert_full(Arc::as_ptr(export), Arc::clone(export));
                reply.push(for_puppet(id, export));
            }
            searches.push((query, found));
            reply.into()
        })?;
        let offered: Vec<&Export> = offered.values().map(Arc::as_ref).collect();
        let outcome = match outcome {
            Ok(mut compiled) => {
                compiled.has_collectors = !searches.is_empty();
                Ok(with_provenance(compiled, &node.name, &offered))
            }
            Err(reason) => Err(errors::compile_error(&node.name, &reason, &offered)),
        };
        Ok(Self { outcome, searches })
    }

    /// Whether each of its searches would get the same answer now.
    fn is_current(&self, node: &Node, offers: &Offers) -> bool {
        self.searches
            .iter()
            .all(|(query, told)| offers.answer(node, query) == *told)
    }
}

fn for_puppet(id: usize, export: &Export) -> Value {
    let Export {
        kind,
        title,
        parameters,
        file,
        line,
        ..
    } = export;
    json!({"id": id, "type": kind, "title": title, "parameters": parameters, "file": file, "line": line})
}

/// Puppet keeps neither an export's node nor our marks of its secrets.
fn with_provenance(mut compiled: Compiled, node: &str, offered: &[&Export]) -> Compiled {
    for export in &mut compiled.exported {
        export.from = Some(node.to_owned());
    }
    for Collected { export_id, resource } in &mut compiled.collected {
        match export_id.and_then(|id| offered.get(id)) {
            Some(source) => {
                resource.from = source.from.clone();
                resource.sensitive = source.sensitive.clone();
                resource.has_sensitive_title = source.has_sensitive_title;
            }
            None => resource.from = Some(node.to_owned()),
        }
    }
    compiled
}
