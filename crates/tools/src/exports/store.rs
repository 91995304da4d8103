//! Where facts and exports are kept between runs.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tfleet_base::bail;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::files::Record;
use tfleet_config::{Project, ProjectDir, for_workspace};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Fleet;

use super::nodes::{Commit, StoredNodes};
use super::owner::{Coverage, Owner};
use super::pdbfile;
use super::puppetdb::PuppetDb;
use super::team::TeamStore;
use crate::migration;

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
    Team(TeamStore),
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
            (None, None, None) => in_teams_record(default_file(project, &owner, &loaded.fleet)?, &owner),
            (Some(file), None, None) => Medium::Json {
                path: path(file),
                inherited: None,
            },
            (None, Some(file), None) => Medium::PdbFile(path(file)),
            (None, None, Some(url)) => Medium::PuppetDb(PuppetDb::new(project, url, &owner)?),
            _ => bail!("more than one store is set"; "keep one of `store`, `pdbfile` and `pdburl`"),
        };
        let mut absentees = absentees(project, loaded, owner.coverage);
        // One workspace of several may have the record that all of them have together.
        let is_one_of_several = project.has_workspace_glob() && project.named_workspace().is_some();
        if matches!(medium, Medium::Team(_)) && is_one_of_several && absentees == Absentees::Retire {
            absentees = Absentees::Ignore;
        }
        Ok(Self { medium, absentees })
    }

    /// Whether nobody but tfleet writes it.
    pub fn is_own(&self) -> bool {
        !matches!(self.medium, Medium::PuppetDb(_))
    }

    /// For a command that changes nothing, and so goes on where the team's record cannot be read.
    pub fn load_if_possible(&self) -> Result<StoredNodes> {
        match (&self.medium, self.load()) {
            (Medium::Team(team), Err(error)) if tfleet_process::lease::token().is_none() => {
                log::warn!("{}; going on without its facts and exports", error.message);
                load_json(&team.earlier_file)
            }
            (_, loaded) => loaded,
        }
    }

    pub fn load(&self) -> Result<StoredNodes> {
        log::debug!("store of exports: {}", self.location());
        match &self.medium {
            Medium::Json {
                path,
                inherited: Some(inherited),
            } if !path.exists() => load_json(inherited),
            Medium::Json { path, .. } => load_json(path),
            Medium::Team(team) => team.load(load_json(&team.earlier_file)?, true),
            Medium::PdbFile(path) => pdbfile::load(path),
            Medium::PuppetDb(db) => db.load(),
        }
    }

    /// The same without the facts, where those cost a query of their own.
    pub fn load_exports(&self) -> Result<StoredNodes> {
        match &self.medium {
            Medium::Team(team) => team.load(load_json(&team.earlier_file)?, false),
            Medium::PuppetDb(db) => db.load_without_facts(),
            _ => self.load(),
        }
    }

    /// `None` unless the store is a PuppetDB.
    pub fn ask_puppetdb(&self, query: &Value) -> Option<Result<Vec<Value>>> {
        match &self.medium {
            Medium::PuppetDb(db) => Some(db.ask(query)),
            _ => None,
        }
    }

    fn location(&self) -> String {
        match &self.medium {
            Medium::Json { path, .. } | Medium::PdbFile(path) => path.display().to_string(),
            Medium::Team(team) => team.record.place(),
            Medium::PuppetDb(db) => db.location(),
        }
    }

    /// The caller holds the project's Puppet lock.
    pub fn commit(&self, commit: &Commit) -> Result<()> {
        match &self.medium {
            Medium::Json { path, inherited } => {
                let mut stored = self.load()?;
                stored.nodes.retain(|name, _| !commit.departed.contains(name));
                for (&name, compiled) in &commit.compiled {
                    stored.set_exports(name.to_owned(), compiled.exported.to_vec());
                }
                for (name, facts) in commit.facts {
                    stored.set_facts(name.clone(), facts.clone());
                }
                stored.save(path)?;
                if let Some(inherited) = inherited.as_ref().filter(|file| file.exists()) {
                    fs_err::remove_file(inherited)?;
                }
                Ok(())
            }
            Medium::Team(team) => team.commit(&load_json(&team.earlier_file)?, commit),
            Medium::PdbFile(path) => pdbfile::commit(path, commit),
            Medium::PuppetDb(db) => db.commit(commit),
        }
    }
}

fn absentees(project: &Project, loaded: &Loaded, coverage: Coverage) -> Absentees {
    if !loaded.is_fresh || coverage == Coverage::Part {
        return Absentees::Keep;
    }
    let settings = &project.settings().puppet;
    // Without a file in the settings, each fleet has a store to itself.
    let Some(file) = settings.store.as_ref().or(settings.pdbfile.as_ref()) else {
        return Absentees::Retire;
    };
    if coverage == Coverage::Other {
        return Absentees::Ignore;
    }
    let reads_one_of_several = project.flags().workspace.is_some() && project.has_workspace_glob();
    if reads_one_of_several && !file.contains("{workspace}") {
        Absentees::Keep
    } else {
        Absentees::Retire
    }
}

fn in_teams_record(of_clone: Medium, owner: &Owner) -> Medium {
    match (owner.team.record.clone().filter(|it| !it.is_in_clone), of_clone) {
        (Some(record), Medium::Json { path, inherited }) => Medium::Team(TeamStore {
            record,
            view: owner.team.clone(),
            earlier_file: inherited.unwrap_or(path),
        }),
        (_, of_clone) => of_clone,
    }
}

fn default_file(project: &ProjectDir, owner: &Owner, fleet: &Fleet) -> Result<Medium> {
    let untagged = migration::untagged_record(project, "puppet", &owner.workspace);
    let Some(tag) = &owner.tag else {
        return Ok(Medium::Json {
            path: untagged,
            inherited: None,
        });
    };
    let path = project.private(&format!("puppet/{}-{tag}.json", owner.workspace));
    // The first fleet that has any of its nodes takes the untagged store over.
    let inherits = owner.may_inherit
        && !path.exists()
        && load_json(&untagged)?
            .nodes
            .keys()
            .any(|name| fleet.has_host(name.as_str()));
    Ok(Medium::Json {
        path,
        inherited: inherits.then_some(untagged),
    })
}

fn load_json(path: &Path) -> Result<StoredNodes> {
    StoredNodes::load(path).map_err(|error| match error.kind {
        ErrorKind::Damaged => {
            error.hint("restore it, or delete it and run `tfleet puppet apply`, which fills it again")
        }
        _ => error,
    })
}
