//! Compiles the nodes in rounds until no collection changes.
//!
//! Every compile in a round sees the same exports, so the result does not depend on the order of the nodes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Map;
use tfleet_base::error::Result;
use tfleet_base::limits;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::wording::count;
use tfleet_model::HostName;
use tfleet_model::fleet::Export;

use super::attempt::{Attempt, Round};
use super::compiler::Compilers;
use super::node::Node;
use super::pool::{Pool, SharedExports};
use super::query::Tables;
use super::{Compiled, errors};
use crate::exports::{Store, StoredNodes};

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

/// What the nodes can learn of, apart from each other.
pub struct Surroundings<'a> {
    pub store: &'a Store,
    pub stored: &'a StoredNodes,
    pub declared: &'a [Export],
    /// They keep their stored exports, and are compiled only if a query asks for their other resources.
    pub held: &'a [Node],
}

type Attempts<'a> = BTreeMap<&'a str, Attempt>;

pub fn settle(compilers: &Compilers, nodes: &[Node], surroundings: &Surroundings) -> Result<Settlement> {
    let Surroundings {
        store,
        stored,
        declared,
        held,
    } = *surroundings;
    let (mut pool, mut attempts, replies) = (Pool::new(stored, declared), Attempts::new(), Mutex::default());
    let is_held = |name: &str| held.iter().any(|node| node.name == name);
    let foreign = foreign_nodes(stored);
    let mut changes_by_round: Vec<SharedExports> = Vec::new();
    let mut settlement = Settlement::default();
    loop {
        // A PuppetDB's answers hold for all rounds.
        if store.is_own() {
            *lock(&replies) = Default::default();
        }
        let tables = Tables {
            nodes: foreign
                .iter()
                .chain(held)
                .chain(nodes)
                .map(|node| (node.name.as_str(), node))
                .collect(),
            catalogs: attempts
                .iter()
                .filter_map(|(&name, it)| Some((name, it.outcome.as_ref().ok()?)))
                .collect(),
            exports: pool.exports().collect(),
            ..Tables::default()
        };
        let round = Round {
            offers: pool.offers(),
            tables,
            store,
            replies: &replies,
        };
        let needed = if attempts.values().any(Attempt::reads_catalogs) {
            held
        } else {
            &[]
        };
        let mut stale = Vec::new();
        for node in nodes.iter().chain(needed) {
            match attempts.get(node.name.as_str()) {
                Some(last) if !last.has_current_exports(node, &round) => {
                    settlement.affected.insert(node.name.as_str().into());
                }
                Some(last) if last.has_current_answers(&round) => continue,
                _ => {}
            }
            stale.push(node);
        }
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

        let results = in_parallel(&stale, compilers.count, |node| Attempt::run(compilers, node, &round));
        let mut changes = Vec::new();
        for (node, attempt) in stale.into_iter().zip(results) {
            let attempt = attempt?;
            // A node that fails keeps its old exports: it may compile once another's have arrived.
            if let Ok(compiled) = &attempt.outcome
                && !is_held(&node.name)
            {
                changes.extend(pool.replace(&node.name, &compiled.exported));
            }
            attempts.insert(&node.name, attempt);
        }
        changes_by_round.push(changes);
    }
    refuse_partial_answers(&mut attempts, stored);
    attempts.retain(|name, _| !is_held(name));
    settlement.secrets = compilers.secrets();
    settlement.nodes = attempts
        .into_iter()
        .map(|(name, attempt)| (name.to_owned(), attempt.outcome))
        .collect();
    Ok(settlement)
}

fn foreign_nodes(stored: &StoredNodes) -> Vec<Node> {
    let foreign = stored.nodes.iter().filter(|(_, node)| node.is_foreign);
    foreign
        .map(|(name, node)| Node::new(name, node.facts.clone().unwrap_or_default(), Map::new()))
        .collect()
}

/// A PuppetDB would have the last catalog of a node that fails. Without it, that node would drop out of its pool.
fn refuse_partial_answers(attempts: &mut Attempts, stored: &StoredNodes) {
    let mut failed = attempts
        .iter()
        .filter(|(name, it)| it.outcome.is_err() && stored.has_exports_of(name));
    let Some((&missing, _)) = failed.next() else { return };
    for (name, attempt) in attempts
        .iter_mut()
        .filter(|(_, it)| it.reads_catalogs() && it.outcome.is_ok())
    {
        attempt.outcome = Err(format!(
            "{name}: its query on resources needs the catalog of {missing}, which does not compile"
        ));
    }
}
