//! Tells one state from every other, so that what is recorded about one never serves another.

use std::path::Path;

use secrecy::SecretString;
use tfleet_backend::Execution;
use tfleet_base::digest;
use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_config::{DEFAULT_WORKSPACE, Project, ProjectDir, Source, in_clone};

use super::pull::UNITS_BACKEND;
use super::source::{OpenSource, Storage, unknown_workspace};

#[derive(Clone, Debug)]
pub struct StateKey {
    /// A URL without credentials, or a path from the project folder, so that it is the same in every clone.
    location: String,
    /// The same as it goes into the names of records.
    pub(super) recorded_location: String,
    /// What the team's record calls it, which then counts in place of that.
    pub(super) name_in_receipts: Option<String>,
    pub workspace: String,
    /// How messages and the origins of its hosts name it.
    pub label: String,
    /// False for a file or standard input.
    pub is_in_backend: bool,
    /// It is that of the Terraform folder which the chosen environment changes.
    pub is_environments_own: bool,
    /// Known once the state has been read. Whoever can read the state has it, and no host does.
    pub lineage: Option<SecretString>,
    /// Known once the state has been read.
    pub serial: Option<u64>,
}

/// Where a source's state is, as a person and a record would name it.
pub struct Located {
    pub key: StateKey,
    pub backend: String,
    /// Set if it is on this computer.
    pub file: Option<std::path::PathBuf>,
}

pub fn locate(project: &Project, source: &Source) -> Result<Located> {
    let source = OpenSource::open(project, source)?;
    let workspace = source.workspace()?;
    let backend = match &source.storage {
        Storage::Local(local) => format!("local ({})", local.file(&workspace).display()),
        Storage::Terraform(pull) => pull.backend.clone(),
        Storage::Remote(remote) => remote.location(),
        _ => source.location(),
    };
    Ok(Located {
        key: StateKey::of(&source, &workspace),
        file: source.local_file(&workspace),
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

/// `Local` where only Terraform could tell.
pub fn execution(project: &Project, source: &Source) -> Result<Execution> {
    let source = OpenSource::open(project, source)?;
    let Storage::Remote(remote) = &source.storage else {
        return Ok(Execution::Local);
    };
    remote.execution(&source.workspace()?).at(source.location())
}

/// Whether the backend has a default workspace, but not yet the source's. False where only Terraform could tell.
pub fn is_workspace_new(project: &Project, source: &Source) -> bool {
    let Ok(source) = OpenSource::open(project, source) else {
        return false;
    };
    let Ok(workspace) = source.workspace() else {
        return false;
    };
    if workspace == DEFAULT_WORKSPACE || matches!(source.storage, Storage::Terraform(_)) {
        return false;
    }
    let known = source.workspaces().unwrap_or_default();
    known.iter().any(|name| name == DEFAULT_WORKSPACE) && !known.contains(&workspace)
}

impl StateKey {
    pub(super) fn of(source: &OpenSource, workspace: &str) -> Self {
        let project = source.project;
        let location = match &source.storage {
            _ if let (Some(dir), Some(_)) = (source.dir, &source.unit) => {
                format!("{} {UNITS_BACKEND} {workspace}", from_project(project, dir))
            }
            Storage::Stdin => "-".to_owned(),
            Storage::File(path) | Storage::Inventories(path) => from_project(project, path),
            Storage::Local(local) => from_project(project, &local.file(workspace)),
            Storage::Remote(remote) => format!("{} {workspace}", remote.location()),
            Storage::Terraform(pull) => format!("{} {} {workspace}", from_project(project, &pull.dir), pull.backend),
        };
        Self {
            recorded_location: match &source.storage {
                Storage::Remote(remote) if source.unit.is_none() => {
                    format!("{} {workspace}", remote.recorded_location())
                }
                _ => location.clone(),
            },
            location,
            workspace: workspace.to_owned(),
            label: source.label(workspace),
            is_in_backend: source.has_backend(),
            is_environments_own: project.environment().is_some()
                && source.dir.is_some_and(|dir| project.is_terraform_dir(dir)),
            name_in_receipts: None,
            lineage: None,
            serial: None,
        }
    }

    pub fn is_same_state(&self, other: &Self) -> bool {
        self.location == other.location
    }

    /// Whether it is the local state that Terraform keeps in the project folder itself.
    pub fn is_in_project_folder(&self) -> bool {
        self.location == "terraform.tfstate" || self.location.starts_with("terraform.tfstate.d/")
    }

    /// The same as [`Self::tag`], and in every clone.
    pub fn tag_in_receipts(state: Option<&Self>) -> String {
        short_name(state.map_or("", |it| it.name_in_receipts.as_ref().unwrap_or(&it.recorded_location)))
    }

    /// A short name for some states together, whatever their order.
    pub fn tag<'a>(keys: impl IntoIterator<Item = &'a Self>) -> String {
        let mut locations: Vec<&str> = keys.into_iter().map(|key| key.recorded_location.as_str()).collect();
        locations.sort_unstable();
        short_name(&locations.join("\n"))
    }
}

fn short_name(locations: &str) -> String {
    digest::fingerprint(locations)[..12].to_owned()
}

fn from_project(project: &ProjectDir, path: &Path) -> String {
    paths::way(&in_clone(project.dir()), &in_clone(&paths::resolved(path)))
        .display()
        .to_string()
}
