//! Answers `puppetdb_query` where there is no PuppetDB. What it does not know, it refuses by name.

mod evaluation;
mod pql;
mod tables;

use std::collections::BTreeSet;

use serde_json::Value;
use tfleet_base::error::Result;

pub use self::tables::Tables;

#[derive(Default, PartialEq)]
pub struct Answer {
    pub rows: Vec<Value>,
    /// Those that the rows come from.
    pub nodes: BTreeSet<String>,
    pub reads_catalogs: bool,
}

impl Answer {
    /// That of a real PuppetDB.
    pub fn of_rows(rows: Vec<Value>) -> Self {
        Self {
            nodes: nodes_in(&rows),
            rows,
            reads_catalogs: false,
        }
    }
}

fn nodes_in<'a>(rows: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    rows.into_iter()
        .filter_map(|row| row["certname"].as_str())
        .map(str::to_owned)
        .collect()
}

/// `query` is PQL, or the same as an abstract syntax tree.
pub fn answer(query: &Value, tables: &Tables) -> Result<Answer> {
    match query {
        Value::String(text) => evaluation::evaluate(&pql::parse(text)?, tables),
        tree => evaluation::evaluate(tree, tables),
    }
}
