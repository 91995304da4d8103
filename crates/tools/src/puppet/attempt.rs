//! One compilation, with what it asked and what it was told.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_base::parallel::lock;
use tfleet_model::fleet::Export;

use super::compiler::Compilers;
use super::node::{MACHINE_FACT, Node};
use super::pool::{Offers, SharedExports};
use super::query::{self, Answer, Tables};
use super::worker::Question;
use super::{Collected, Compiled, errors};
use crate::exports::{Query, Store};

/// The error is in words, for the manifest that asked.
type Reply = Arc<Result<Answer, String>>;

/// What every compilation of one round is told.
pub struct Round<'a> {
    pub offers: Offers<'a>,
    pub tables: Tables<'a>,
    pub store: &'a Store,
    /// Many nodes make the same query.
    pub replies: &'a Mutex<HashMap<Value, Reply>>,
}

impl Round<'_> {
    fn reply_to(&self, query: &Value) -> Reply {
        let answer = || match self.store.ask_puppetdb(query) {
            Some(rows) => rows.map(Answer::of_rows),
            None => query::answer(query, &self.tables),
        };
        let mut replies = lock(self.replies);
        Arc::clone(
            replies
                .entry(query.clone())
                .or_insert_with(|| Arc::new(answer().map_err(|error| error.to_string()))),
        )
    }

    fn stand_in_for(&self, name: &str) -> Export {
        let machine = self
            .tables
            .nodes
            .get(name)
            .and_then(|node| node.facts.get(MACHINE_FACT));
        Export {
            kind: "puppetdb_query".to_owned(),
            title: name.to_owned(),
            parameters: Map::from_iter(machine.map(|machine| (MACHINE_FACT.to_owned(), machine.clone()))),
            from: Some(name.to_owned()),
            ..Export::default()
        }
    }
}

pub struct Attempt {
    pub outcome: Result<Compiled, String>,
    searches: Vec<(Query, SharedExports)>,
    queries: Vec<(Value, Reply)>,
}

impl Attempt {
    pub fn run(compilers: &Compilers, node: &Node, round: &Round) -> Result<Self> {
        let (mut searches, mut queries) = (Vec::new(), Vec::new());
        // An export's place here is its id, by which Puppet tells a second collection of it from a duplicate.
        let mut offered = IndexMap::new();
        let outcome = compilers.compile(node, |question| match question {
            Question::Collector(query) => {
                let found = round.offers.answer(node, &query);
                let mut reply = Vec::new();
                for export in &found {
                    let (id, _) = offered.insert_full(Arc::as_ptr(export), Arc::clone(export));
                    reply.push(for_puppet(id, export));
                }
                searches.push((query, found));
                reply.into()
            }
            Question::Query(query) => {
                let reply = round.reply_to(&query);
                queries.push((query, Arc::clone(&reply)));
                match &*reply {
                    Ok(answer) => json!({"rows": answer.rows}),
                    Err(error) => json!({"error": error}),
                }
            }
        })?;
        let offered: Vec<&Export> = offered.values().map(Arc::as_ref).collect();
        let outcome = match outcome {
            Ok(mut compiled) => {
                compiled.has_collectors = !searches.is_empty() || !queries.is_empty();
                let mut queried =
                    BTreeSet::from_iter(queries.iter().flat_map(|(_, it)| it.iter()).flat_map(|it| &it.nodes));
                queried.remove(&node.name);
                compiled.queried = queried.into_iter().map(|name| round.stand_in_for(name)).collect();
                Ok(with_provenance(compiled, &node.name, &offered))
            }
            Err(reason) => Err(errors::compile_error(&node.name, &reason, &offered)),
        };
        Ok(Self {
            outcome,
            searches,
            queries,
        })
    }

    /// Whether each of its collectors would get the same now.
    pub fn has_current_exports(&self, node: &Node, round: &Round) -> bool {
        self.searches
            .iter()
            .all(|(query, told)| round.offers.answer(node, query) == *told)
    }

    pub fn has_current_answers(&self, round: &Round) -> bool {
        self.queries.iter().all(|(query, told)| round.reply_to(query) == *told)
    }

    pub fn reads_catalogs(&self) -> bool {
        self.queries
            .iter()
            .flat_map(|(_, reply)| reply.iter())
            .any(|answer| answer.reads_catalogs)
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
