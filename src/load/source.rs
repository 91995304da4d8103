//! What a source turns out to be: a file, a folder's local state, a backend that we read, or one that Terraform must.

use std::io;
use std::path::{Path, PathBuf};

use secrecy::SecretSlice;

use super::passphrases::Passphrases;
use super::pull::Pull;
use crate::backend::local::Local;
use crate::backend::{BackendSettings, Remote, Reply, local};
use crate::base::error::{At, Error, ErrorKind, Result, bail, error};
use crate::base::stage::Stage;
use crate::base::{files, limits};
use crate::config::{DEFAULT_WORKSPACE, Project, Source};
use crate::tfcode::BackendBlock;
use crate::{backend, tfcode};

pub struct OpenSource<'a> {
    pub project: &'a Project,
    pub storage: Storage,
    /// The Terraform folder, if the source is one.
    pub dir: Option<&'a Path>,
    /// A workspace that the source itself fixes.
    pinned: Option<String>,
}

pub enum Storage {
    Stdin,
    File(PathBuf),
    Local(Local),
    Remote(Remote),
    Terraform(Pull),
}

impl<'a> OpenSource<'a> {
    pub fn open(project: &'a Project, source: &'a Source) -> Result<Self> {
        let mut opened = Self {
            project,
            storage: Storage::Stdin,
            dir: None,
            pinned: source.workspace.clone(),
        };
        match source.path() {
            Some(dir) if dir.is_dir() => {
                log::debug!("source: the Terraform folder {}", dir.display());
                opened.dir = Some(dir);
                opened.storage = storage_of_folder(project, dir)?;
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

    /// The source's own workspace, then `--workspace`, then `TF_WORKSPACE`, then the selected one.
    pub fn workspace(&self) -> Result<String> {
        let flags = self.project.flags();
        let named = [
            (self.pinned.clone(), "the source"),
            (flags.workspace.clone(), "--workspace or TFLEET_WORKSPACE"),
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
        if let Some(dir) = self.dir
            && let Some(name) = tfcode::selected_workspace(dir)?
        {
            log::debug!("workspace: {name}, from `workspace select`");
            return Ok(name);
        }
        if self.has_backend() {
            log::debug!("workspace: {DEFAULT_WORKSPACE}, since no other is named or selected");
        }
        Ok(DEFAULT_WORKSPACE.to_owned())
    }

    /// Only a backend has workspaces.
    pub fn has_backend(&self) -> bool {
        !matches!(self.storage, Storage::Stdin | Storage::File(_))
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
        match &self.storage {
            Storage::Stdin => "standard input".to_owned(),
            Storage::File(path) => path.display().to_string(),
            Storage::Local(local) => local.file(workspace).display().to_string(),
            Storage::Remote(remote) => remote.location() + &suffix,
            Storage::Terraform(pull) => format!("the state of {}{suffix}", pull.dir.display()),
        }
    }

    /// What tells this source's copies from all others, if it has copies.
    /// A state that `state pull` decrypts has none, since that copy would be unencrypted.
    pub fn copy_name(&self) -> Result<Option<String>> {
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

    pub fn customer_key(&self) -> Option<&SecretSlice<u8>> {
        match &self.storage {
            Storage::Remote(remote) => remote.customer_key(),
            _ => None,
        }
    }

    pub fn is_decrypted_by_pull(&self) -> Result<bool> {
        match &self.storage {
            Storage::Terraform(pull) => Ok(Passphrases::of(&pull.dir)?.is_configured()),
            _ => Ok(false),
        }
    }

    pub fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let _stage = Stage::start(format!("fetching {}", self.label(workspace)));
        let bytes = match &self.storage {
            Storage::Remote(remote) => return remote.fetch(workspace, known_revision).at(self.label(workspace)),
            Storage::Terraform(pull) => return pull.fetch(self.project, workspace),
            Storage::Stdin => files::read_stream(io::stdin().lock(), 0, limits::STATE_BYTES).at("standard input")?,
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
            Storage::Stdin | Storage::File(_) => {
                bail!("{}: a file has no workspaces", self.location(); "name the Terraform folder")
            }
            Storage::Local(local) => local.workspaces(),
            Storage::Remote(remote) => remote.workspaces().at(self.location()),
            Storage::Terraform(pull) => pull.workspaces(self.project),
        }
    }

    /// The error for a workspace that has no state, which is another one if the workspace does not exist.
    pub fn missing(&self, workspace: &str) -> Error {
        let mut hint = "run `terraform apply` first, or name a source with --from".to_owned();
        if let Ok(known) = self.workspaces() {
            let others: Vec<&str> = known
                .iter()
                .map(String::as_str)
                .filter(|name| *name != workspace)
                .collect();
            // HCP Terraform's one named workspace stands for the default.
            let exists = others.len() < known.len() || (workspace == DEFAULT_WORKSPACE && known.len() == 1);
            if !exists {
                let place = self
                    .dir
                    .map_or_else(|| self.location(), |dir| dir.display().to_string());
                return unknown_workspace(workspace, &known).at(place);
            }
            if !others.is_empty() {
                hint += &format!(", or a workspace with --workspace: {}", others.join(", "));
            }
        }
        error!("no state found at {}", self.label(workspace))
            .hint(hint)
            .kind(ErrorKind::NoState)
    }
}

fn storage_of_folder(project: &Project, dir: &Path) -> Result<Storage> {
    if tfcode::is_terragrunt_unit(dir) {
        return Ok(Storage::Terraform(Pull::new(
            dir,
            "Terragrunt manages this folder".to_owned(),
        )));
    }
    let block = BackendBlock::of_folder(dir)?;
    log::debug!("backend: {}", block.summary());
    let settings = BackendSettings::new(&block);
    let storage = match block.kind.as_str() {
        "local" => Local::open(&settings).map(Storage::Local),
        _ => Remote::open(&settings, project.settings().backend.timeout()).map(Storage::Remote),
    };
    match storage {
        Ok(storage) => Ok(storage),
        Err(unsupported) => {
            let pull = Pull::of_backend(dir, &block, &unsupported.reason, settings.likely_credentials());
            Ok(Storage::Terraform(pull))
        }
    }
}

fn remote_of_url(project: &Project, block: &BackendBlock) -> Result<Remote> {
    log::debug!("backend: {}", block.kind);
    Remote::open(&BackendSettings::new(block), project.settings().backend.timeout()).map_err(|unsupported| {
        error!("this {} backend cannot be read from a URL: {}", block.kind, unsupported.reason;
            "correct the URL, or name the Terraform folder instead")
    })
}

pub fn unknown_workspace(name: &str, known: &[String]) -> Error {
    error!("there is no workspace `{name}`"; "the workspaces are: {}", known.join(", "))
}
