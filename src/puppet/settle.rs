//! Compiles the nodes in rounds until no collection changes.
//!
//! Every compile in a round sees the same exports, so the result does not depend on the order of the nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::compiler::{Collected, Compiled, Compilers, Node};
use super::faults;
use super::query::Query;
use super::store::Stock;
use crate::base::error::Result;
use crate::base::limits;
use crate::base::parallel::in_parallel;
use crate::fleet::Export;

pub struct Settlement {
    /// Each node's catalog, or its fault.
    pub nodes: BTreeMap<String, Result<Compiled, String>>,
    /// The fault, if the exports never stopped changing.
    pub unsettled: Option<String>,
    /// The nodes that collect something other than what the store held.
    pub affected: BTreeSet<String>,
    pub rounds: usize,
    pub compilations: usize,
}

/// The exports that collectors can see.
struct Pool {
    by_node: BTreeMap<String, Vec<Arc<Export>>>,
    /// From Terraform and fleet documents. Puppet knows nothing of these, so even their own host must be offered them.
    declared: Vec<Arc<Export>>,
}

/// An export, after the node whose compilation made it.
type Owned<'a> = (Option<&'a str>, &'a Arc<Export>);

impl Pool {
    fn by_type(&self) -> HashMap<&str, Vec<Owned<'_>>> {
        let compiled = self
            .by_node
            .iter()
            .flat_map(|(node, exports)| exports.iter().map(move |export| (Some(node.as_str()), export)));
        let mut by_type: HashMap<_, Vec<_>> = HashMap::new();
        for (node, export) in compiled.chain(self.declared.iter().map(|export| (None, export))) {
            by_type.entry(export.kind.as_str()).or_default().push((node, export));
        }
        by_type
    }
}

/// One compilation, with what it asked and what it was told.
struct Attempt {
    outcome: Result<Compiled, String>,
    searches: Vec<(Query, Vec<Arc<Export>>)>,
}

pub fn settle(compilers: &Compilers, nodes: &[Node], stock: &Stock, declared: &[Export]) -> Result<Settlement> {
    let shared = |exports: &[Export]| exports.iter().cloned().map(Arc::new).collect::<Vec<_>>();
    let by_node = stock.nodes.iter().map(|(name, node)| (name.clone(), shared(&node.exports))).collect();
    let mut pool = Pool { by_node, declared: shared(declared) };
    let mut attempts: BTreeMap<&str, Attempt> = BTreeMap::new();
    let (mut rounds, mut compilations, mut changes) = (0, 0, Vec::new());
    let mut affected = BTreeSet::new();
    let unsettled = loop {
        let by_type = pool.by_type();
        // Puppet matches a node's own exports itself.
        let answer = |node: &Node, query: &Query| -> Vec<Arc<Export>> {
            let others =
                by_type.get(query.kind.as_str()).into_iter().flatten().filter(|(owner, _)| *owner != Some(&node.name));
            others.filter(|(_, export)| query.matches(export)).map(|(_, export)| Arc::clone(export)).collect()
        };
        let is_current = |node: &Node| {
            attempts
                .get(node.name.as_str())
                .is_some_and(|last| last.searches.iter().all(|(query, told)| answer(node, query) == *told))
        };
        let stale: Vec<&Node> = nodes.iter().filter(|node| !is_current(node)).collect();
        if stale.is_empty() {
            break None;
        }
        if rounds == limits::PUPPET_ROUNDS {
            break Some(faults::no_fixed_point(&changes));
        }
        let results =
            in_parallel(&stale, compilers.count, |node| attempt(compilers, node, |query| answer(node, query)));
        (rounds, compilations) = (rounds + 1, compilations + stale.len());
        // The last few rounds show every node that takes part in a loop.
        changes.retain(|(round, _)| round + nodes.len().min(limits::PUPPET_ROUNDS / 2) >= rounds);
        for (node, attempt) in stale.into_iter().zip(results) {
            let attempt = attempt?;
            // A node that fails keeps its old exports: it may compile once another's have arrived.
            if let Ok(compiled) = &attempt.outcome {
                let new = shared(&compiled.exported);
                let old = pool.by_node.insert(node.name.clone(), new.clone()).unwrap_or_default();
                let differing = new
                    .iter()
                    .filter(|export| !old.contains(export))
                    .chain(old.iter().filter(|export| !new.contains(export)));
                changes.extend(differing.map(|export| (rounds, Arc::clone(export))));
            }
            if attempts.insert(&node.name, attempt).is_some() {
                affected.insert(node.name.clone());
            }
        }
    };
    let nodes = attempts.into_iter().map(|(name, attempt)| (name.to_owned(), attempt.outcome)).collect();
    Ok(Settlement { nodes, unsettled, affected, rounds, compilations })
}

fn attempt(compilers: &Compilers, node: &Node, answer: impl Fn(&Query) -> Vec<Arc<Export>>) -> Result<Attempt> {
    let (mut searches, mut offered) = (Vec::new(), indexmap::IndexMap::new());
    let outcome = compilers.compile(node, |query| {
        let found = answer(&query);
        let reply = found.iter().map(|export| {
            // The id lets Puppet tell a second collection of one export from a duplicate.
            let (id, _) = offered.insert_full(Arc::as_ptr(export), Arc::clone(export));
            let Export { kind, title, parameters, file, line, .. } = &**export;
            json!({"id": id, "type": kind, "title": title, "parameters": parameters, "file": file, "line": line})
        });
        let reply: Value = reply.collect();
        searches.push((query, found));
        reply
    })?;
    let offered: Vec<&Export> = offered.values().map(|export| &**export).collect();
    let outcome = outcome.map_err(|reason| faults::compile_error(&node.name, &reason, &offered)).map(|mut compiled| {
        compiled.exported.iter_mut().for_each(|export| export.from = Some(node.name.clone()));
        for Collected(id, resource) in &mut compiled.collected {
            let source = id.and_then(|id| offered.get(id));
            resource.from = source.map_or_else(|| Some(node.name.clone()), |source| source.from.clone());
            resource.sensitive = source.map(|source| source.sensitive.clone()).unwrap_or_default();
            resource.has_sensitive_title = source.is_some_and(|source| source.has_sensitive_title);
        }
        compiled
    });
    Ok(Attempt { outcome, searches })
}

impl Settlement {
    /// The exports of the compiled nodes, and those in `others`, that no compiled node collects.
    pub fn uncollected<'a>(&'a self, others: impl Iterator<Item = &'a Export>) -> Vec<&'a Export> {
        let compiled = || self.nodes.values().flatten();
        let identity = |export: &'a Export| (&export.kind, &export.title, &export.from);
        let collected: std::collections::HashSet<_> =
            compiled().flat_map(|node| &node.collected).map(|c| identity(&c.1)).collect();
        compiled()
            .flat_map(|node| &node.exported)
            .chain(others)
            .filter(|export| !collected.contains(&identity(export)))
            .collect()
    }
}
