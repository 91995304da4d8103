//! Where facts and exports are kept between runs.

mod owner;
mod pdbfile;
mod puppetdb;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::owner::{Owner, Standing};
use self::puppetdb::PuppetDb;
use super::{Compiled, Facts};
use crate::base::error::{ErrorKind, Result, bail};
use crate::base::files::Record;
use crate::base::redactor::Redactor;
use crate::config::{Project, for_workspace};
use crate::fleet::{Export, Fleet};
use crate::load::Loaded;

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
    /// These two find the secrets that must not leave this computer.
    pub fleet: &'a Fleet,
    pub redactor: &'a Redactor,
}

pub struct Store {
    medium: Medium,
    pub absentees: Absentees,
}

enum Medium {
    /// Our own format. Until the first commit the content may be in an inherited file, which that commit removes.
    Json {
        path: PathBuf,
        inherited: Option<PathBuf>,
    },
    /// language-puppet's YAML.
    PdbFile(PathBuf),
    PuppetDb(PuppetDb),
}

/// What becomes of a node that we stored and that is not in the fleet.
#[derive(Clone, Copy, PartialEq)]
pub enum Absentees {
    /// It has left, and takes its exports with it.
    Retire,
    /// The fleet is partial or stale, so it may well be there.
    Keep,
    /// It belongs to another fleet that shares the file. It stays stored, and nobody here collects from it.
    Ignore,
}

impl Store {
    /// `named` are the nodes that a flag added to the fleet.
    pub fn of(project: &Project, loaded: &Loaded, named: &[String]) -> Result<Self> {
        let settings = &project.settings().puppet;
        let owner = Owner::of(project, loaded, named)?;
        let path = |template: &str| project.path(for_workspace(template, &owner.workspace));
        let medium = match (&settings.store, &settings.pdbfile, &settings.pdburl) {
            (None, None, None) => default_medium(project, &owner, &loaded.fleet)?,
            (Some(file), None, None) => Medium::Json { path: path(file), inherited: None },
            (None, Some(file), None) => Medium::PdbFile(path(file)),
            (None, None, Some(url)) => Medium::PuppetDb(PuppetDb::new(project, url, &owner)?),
            _ => bail!("more than one store is set"; "keep one of `store`, `pdbfile` and `pdburl`"),
        };
        let named_file = settings.store.as_ref().or(settings.pdbfile.as_ref());
        let narrows_a_glob =
            project.flags().workspace.is_some() && project.sources().iter().any(|source| source.has_workspace_glob());
        let absentees = match (owner.standing, named_file) {
            _ if !loaded.is_fresh => Absentees::Keep,
            (Standing::Part, _) => Absentees::Keep,
            (Standing::Own, Some(file)) if narrows_a_glob && !file.contains("{workspace}") => Absentees::Keep,
            (Standing::Other, Some(_)) => Absentees::Ignore,
            _ => Absentees::Retire,
        };
        Ok(Self { medium, absentees })
    }

    pub fn is_file(&self) -> bool {
        !matches!(self.medium, Medium::PuppetDb(_))
    }

    /// Facts may be left out unless `with_facts`.
    pub fn load(&self, with_facts: bool) -> Result<Stock> {
        match &self.medium {
            Medium::Json { path, inherited } => {
                load_json(inherited.as_ref().filter(|_| !path.exists()).unwrap_or(path))
            }
            Medium::PdbFile(path) => pdbfile::load(path),
            Medium::PuppetDb(db) => db.load(with_facts),
        }
    }

    /// The caller holds the project's Puppet lock.
    pub fn commit(&self, update: &Update) -> Result<()> {
        match &self.medium {
            Medium::Json { path, inherited } => {
                let mut stock = self.load(true)?;
                stock.nodes.retain(|name, _| !update.departed.contains(name));
                for (&name, compiled) in &update.compiled {
                    stock.nodes.entry(name.to_owned()).or_default().exports = compiled.exported.clone();
                }
                for (name, facts) in update.facts {
                    stock.nodes.entry(name.clone()).or_default().facts = Some(facts.clone());
                }
                stock.save(path)?;
                if let Some(inherited) = inherited.as_ref().filter(|file| file.exists()) {
                    fs_err::remove_file(inherited)?;
                }
                Ok(())
            }
            Medium::PdbFile(path) => pdbfile::commit(path, update),
            Medium::PuppetDb(db) => db.commit(update),
        }
    }
}

fn default_medium(project: &Project, owner: &Owner, fleet: &Fleet) -> Result<Medium> {
    let untagged = project.private(&format!("puppet/{}.json", owner.workspace));
    let Some(tag) = &owner.tag else { return Ok(Medium::Json { path: untagged, inherited: None }) };
    let path = project.private(&format!("puppet/{}-{tag}.json", owner.workspace));
    // Release 0.2.0 kept one store for each workspace. The first fleet that has any of its nodes takes it over.
    let inherits = owner.may_inherit
        && !path.exists()
        && load_json(&untagged)?.nodes.keys().any(|name| fleet.hosts.contains_key(name.as_str()));
    Ok(Medium::Json { path, inherited: inherits.then_some(untagged) })
}

fn load_json(path: &Path) -> Result<Stock> {
    Stock::load(path).map_err(|error| match error.kind {
        ErrorKind::Damaged => {
            error.hint("restore it, or delete it and run `tfleet puppet apply`, which fills it again")
        }
        _ => error,
    })
}
