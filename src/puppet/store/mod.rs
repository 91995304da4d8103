//! Where facts and exports are kept between runs.

mod pdbfile;
mod puppetdb;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use self::puppetdb::PuppetDb;
use super::{Compiled, Facts};
use crate::config::{Project, settings::for_workspace};
use crate::error::{Result, bail};
use crate::files::Record;
use crate::fleet::{Export, Fleet};

/// What a store holds. It is also the format of our own file.
#[derive(Default, Deserialize, Serialize)]
pub struct Stock {
    pub nodes: BTreeMap<String, StoredNode>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct StoredNode {
    /// As last gathered.
    pub facts: Option<Facts>,
    pub exports: Vec<Export>,
    /// Someone else put it there, by hand or from a Puppet server, so it is not ours to remove.
    #[serde(skip)]
    pub is_foreign: bool,
}

impl Record for Stock {
    const VERSION: u64 = 1;
}

impl Stock {
    pub fn exports(&self) -> impl Iterator<Item = &Export> {
        self.nodes.values().flat_map(|node| &node.exports)
    }

    /// Removes the nodes that we stored and that are no longer in the fleet, and returns their names.
    pub fn drop_departed(&mut self, fleet: &Fleet) -> Vec<String> {
        let departed =
            self.nodes.extract_if(.., |name, node| !node.is_foreign && !fleet.hosts.contains_key(name.as_str()));
        departed.map(|(name, _)| name).collect()
    }
}

pub struct Update<'a> {
    pub compiled: BTreeMap<&'a str, &'a Compiled>,
    pub facts: &'a BTreeMap<String, Facts>,
    pub departed: &'a [String],
}

pub enum Store {
    Own(PathBuf),
    /// language-puppet's YAML.
    PdbFile(PathBuf),
    PuppetDb(PuppetDb),
}

impl Store {
    pub fn of(project: &Project, workspace: &str) -> Result<Self> {
        let settings = &project.settings.puppet;
        let path = |template: &str| project.path(for_workspace(template, workspace));
        Ok(match (&settings.store, &settings.pdbfile, &settings.pdburl) {
            (None, None, None) => Self::Own(project.private(&format!("puppet/{workspace}.json"))),
            (Some(file), None, None) => Self::Own(path(file)),
            (None, Some(file), None) => Self::PdbFile(path(file)),
            (None, None, Some(url)) => Self::PuppetDb(PuppetDb::new(project, url, workspace)?),
            _ => bail!("more than one store is set"; "keep one of `store`, `pdbfile` and `pdburl`"),
        })
    }

    /// Facts may be left out unless `with_facts`.
    pub fn load(&self, with_facts: bool) -> Result<Stock> {
        match self {
            Self::Own(path) => Stock::load(path),
            Self::PdbFile(path) => pdbfile::load(path),
            Self::PuppetDb(db) => db.load(with_facts),
        }
    }

    /// The caller holds the project's Puppet lock.
    pub fn commit(&self, update: &Update) -> Result<()> {
        match self {
            Self::Own(path) => {
                let mut stock = Stock::load(path)?;
                stock.nodes.retain(|name, _| !update.departed.contains(name));
                for (&name, compiled) in &update.compiled {
                    stock.nodes.entry(name.to_owned()).or_default().exports = compiled.exported.clone();
                }
                for (name, facts) in update.facts {
                    stock.nodes.entry(name.clone()).or_default().facts = Some(facts.clone());
                }
                stock.save(path)
            }
            Self::PdbFile(path) => pdbfile::commit(path, update),
            Self::PuppetDb(db) => db.commit(update),
        }
    }
}
