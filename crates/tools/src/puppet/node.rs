//! A node as a compiler takes it, and what the compiler makes of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tfleet_base::json;
use tfleet_model::fleet::{Entry, Export, Fleet, Host};

use super::declared;
use crate::exports::Facts;

pub const DEFAULT_ENVIRONMENT: &str = "production";
/// Says which machine the stored facts are of.
pub const MACHINE_FACT: &str = "tfleet_machine";
/// Has the folders of the node's own Puppet.
pub const FOLDERS_FACT: &str = "tfleet_folders";
/// Those of Puppet's own packages, for a node that has not told its own.
const USUAL_FOLDERS: [(&str, &str); 7] = [
    ("confdir", "/etc/puppetlabs/puppet"),
    ("codedir", "/etc/puppetlabs/code"),
    ("vardir", "/opt/puppetlabs/puppet/cache"),
    ("logdir", "/var/log/puppetlabs/puppet"),
    ("rundir", "/var/run/puppetlabs"),
    ("ssldir", "/etc/puppetlabs/puppet/ssl"),
    ("publicdir", "/opt/puppetlabs/puppet/public"),
];

#[derive(PartialEq, Serialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    pub facts: Facts,
    pub vars: Map<String, Value>,
    pub environment: String,
    /// Those of its certificate, if it had one.
    pub extensions: BTreeMap<String, String>,
    folders: Value,
    /// No other node may see these.
    #[serde(skip)]
    secret_facts: Vec<String>,
}

impl Node {
    pub fn of(fleet: &Fleet, host: &Host, gathered: Option<&Facts>) -> Self {
        let mut vars = Entry::to_map(fleet.vars(host));
        vars.insert(declared::GROUPS.to_owned(), fleet.group_names(host).into());
        let secret_facts = host.facts.winners().filter(|fact| fact.is_sensitive());
        Self {
            secret_facts: secret_facts.map(|fact| fact.key.to_string()).collect(),
            ..Self::new(
                &host.name,
                with_declared(gathered, host.facts_beside_a_tools_own()),
                vars,
            )
        }
    }

    pub fn new(name: &str, mut facts: Facts, vars: Map<String, Value>) -> Self {
        let mut folders = Value::from_iter(USUAL_FOLDERS);
        json::merge(
            &mut folders,
            facts.shift_remove(FOLDERS_FACT).unwrap_or(Map::new().into()),
        );
        // A Puppet server stores this among the facts.
        facts.shift_remove("trusted");
        let environment = vars.get(declared::ENVIRONMENT).and_then(Value::as_str);
        Self {
            name: name.to_owned(),
            environment: environment
                .filter(|it| declared::is_environment_name(it))
                .unwrap_or(DEFAULT_ENVIRONMENT)
                .to_owned(),
            extensions: declared::extensions(vars.get(declared::EXTENSIONS)),
            facts,
            vars,
            folders,
            secret_facts: Vec::new(),
        }
    }

    /// As a Puppet server would store them, for all nodes to query.
    pub fn facts_in_puppetdb(&self) -> Facts {
        let mut facts = self.facts.clone();
        facts.retain(|name, _| name != MACHINE_FACT && !self.secret_facts.contains(name));
        let (hostname, domain) = self.name.split_once('.').unzip();
        let trusted = json!({
            "authenticated": "remote", "certname": self.name, "extensions": self.extensions, "external": {},
            "hostname": hostname.unwrap_or(&self.name), "domain": domain,
        });
        facts.insert("trusted".to_owned(), trusted);
        facts.entry("clientcert").or_insert(json!(self.name));
        facts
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
    /// Stands for each node that a query has told it of, so that it follows that node as a collector does.
    #[serde(skip)]
    pub queried: Vec<Export>,
    /// Whether it asked for exports or made a query, even if there was nothing.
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
        of_others
            .map(|collected| collected.resource.clone())
            .chain(self.queried.clone())
            .collect()
    }
}

/// A collected resource as it stands in the catalog. The worker sends the two fields as a list.
#[derive(Deserialize)]
pub struct Collected {
    /// The id of the export that it came from. A node's own export has none.
    pub export_id: Option<usize>,
    pub resource: Export,
}
