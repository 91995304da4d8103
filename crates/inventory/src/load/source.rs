//! What a source turns out to be: a file, a folder's local state, a backend that we read, or one that Terraform must.

use std::io;
use std::path::{Path, PathBuf};

use secrecy::SecretSlice;
use tfleet_backend as backend;
use tfleet_backend::local::Local;
use tfleet_backend::{BackendSettings, Remote, Reply, local};
use tfleet_base::error::{At, Error, ErrorKind, Result};
use tfleet_base::glob::Glob;
use tfleet_base::stage::Stage;
use tfleet_base::{bail, error, files, limits};
use tfleet_config::tfcode::{BackendBlock, Flavour, Folder};
use tfleet_config::{DEFAULT_WORKSPACE, Project, Settings, Source, layout};

use super::passphrases::Passphrases;
use super::pull::Pull;
use crate::terraform;
use crate::terraform::terragrunt::Unit;

pub struct OpenSource<'a> {
    pub project: &'a Project,
    pub storage: Storage,
    /// The Terraform folder, if the source is one.
    pub dir: Option<&'a Path>,
    /// What Terragrunt knows of that folder, if it is a unit.
    pub unit: Option<Unit>,
    /// A workspace that the source itself fixes.
    pinned: Option<String>,
}

pub enum Storage {
    Stdin,
    File(PathBuf),
    Inventories(PathBuf),
    Local(Local),
    Remote(Remote),
    Terraform(Pull),
}

/// What is known of a state from the last time.
#[derive(Clone, Copy, Default)]
pub struct LastRead<'a> {
    /// If the backend says that this is still the one, nothing is fetched.
    pub revision: Option<&'a str>,
    pub size: usize,
}

impl<'a> OpenSource<'a> {
    pub fn open(project: &'a Project, source: &'a Source) -> Result<Self> {
        let mut opened = Self {
            project,
            storage: Storage::Stdin,
            dir: None,
            unit: None,
            pinned: source.workspace.clone(),
        };
        match source.path() {
            Some(dir) if source.is_inventory_folder => {
                log::debug!("source: the inventories in {}", dir.display());
                opened.storage = Storage::Inventories(dir.to_owned());
            }
            Some(dir) if layout::is_unit(dir) => {
                log::debug!("source: the Terragrunt unit {}", dir.display());
                let unit = Unit::of(project, dir)?;
                opened.dir = Some(dir);
                opened.storage = storage_of_unit(project.settings(), dir, &unit)?;
                opened.unit = Some(unit);
            }
            Some(dir) if dir.is_dir() => {
                log::debug!("source: the Terraform folder {}", dir.display());
                opened.dir = Some(dir);
                let block = BackendBlock::of_folder(&Folder::of(project, dir)?)?;
                opened.storage = storage_of_backend(project.settings(), dir, &block);
            }
            Some(file) => {
                log::debug!("source: the file {}", file.display());
                opened.storage = Storage::File(file.to_owned());
            }
            None if source.is_stdin() => log::debug!("source: standard input"),
            None => {
                let shown = backend::url::shown(&source.from);
                let url = backend::url::parse(&source.from)?;
                log::debug!("source: {shown}");
                opened.pinned = url.workspace.or(opened.pinned);
                opened.storage = Storage::Remote(remote_of_url(project, &url.block).at(shown)?);
            }
        }
        Ok(opened)
    }

    /// The source's own workspace, then the environment's or `--workspace`, then `TF_WORKSPACE`, then the selected one.
    pub fn workspace(&self) -> Result<String> {
        let flags = self.project.flags();
        let named = [
            (self.pinned.clone(), "the source"),
            (flags.workspace.clone(), "--workspace or TFLEET_WORKSPACE"),
            (self.project.named_workspace(), "the environment"),
            (flags.requested_workspace(), "TF_WORKSPACE"),
        ];
        for (name, origin) in named {
            let Some(name) = name else { continue };
            if name.contains(['/', '\\']) || name.starts_with('.') || name.is_empty() {
                bail!("`{name}` is not a workspace's name"; "`terraform workspace list` shows them");
            }
            if self.has_backend() {
                log::debug!("workspace: {name}, from {origin}");
            } else {
                log::debug!("workspace: none, since only a folder or a backend has workspaces");
            }
            return Ok(name);
        }
        if let Some(folder) = self.working_folder()?
            && let Some(name) = folder.selected_workspace()?
        {
            log::debug!("workspace: {name}, from `workspace select`");
            return Ok(name);
        }
        if self.has_backend() {
            log::debug!("workspace: {DEFAULT_WORKSPACE}, since no other is named or selected");
        }
        Ok(DEFAULT_WORKSPACE.to_owned())
    }

    /// Where Terraform runs, if the source is a folder.
    pub fn working_folder(&self) -> Result<Option<Folder>> {
        let Some(dir) = self.dir else { return Ok(None) };
        let folder = terraform::folder(self.project, dir)?;
        let Some(unit) = &self.unit else {
            return Ok(Some(folder));
        };
        let Folder { dir, data_dir, .. } = unit.working_folder();
        Ok(Some(Folder {
            dir,
            data_dir,
            ..folder
        }))
    }

    /// Only a backend has workspaces.
    pub fn has_backend(&self) -> bool {
        !matches!(
            self.storage,
            Storage::Stdin | Storage::File(_) | Storage::Inventories(_)
        )
    }

    pub fn location(&self) -> String {
        self.label(DEFAULT_WORKSPACE)
    }

    /// How messages and origins name a workspace's state.
    pub fn label(&self, workspace: &str) -> String {
        let suffix = if workspace == DEFAULT_WORKSPACE {
            String::new()
        } else {
            format!(" (workspace {workspace})")
        };
        if let (Some(dir), Some(_)) = (self.dir, &self.unit) {
            return format!("the state of {}{suffix}", dir.display());
        }
        match &self.storage {
            Storage::Stdin => "standard input".to_owned(),
            Storage::File(path) | Storage::Inventories(path) => path.display().to_string(),
            Storage::Local(local) => local.file(workspace).display().to_string(),
            Storage::Remote(remote) => remote.location() + &suffix,
            Storage::Terraform(pull) => format!("the state of {}{suffix}", pull.dir.display()),
        }
    }

    /// What tells this source's caches from all others, if it has caches.
    /// A state that `state pull` decrypts has none, since that copy would be unencrypted.
    pub fn cache_name(&self) -> Result<Option<String>> {
        match &self.storage {
            Storage::Remote(remote) => Ok(Some(remote.location())),
            Storage::Terraform(pull) if !self.is_decrypted_by_pull()? => Ok(Some(format!(
                "{} {}",
                fs_err::canonicalize(&pull.dir)?.display(),
                pull.settings
            ))),
            _ => Ok(None),
        }
    }

    /// The file that holds a workspace's state, if that is on this computer.
    pub fn local_file(&self, workspace: &str) -> Option<PathBuf> {
        match &self.storage {
            Storage::File(path) => Some(path.clone()),
            Storage::Local(local) => Some(local.file(workspace)),
            _ => None,
        }
    }

    pub fn customer_key(&self) -> Option<&SecretSlice<u8>> {
        match &self.storage {
            Storage::Remote(remote) => remote.customer_key(),
            _ => None,
        }
    }

    pub fn is_decrypted_by_pull(&self) -> Result<bool> {
        let (Storage::Terraform(_), Some(folder)) = (&self.storage, self.working_folder()?) else {
            return Ok(false);
        };
        Ok(self.unit.as_ref().is_some_and(Unit::is_encrypted) || Passphrases::of(&folder)?.is_configured())
    }

    /// Whether the `encryption` settings in [`Self::folder_with_code`] are certainly those of this state.
    pub fn is_encrypted_as_configured_here(&self) -> bool {
        let is_another_folders = || self.project.sources().iter().any(|it| it.terraform_folder().is_some());
        match &self.storage {
            Storage::Local(_) => true,
            Storage::Remote(_) => self.dir.is_some() || !is_another_folders(),
            // Under any other name it is a copy that someone has decrypted on purpose.
            Storage::File(file) => file.ends_with("terraform.tfstate"),
            Storage::Stdin | Storage::Inventories(_) | Storage::Terraform(_) => false,
        }
    }

    /// Where to look for an `encryption` block.
    pub fn folder_with_code(&self) -> Result<Folder> {
        if let Some(folder) = self.working_folder()? {
            return Ok(folder);
        }
        let beside = match &self.storage {
            Storage::File(file) => {
                let workspaces = file.ancestors().nth(2).filter(|it| it.ends_with("terraform.tfstate.d"));
                workspaces.unwrap_or(file).parent().filter(|folder| folder.is_dir())
            }
            _ => None,
        };
        Folder::of(self.project, beside.unwrap_or(self.project.dir()))
    }

    pub fn listing_filter(&self) -> String {
        match &self.storage {
            Storage::Remote(remote) => remote.listing_filter(),
            _ => String::new(),
        }
    }

    pub fn fetch(&self, workspace: &str, last_read: LastRead) -> Result<Reply> {
        let _stage = Stage::start(format!("fetching {}", self.label(workspace)));
        let bytes = match &self.storage {
            Storage::Remote(remote) => return remote.fetch(workspace, last_read.revision).at(self.label(workspace)),
            Storage::Terraform(pull) => return pull.fetch(self.project, self.unit.as_ref(), workspace, last_read.size),
            Storage::Stdin => files::read_stream(io::stdin().lock(), limits::STATE_BYTES).at("standard input")?,
            Storage::Inventories(dir) => {
                bail!("{} is a folder of inventories, not a state", dir.display(); "name a state or a Terraform folder")
            }
            Storage::File(path) if !path.exists() && Glob::has_wildcards(&path.to_string_lossy()) => {
                bail!("{} matches nothing", path.display(); "check the pattern; a `*` stays within one folder's name")
            }
            Storage::File(path) if !path.exists() => {
                bail!("{} does not exist", path.display(); "check the path; a Terraform folder is enough")
            }
            Storage::File(path) => local::read(path)?,
            Storage::Local(local) if !local.file(workspace).exists() => return Ok(Reply::Missing),
            Storage::Local(local) => local::read(&local.file(workspace))?,
        };
        Ok(Reply::State { bytes, revision: None })
    }

    pub fn workspaces(&self) -> Result<Vec<String>> {
        match &self.storage {
            Storage::Stdin | Storage::File(_) | Storage::Inventories(_) => {
                bail!("{}: a file has no workspaces", self.location(); "name the Terraform folder")
            }
            Storage::Local(local) => local.workspaces(),
            Storage::Remote(remote) => remote.workspaces().at(self.location()),
            Storage::Terraform(pull) => pull.workspaces(self.project, self.unit.as_ref()),
        }
    }

    /// The error for a workspace that has no state, which is another one if the workspace does not exist.
    pub fn missing(&self, workspace: &str) -> Error {
        let mut hint = match (self.project.environment(), &self.unit) {
            (_, Some(_)) => "apply it with Terragrunt first".to_owned(),
            (Some(name), None) => format!("run `tfleet --env {name} up` first"),
            (None, None) => "run `terraform apply` first, or name a source with --from".to_owned(),
        };
        if let Ok(known) = self.workspaces() {
            let others: Vec<&str> = known
                .iter()
                .map(String::as_str)
                .filter(|name| *name != workspace)
                .collect();
            // HCP Terraform's one named workspace stands for the default.
            let exists = others.len() < known.len() || (workspace == DEFAULT_WORKSPACE && known.len() == 1);
            // An environment's workspace is as its first `up` will make it.
            let is_to_come =
                self.project.environment().is_some() && self.project.flags().requested_workspace().is_none();
            if !exists && !is_to_come {
                let place = self
                    .dir
                    .map_or_else(|| self.location(), |dir| dir.display().to_string());
                return unknown_workspace(workspace, &known).at(place);
            }
            if !others.is_empty() && self.project.environment().is_none() {
                hint += &format!(", or a workspace with --workspace: {}", others.join(", "));
            }
        }
        error!("no state found at {}", self.label(workspace))
            .hint(hint)
            .kind(ErrorKind::NoState)
    }
}

fn storage_of_unit(settings: &Settings, dir: &Path, unit: &Unit) -> Result<Storage> {
    Ok(match unit.backend()? {
        Ok(block) => storage_of_backend(settings, dir, &block),
        Err(why) => Storage::Terraform(Pull::new(dir, format!("Terragrunt must read this unit, because {why}"))),
    })
}

fn settings_of<'a>(settings: &Settings, dir: &Path, block: &'a BackendBlock) -> BackendSettings<'a> {
    // It takes a few reads to tell, and only these backends look at the CLI config.
    let flavour = match block.kind.as_str() {
        "cloud" | "remote" => terraform::likely_flavour(settings, dir),
        _ => Flavour::Terraform,
    };
    BackendSettings::new(block, flavour)
}

fn storage_of_backend(settings: &Settings, dir: &Path, block: &BackendBlock) -> Storage {
    log::debug!("backend: {}", block.summary());
    let of_block = settings_of(settings, dir, block);
    let storage = match block.kind.as_str() {
        "local" => Local::open(&of_block).map(Storage::Local),
        _ => Remote::open(&of_block, settings.backend.timeout()).map(Storage::Remote),
    };
    storage.unwrap_or_else(|unsupported| {
        Storage::Terraform(Pull::of_backend(
            dir,
            block,
            &unsupported.reason,
            of_block.likely_credentials(),
        ))
    })
}

fn remote_of_url(project: &Project, block: &BackendBlock) -> Result<Remote> {
    log::debug!("backend: {}", block.kind);
    Remote::open(
        &settings_of(project.settings(), project.dir(), block),
        project.settings().backend.timeout(),
    )
    .map_err(|unsupported| {
        error!("this {} backend cannot be read from a URL: {}", block.kind, unsupported.reason;
            "correct the URL, or name the Terraform folder instead")
    })
}

pub fn unknown_workspace(name: &str, known: &[String]) -> Error {
    error!("there is no workspace `{name}`"; "the workspaces are: {}", known.join(", "))
}
