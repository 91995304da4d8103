//! A fleet with its store, and the rules for what a run may read and write.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::redactor::Redactor;
use tfleet_base::stage::Stage;
use tfleet_base::wording::nearest;
use tfleet_config::{Project, tfcode};
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_model::HostName;
use tfleet_model::fleet::{Export, Fleet, Host};
use tfleet_process::Lock;

use super::compiler::Compilers;
use super::declared;
use super::node::{Node, with_declared};
use super::settle::{Settlement, Surroundings, settle};
use crate::exports::{Absentees, Commit, Facts, Publication, Store, StoredNodes};

/// What a run is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// Compile and show.
    Inspect,
    /// The same, to compare with the hosts' receipts.
    Compare,
    /// Save the exports, or the facts.
    Commit,
    /// Apply with `--noop`.
    DryRun,
    Apply,
    /// The same, where the user lets it write to PuppetDB.
    ApplyAndSubmit,
}

impl Intent {
    /// Whether a failed backend is an error, and the cached state answers only to `--offline`.
    pub fn needs_fresh_state(self) -> bool {
        self != Self::Inspect
    }

    /// Others share a PuppetDB, so only a run that was asked to writes to one.
    fn commits_to(self, store: &Store) -> bool {
        match self {
            Self::Inspect | Self::Compare | Self::DryRun => false,
            Self::Apply => store.is_own(),
            Self::Commit | Self::ApplyAndSubmit => true,
        }
    }
}

pub struct Session<'a> {
    pub project: &'a Project,
    pub loaded: Loaded,
    pub intent: Intent,
    /// Without the nodes that have left.
    pub stored: StoredNodes,
    /// The agents of the project's server, in a run that leaves them to it.
    pub(super) left_to_server: BTreeSet<HostName>,
    store: Store,
    /// Those that a commit removes from the store.
    departed: Vec<String>,
    /// Other writers wait until the session ends.
    _lock: Option<Lock>,
}

impl<'a> Session<'a> {
    /// `nodes` are in the fleet whatever the sources say.
    pub fn open(project: &'a Project, nodes: &[String], intent: Intent) -> Result<Self> {
        // The lock comes first, since a fleet that was read before a long wait would no longer say who has left.
        let lock = match intent {
            Intent::Inspect | Intent::Compare => None,
            _ => Some(Lock::wait(
                &project.private_for_writing("puppet.lock")?,
                "another Puppet run",
            )?),
        };
        let has_sources = has_sources(project)?;
        let needs = Needs {
            identities: intent != Intent::Inspect,
            may_be_new: !has_sources,
            named: nodes,
            planned: None,
        };
        let mut loaded = load::fleet(project, needs)?;
        let store = Store::of(project, &loaded, nodes)?;
        let mut stored = match intent {
            Intent::Inspect | Intent::Compare | Intent::DryRun => store.load_if_possible()?,
            _ => store.load()?,
        };

        // Only a list of the whole fleet can say that a node has left it.
        let is_whole_fleet = has_sources || (nodes.is_empty() && !loaded.fleet.hosts.is_empty());
        if loaded.fleet.hosts.is_empty() && !has_sources {
            loaded = load::fleet(
                project,
                Needs {
                    named: &nodes_with_facts(&stored)?,
                    ..needs
                },
            )?;
        }
        let mut departed = Vec::new();
        if store.absentees != Absentees::Keep {
            warn_of_near_names(&stored, &loaded.fleet);
            if is_whole_fleet {
                departed = stored.drop_departed(&loaded.fleet);
            }
        }
        if store.absentees != Absentees::Retire {
            departed.clear();
        }
        Ok(Self {
            project,
            loaded,
            intent,
            stored,
            left_to_server: BTreeSet::new(),
            store,
            departed,
            _lock: lock,
        })
    }

    /// For the `puppet` step, which compiles only for the hosts that are no agents.
    pub(super) fn beside_server(project: &'a Project, intent: Intent) -> Result<Self> {
        let session = Self::open(project, &[], intent)?;
        Ok(Self {
            left_to_server: super::server::agents_of(project, &session.loaded)?,
            ..session
        })
    }

    /// Sorted.
    pub(super) fn nodes(&self) -> Vec<&Host> {
        let mut nodes = self.loaded.fleet.sorted();
        nodes.retain(|host| !self.left_to_server.contains(&host.name));
        nodes
    }

    pub fn redactor(&self) -> &Redactor {
        self.loaded.redactor()
    }

    /// Compiles `hosts` until no collection changes. `gathered` are newer than the facts in the store.
    /// The `held` hosts publish nothing new.
    pub(super) fn settle(
        &self,
        compilers: &Compilers,
        hosts: &[&Host],
        gathered: &BTreeMap<String, Facts>,
        held: &BTreeSet<HostName>,
    ) -> Result<Settlement> {
        let _stage = Stage::start("compiling the catalogs");
        let fleet = &self.loaded.fleet;
        let (mut nodes, mut held_nodes) = (Vec::new(), Vec::new());
        for host in hosts {
            declared::check(fleet, host)?;
            let node = Node::of(fleet, host, self.last_gathered(host, gathered));
            if !held.contains(&*host.name) {
                nodes.push(node);
            } else if self.stored.has_exports_of(&host.name) {
                held_nodes.push(node);
            }
        }
        let is_held_from_the_start = |name: &String| held.contains(name.as_str()) && !self.stored.has_exports_of(name);
        let mut declared = fleet.exports.clone();
        declared.retain(|export| !export.from.as_ref().is_some_and(is_held_from_the_start));

        let surroundings = Surroundings {
            store: &self.store,
            stored: &self.stored,
            declared: &declared,
            held: &held_nodes,
        };
        let mut settlement = settle(compilers, &nodes, &surroundings)?;
        self.redactor().learn(&settlement.secrets);
        for compiled in settlement.nodes.values_mut().flatten() {
            let collected = compiled.collected.iter_mut().map(|collected| &mut collected.resource);
            for export in compiled.exported.iter_mut().chain(collected) {
                fleet.mark_secrets(export, self.redactor());
            }
        }
        Ok(settlement)
    }

    /// The last gathered facts, with the declared ones laid over them.
    pub(super) fn facts(&self, host: &Host, gathered: &BTreeMap<String, Facts>) -> Facts {
        with_declared(self.last_gathered(host, gathered), host.facts_beside_a_tools_own())
    }

    fn last_gathered<'f>(&'f self, host: &Host, gathered: &'f BTreeMap<String, Facts>) -> Option<&'f Facts> {
        gathered.get(&*host.name).or_else(|| self.stored_facts(host))
    }

    pub(super) fn stored_facts(&self, host: &Host) -> Option<&Facts> {
        self.stored.nodes.get(&*host.name)?.facts.as_ref()
    }

    /// The stored and the declared exports, each with its secrets marked.
    pub fn exports(&self) -> Vec<Export> {
        let mut exports: Vec<Export> = self
            .stored
            .exports()
            .chain(&self.loaded.fleet.exports)
            .cloned()
            .collect();
        for export in &mut exports {
            self.loaded.fleet.mark_secrets(export, self.redactor());
        }
        exports
    }

    /// Stores the exports of the nodes that compiled and the facts that were gathered, if this run is one that does.
    pub(super) fn commit_if_intended(&self, settlement: &Settlement, gathered: &BTreeMap<String, Facts>) -> Result<()> {
        if !self.intent.commits_to(&self.store) {
            return Ok(());
        }
        let mut compiled = BTreeMap::new();
        for (name, node) in settlement.compiled() {
            compiled.insert(
                name,
                Publication {
                    catalog: node.catalog.get(),
                    exported: &node.exported,
                },
            );
        }
        let mut facts = gathered.clone();
        for (name, own) in facts.iter_mut().filter(|_| !self.store.is_own()) {
            let fleet = &self.loaded.fleet;
            own.extend(Node::of(fleet, fleet.host(name)?, Some(own)).facts_in_puppetdb());
        }
        self.store.commit(&Commit {
            compiled,
            facts: &facts,
            departed: &self.departed,
            loaded: &self.loaded,
        })
    }
}

/// A Puppet folder may have no Terraform code and no source at all.
fn has_sources(project: &Project) -> Result<bool> {
    let settings = project.settings();
    Ok(tfcode::has_module_files(project.dir())?
        || settings.terraform.dir.is_some()
        || !settings.sources.is_empty()
        || !project.flags().from.is_empty())
}

fn nodes_with_facts(stored: &StoredNodes) -> Result<Vec<String>> {
    let with_facts = stored.nodes.iter().filter(|(_, node)| node.facts.is_some());
    let names: Vec<String> = with_facts.map(|(name, _)| name.clone()).collect();
    if names.is_empty() {
        bail!("there are no nodes: no state, no fleet document and no facts in the store";
            "name them with --nodes a,b, or give a fleet document with --from");
    }
    Ok(names)
}

/// A stored node under a slightly wrong name keeps exports that its real node can never replace.
fn warn_of_near_names(stored: &StoredNodes, fleet: &Fleet) {
    for (name, node) in stored.nodes.iter().filter(|(name, _)| !fleet.has_host(name)) {
        let in_other_domain = || fleet.host_names().find(|host| short_name(host) == short_name(name));
        let Some(near) = nearest(name, fleet.host_names()).or_else(in_other_domain) else {
            continue;
        };
        // A `web3` that we stored beside `web1` has simply left.
        if node.is_foreign || without_digits(near) != without_digits(name) {
            log::warn!("the store has a node `{name}` that is not in the fleet; is it `{near}`?");
        }
    }
}

fn short_name(name: &str) -> String {
    name.split_once('.').map_or(name, |(short, _)| short).to_lowercase()
}

fn without_digits(name: &str) -> String {
    name.replace(|c: char| c.is_ascii_digit(), "")
}
