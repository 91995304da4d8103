//! Tells one state from every other, so that what is recorded about one never serves another.

use std::path::{Path, PathBuf};

use secrecy::SecretString;

use super::source::{OpenSource, Storage, unknown_workspace};
use crate::base::digest;
use crate::base::error::Result;
use crate::config::{DEFAULT_WORKSPACE, Project, Source};

#[derive(Clone, Debug)]
pub struct StateKey {
    /// A URL without credentials, or a path from the project folder, so that it is the same in every clone.
    location: String,
    pub workspace: String,
    /// How messages and the origins of its hosts name it.
    pub label: String,
    /// False for a file or standard input.
    pub is_in_backend: bool,
    /// Known once the state has been read. Whoever can read the state has it, and no host does.
    pub lineage: Option<SecretString>,
}

/// Where a source's state is, as a person and a record would name it.
pub struct Located {
    pub key: StateKey,
    pub backend: String,
}

pub fn locate(project: &Project, source: &Source) -> Result<Located> {
    let source = OpenSource::open(project, source)?;
    let workspace = source.workspace()?;
    let backend = match &source.storage {
        Storage::Local(local) => format!("local ({})", local.file(&workspace).display()),
        Storage::Terraform(pull) => pull.backend.clone(),
        _ => source.location(),
    };
    Ok(Located {
        key: StateKey::of(&source, &workspace),
        backend,
    })
}

/// Fails if the backend lists its workspaces and the source's is not among them.
pub fn refuse_unknown_workspace(project: &Project, source: &Source) -> Result<()> {
    let source = OpenSource::open(project, source)?;
    let workspace = source.workspace()?;
    if workspace == DEFAULT_WORKSPACE {
        return Ok(());
    }
    // Credentials for one workspace need not allow a listing.
    match source.workspaces() {
        Ok(known) if !known.contains(&workspace) => Err(unknown_workspace(&workspace, &known)),
        _ => Ok(()),
    }
}

impl StateKey {
    pub(super) fn of(source: &OpenSource, workspace: &str) -> Self {
        let project = source.project;
        let location = match &source.storage {
            Storage::Stdin => "-".to_owned(),
            Storage::File(path) => from_project(project, path),
            Storage::Local(local) => from_project(project, &local.file(workspace)),
            Storage::Remote(remote) => format!("{} {workspace}", remote.location()),
            Storage::Terraform(pull) => format!("{} {} {workspace}", from_project(project, &pull.dir), pull.backend),
        };
        Self {
            location,
            workspace: workspace.to_owned(),
            label: source.label(workspace),
            is_in_backend: source.has_backend(),
            lineage: None,
        }
    }

    pub fn is_same_state(&self, other: &Self) -> bool {
        self.location == other.location
    }

    /// Whether it is the local state that Terraform keeps in the project folder itself.
    pub fn is_in_project_folder(&self) -> bool {
        self.location == "terraform.tfstate" || self.location.starts_with("terraform.tfstate.d/")
    }

    /// A short name for some states together, whatever their order.
    pub fn tag<'a>(keys: impl IntoIterator<Item = &'a Self>) -> String {
        let mut locations: Vec<&str> = keys.into_iter().map(|key| key.location.as_str()).collect();
        locations.sort_unstable();
        digest::fingerprint(locations.join("\n"))[..12].to_owned()
    }
}

/// The way from the project folder to a path, which need not exist yet.
fn from_project(project: &Project, path: &Path) -> String {
    let path = resolved(path);
    let mut way = PathBuf::new();
    for ancestor in project.dir().ancestors() {
        if let Ok(rest) = path.strip_prefix(ancestor) {
            return way.join(rest).display().to_string();
        }
        way.push("..");
    }
    path.display().to_string()
}

/// An absolute path with the links followed, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for ancestor in path.ancestors() {
        if let (Ok(real), Ok(rest)) = (ancestor.canonicalize(), path.strip_prefix(ancestor)) {
            return real.components().chain(rest.components()).collect();
        }
    }
    path
}
