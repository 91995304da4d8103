//! Exported resources across the fleet. Puppet compiles; we own the store, the queries, the order and the provenance.

pub mod apply;
mod bundle;
mod compiler;
pub mod enc;
mod faults;
mod query;
mod settle;
pub mod share;
pub mod step;
pub mod store;
pub mod view;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

pub use self::compiler::{Collected, Compiled, Compilers, puppet_version};
pub use self::settle::Settlement;
use self::store::{Absentees, Stock, Store, Update};
use crate::base::error::{Result, bail};
use crate::base::files::Lock;
use crate::base::json;
use crate::base::redactor::Redactor;
use crate::base::wording::nearest;
use crate::config::Project;
use crate::fleet::{Entry, Export, Host};
use crate::load::{Loaded, Needs};
use crate::{load, tfcode};

pub type Facts = Map<String, Value>;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Other writers wait until the session ends.
    Write,
}

/// A fleet with its store, ready to be compiled.
pub struct Session<'a> {
    pub project: &'a Project,
    pub loaded: Loaded,
    pub store: Store,
    /// Without the nodes that have left.
    pub stock: Stock,
    pub redactor: Redactor,
    departed: Vec<String>,
    _lock: Option<Lock>,
}

impl<'a> Session<'a> {
    /// `nodes` are in the fleet whatever the sources say.
    pub fn open(project: &'a Project, nodes: &[String], access: Access) -> Result<Self> {
        // A fleet that was read before a long wait would no longer say who has left.
        let _lock = match access {
            Access::Read => None,
            Access::Write => Some(Lock::wait(&project.private_for_writing("puppet.lock")?, "another Puppet run")?),
        };
        let has_terraform =
            !tfcode::module_files(&project.dir())?.is_empty() || project.settings().terraform.dir.is_some();
        let has_sources = has_terraform || !project.flags().from.is_empty() || !project.settings().sources.is_empty();
        let needs =
            Needs { identities: access == Access::Write, may_be_new: !has_sources, named: nodes, planned: None };
        let mut loaded = load::fleet(project, needs)?;
        let store = Store::of(project, &loaded, nodes)?;
        let mut stock = store.load(true)?;
        // Only a list of the whole fleet can say that a node has left it.
        let is_whole_fleet = has_sources || nodes.is_empty() && !loaded.fleet.hosts.is_empty();
        if loaded.fleet.hosts.is_empty() && !has_sources {
            let named: Vec<String> =
                stock.nodes.iter().filter(|(_, node)| node.facts.is_some()).map(|(name, _)| name.clone()).collect();
            if named.is_empty() {
                bail!("there are no nodes: no state, no fleet document and no facts in the store";
                    "name them with --nodes a,b, or give a fleet document with --from");
            }
            loaded = load::fleet(project, Needs { named: &named, ..needs })?;
        }
        let mut departed = Vec::new();
        if store.absentees != Absentees::Keep {
            warn_of_near_names(&stock, &loaded);
            if is_whole_fleet {
                departed = stock.drop_departed(&loaded.fleet);
            }
        }
        if store.absentees != Absentees::Retire {
            departed.clear();
        }
        let redactor = loaded.fleet.redactor();
        Ok(Self { project, loaded, store, stock, redactor, departed, _lock })
    }

    /// Compiles `hosts` until no collection changes. `gathered` are newer than the facts in the store.
    /// The `held` hosts publish nothing new.
    pub fn settle(
        &self,
        compilers: &Compilers,
        hosts: &[&Host],
        gathered: &BTreeMap<String, Facts>,
        held: &BTreeSet<String>,
    ) -> Result<Settlement> {
        let fleet = &self.loaded.fleet;
        let node = |host: &&Host| {
            let mut vars = Entry::to_map(fleet.vars(host));
            vars.insert("tfleet_groups".to_owned(), fleet.group_names(host).into());
            compiler::Node { name: host.name.to_string(), facts: self.facts(host, gathered), vars }
        };
        let nodes: Vec<_> = hosts.iter().filter(|host| !held.contains(&*host.name)).map(node).collect();
        let has_never_published = |name: &String| held.contains(name) && !self.stock.nodes.contains_key(name);
        let mut declared: Vec<Export> = fleet.exports.clone();
        declared.retain(|export| !export.from.as_ref().is_some_and(has_never_published));

        let mut settlement = settle::settle(compilers, &nodes, &self.stock, &declared)?;
        for compiled in settlement.nodes.values_mut().flatten() {
            let collected = compiled.collected.iter_mut().map(|collected| &mut collected.1);
            for export in compiled.exported.iter_mut().chain(collected) {
                fleet.mark_secrets(export, &self.redactor);
            }
        }
        Ok(settlement)
    }

    /// The last gathered facts, with the declared ones laid over them.
    fn facts(&self, host: &Host, gathered: &BTreeMap<String, Facts>) -> Facts {
        let known = gathered.get(&*host.name).or_else(|| self.stock.nodes.get(&*host.name)?.facts.as_ref());
        let mut facts = Value::from(known.cloned().unwrap_or_default());
        json::merge(&mut facts, host.facts.to_map().into());
        serde_json::from_value(facts).unwrap_or_default()
    }

    /// Stores the exports of the nodes that compiled, and the facts that were gathered.
    pub fn commit(&self, settlement: &Settlement, gathered: &BTreeMap<String, Facts>) -> Result<()> {
        let compiled =
            settlement.nodes.iter().filter_map(|(name, outcome)| Some((name.as_str(), outcome.as_ref().ok()?)));
        self.store.commit(&Update {
            compiled: compiled.collect(),
            facts: gathered,
            departed: &self.departed,
            fleet: &self.loaded.fleet,
            redactor: &self.redactor,
        })
    }
}

/// A stored node under a slightly wrong name keeps exports that its real node can never replace.
fn warn_of_near_names(stock: &Stock, loaded: &Loaded) {
    let hosts = || loaded.fleet.hosts.keys().map(|name| &**name);
    let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    for (name, node) in stock.nodes.iter().filter(|(name, _)| !loaded.fleet.hosts.contains_key(name.as_str())) {
        let near = nearest(name, hosts()).or_else(|| hosts().find(|host| short(host) == short(name)));
        // `web3` that we stored beside `web1` has simply left.
        if let Some(near) = near.filter(|near| node.is_foreign || letters(near) != letters(name)) {
            log::warn!("the store has a node `{name}` that is not in the fleet; is it `{near}`?");
        }
    }
}
