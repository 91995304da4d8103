//! Where a project's record is: where `[team] store` says, else beside its state, else in the clone.

use std::path::Path;

use tfleet_backend::{self as backend, BackendSettings, Documents, Remote};
use tfleet_base::error;
use tfleet_base::error::{At, Error, ErrorKind, Result};
use tfleet_base::files::paths;
use tfleet_config as config;
use tfleet_config::tfcode::{BackendBlock, Flavour};
use tfleet_config::{DEFAULT_WORKSPACE, Project, Source, in_clone, tfcode};

use super::TeamRecord;
use super::key::Encryption;
use crate::load::StateKey;
use crate::load::source::{OpenSource, Storage};
use crate::terraform::RootModule;
use crate::terraform::terragrunt::Unit;

const IN_CLONE: &str = "clone";
/// The private folder of a record that is in the clone.
const FOLDER: &str = "record";

impl TeamRecord {
    /// It opens no connection. The error is of the kind `NoState` if the project has yet to say where its record goes.
    pub fn of(project: &Project) -> Result<Self> {
        Self::at(project, project.settings().team.store.as_deref())
    }

    /// One that no other clone sees, wherever the team's is.
    pub fn of_clone(project: &Project) -> Result<Self> {
        Self::at(project, Some(IN_CLONE))
    }

    fn at(project: &Project, store: Option<&str>) -> Result<Self> {
        let own_project = (!project.flags().from.is_empty()).then(|| project.without_from());
        // A part of the project's fleet has the project's record, and so its lock.
        let owner = own_project
            .as_ref()
            .filter(|own| reads_part_of(project, own))
            .unwrap_or(project);
        let is_other_fleet = !owner.flags().from.is_empty();
        let Some(source) = main_state(owner) else {
            let apart = is_other_fleet.then(|| "from".to_owned());
            return Self::in_store(owner, store.unwrap_or(IN_CLONE), Vec::from_iter(apart), None);
        };
        let source = OpenSource::open(owner, &source)?;
        let key = StateKey::of(&source, &source.workspace()?);
        let mut record = match store {
            Some(store) => {
                let workspace = (key.workspace != DEFAULT_WORKSPACE).then(|| key.workspace.clone());
                let apart = workspace
                    .into_iter()
                    .chain(is_other_fleet.then(|| StateKey::tag([&key])));
                let mut record = Self::in_store(owner, store, apart.collect(), Some(&source))?;
                if !record.is_in_clone {
                    record.encryption = encryption_of(&source)?;
                }
                record
            }
            None => Self::beside_state(source, &key)?,
        };
        record.state_name = Some(key.recorded_location);
        Ok(record)
    }

    fn new(documents: Documents, names: Vec<String>, encryption: Encryption) -> Self {
        Self {
            documents,
            prefix: names.iter().flat_map(|name| [name, "--"]).collect(),
            encryption,
            is_in_clone: false,
            state_name: None,
        }
    }

    /// `names` tell this record from the environment's others.
    fn in_store(project: &Project, store: &str, mut names: Vec<String>, state: Option<&OpenSource>) -> Result<Self> {
        if store == IN_CLONE {
            let documents = Documents::in_folder(std::path::absolute(project.private(FOLDER))?);
            return Ok(Self {
                is_in_clone: true,
                ..Self::new(documents, names, Encryption::None)
            });
        }
        names.splice(0..0, project.environment().map(str::to_owned));
        let documents = match Source::new(store).path() {
            Some(folder) => Documents::in_folder(paths::resolved(&in_clone(&project.absolute(folder)))),
            None => at_url(project, store, state).at(format_args!("{}: team.store", config::FILE))?,
        };
        Ok(Self::new(documents, names, Encryption::None))
    }

    fn beside_state(source: OpenSource, key: &StateKey) -> Result<Self> {
        let encryption = encryption_of(&source)?;
        let environment = source.project.environment().filter(|_| !key.is_environments_own);
        let mut names = Vec::from_iter(environment.map(str::to_owned));
        let beside = |path: &Path| Documents::beside_path(&in_clone(&paths::resolved(path)));
        let documents = match source.storage {
            Storage::Local(local) => {
                names.extend((key.workspace != DEFAULT_WORKSPACE).then(|| key.workspace.clone()));
                beside(local.top_path(&key.workspace))
            }
            Storage::File(file) => beside(&file),
            Storage::Remote(remote) => {
                Documents::beside_state(remote, &key.workspace).map_err(|it| no_place(&key.label, &it.reason))?
            }
            Storage::Terraform(pull) => return Err(no_place(&key.label, &pull.reason)),
            Storage::Stdin | Storage::Inventories(_) => return Err(no_place(&key.label, "it is no state")),
        };
        Ok(Self::new(documents, names, encryption))
    }
}

/// The one that `up` changes, or else the first of the sources that is a state.
fn main_state(project: &Project) -> Option<Source> {
    if let Ok(root) = RootModule::choose(project)
        && tfcode::has_code(&root.dir).unwrap_or(false)
    {
        return Some(root.source());
    }
    let mut source = project.sources().iter().find(|source| is_state(source))?.clone();
    if source.has_workspace_glob() {
        source.workspace = Some(
            project
                .requested_workspace()
                .unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned()),
        );
    }
    Some(source)
}

fn is_state(source: &Source) -> bool {
    match source.path() {
        Some(path) if path.is_dir() => !source.is_inventory_folder && config::layout::has_state(path),
        Some(path) => {
            path.is_file()
                && path
                    .file_name()
                    .is_some_and(|name| name.to_string_lossy().contains(".tfstate"))
        }
        None => !source.is_stdin(),
    }
}

/// Whether `--from` names one of the project's own sources, and no state besides.
fn reads_part_of(project: &Project, own: &Project) -> bool {
    let is_own = |source: &Source| {
        own.sources().iter().any(|it| match (it.path(), source.path()) {
            (Some(own), Some(path)) => paths::is_same(own, path),
            _ => it.from == source.from,
        })
    };
    let (known, others): (Vec<_>, Vec<_>) = project.sources().iter().partition(|source| is_own(source));
    !known.is_empty() && !others.into_iter().any(is_state)
}

fn encryption_of(source: &OpenSource) -> Result<Encryption> {
    let is_generated = source.unit.as_ref().is_some_and(Unit::is_encrypted);
    if !source.is_encrypted_as_configured_here() && source.dir.is_none() {
        return Ok(Encryption::None);
    }
    Ok(Encryption::of_state(
        source.project,
        source.folder_with_code()?,
        is_generated,
    ))
}

fn at_url(project: &Project, store: &str, state: Option<&OpenSource>) -> Result<Documents> {
    let url = backend::url::parse(store)?;
    let folder = state.map(OpenSource::working_folder).transpose()?.flatten();
    let of_state = folder.as_ref().map(BackendBlock::of_folder).transpose()?;
    let settings = |block| BackendSettings::new(block, Flavour::Terraform);
    let timeout = project.settings().backend.timeout();
    Remote::open_for_documents(&settings(&url.block), of_state.as_ref().map(settings).as_ref(), timeout)
        .and_then(|remote| Documents::at_url(remote, url.workspace.as_deref().unwrap_or(DEFAULT_WORKSPACE)))
        .map_err(|it| error!("{} cannot hold the team's record: {}", backend::url::shown(store), it.reason; "correct the URL"))
}

fn no_place(state: &str, reason: &str) -> Error {
    error!("the team's record cannot be kept beside {state}: {reason}";
        "add `store = \"URL\"` under [team] in {}, with a backend's URL or a shared folder; if you work alone, `store = \"{IN_CLONE}\"`",
        config::FILE)
    .kind(ErrorKind::NoState)
}
