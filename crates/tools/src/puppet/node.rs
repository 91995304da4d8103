//! A node as a compiler takes it, and what the compiler makes of it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tfleet_base::json;
use tfleet_model::fleet::{Entry, Export, Fleet, Host};

use crate::exports::Facts;

pub const GROUPS_VAR: &str = "tfleet_groups";

#[derive(PartialEq, Serialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    pub facts: Facts,
    pub vars: Map<String, Value>,
}

impl Node {
    pub fn of(fleet: &Fleet, host: &Host, gathered: Option<&Facts>) -> Self {
        let mut vars = Entry::to_map(fleet.vars(host));
        vars.insert(GROUPS_VAR.to_owned(), fleet.group_names(host).into());
        Self {
            name: host.name.to_string(),
            facts: with_declared(gathered, host.facts_beside_a_tools_own()),
            vars,
        }
    }
}

/// The gathered facts, with the declared ones laid over them.
pub fn with_declared(gathered: Option<&Facts>, declared: Map<String, Value>) -> Facts {
    let mut facts = gathered.cloned().unwrap_or_default();
    for (name, value) in declared {
        json::merge(facts.entry(name).or_insert(Value::Null), value);
    }
    facts
}

#[derive(Deserialize)]
pub struct Compiled {
    /// Puppet's JSON, without virtual resources.
    pub catalog: Box<RawValue>,
    pub exported: Vec<Export>,
    pub collected: Vec<Collected>,
    /// Whether it asked for exports, even if there were none.
    #[serde(skip)]
    pub has_collectors: bool,
}

impl Compiled {
    /// Whether the catalog manages anything. Stages, classes and the like only hold other resources.
    pub fn has_resources(&self) -> bool {
        let catalog: Value = serde_json::from_str(self.catalog.get()).unwrap_or_default();
        let mut resources = catalog["resources"].as_array().into_iter().flatten();
        resources.any(|it| {
            !["Stage", "Class", "Node"]
                .iter()
                .any(|container| it["type"] == *container)
        })
    }

    /// Without the node's own.
    pub fn collected_exports(&self) -> Vec<Export> {
        let of_others = self.collected.iter().filter(|collected| collected.export_id.is_some());
        of_others.map(|collected| collected.resource.clone()).collect()
    }
}

/// A collected resource as it stands in the catalog. The worker sends the two fields as a list.
#[derive(Deserialize)]
pub struct Collected {
    /// The id of the export that it came from. A node's own export has none.
    pub export_id: Option<usize>,
    pub resource: Export,
}
