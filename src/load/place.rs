//! What a source turns out to be: a file, a folder's local state, a backend that we read, or one that Terraform must.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::pull::Pull;
use crate::backend::definition::Definition;
use crate::backend::local::{
    Local, {self},
};
use crate::backend::{
    DEFAULT_WORKSPACE, Remote, Reply, Unsupported, {self},
};
use crate::base::error::{At, Error, ErrorKind, Result, bail, error};
use crate::base::secret::without_credentials;
use crate::base::{files, http, limits};
use crate::config::{Project, Source};
use crate::terraform::code;
use crate::terraform::keys::Keys;

pub struct Place {
    pub store: Store,
    /// The Terraform folder, if the source is one.
    pub dir: Option<PathBuf>,
    /// A workspace that the source itself fixes.
    pinned: Option<String>,
    pub timeout: Duration,
}

pub enum Store {
    Stdin,
    File(PathBuf),
    Local(Local),
    Remote(Remote),
    Terraform(Pull),
}

impl Place {
    pub fn open(project: &Project, source: &Source) -> Result<Self> {
        let timeout = project.settings.backend.timeout.map_or(http::DEFAULT_TIMEOUT, |span| span.0);
        let path = source.path().unwrap_or(Path::new(""));
        let (store, dir, pinned) = if source.from == "-" {
            (Store::Stdin, None, None)
        } else if source.path().is_none() {
            let (definition, pinned) = backend::url::parse(&source.from)?;
            let remote = Remote::open(&definition, timeout).map_err(|Unsupported(why)| {
                error!("this {} backend cannot be read from a URL: {why}", definition.kind;
                    "correct the URL, or name the Terraform folder instead")
            });
            (Store::Remote(remote.at(without_credentials(&source.from))?), None, pinned)
        } else if path.is_dir() {
            (Self::of_folder(path, timeout)?, Some(path.to_owned()), None)
        } else {
            (Store::File(path.to_owned()), None, None)
        };
        Ok(Self { store, dir, pinned, timeout })
    }

    fn of_folder(dir: &Path, timeout: Duration) -> Result<Store> {
        if dir.join("terragrunt.hcl").exists() {
            return Ok(Store::Terraform(Pull::new(dir, "Terragrunt manages this folder".to_owned())));
        }
        let definition = Definition::of_folder(dir)?;
        let store = match definition.kind.as_str() {
            "local" => Local::open(&definition).map(Store::Local),
            _ => Remote::open(&definition, timeout).map(Store::Remote),
        };
        Ok(store.unwrap_or_else(|Unsupported(why)| Store::Terraform(Pull::of_backend(dir, &definition, &why))))
    }

    /// The source's own workspace, then `--workspace`, then `TF_WORKSPACE`, then the selected one.
    pub fn workspace(&self, project: &Project, source: &Source) -> Result<String> {
        let named = self.pinned.clone().or_else(|| source.workspace.clone());
        if let Some(name) = named.or_else(|| project.flags.requested_workspace()) {
            if name.contains(['/', '\\']) || name.starts_with('.') || name.is_empty() {
                bail!("`{name}` is not a workspace's name"; "`terraform workspace list` shows them");
            }
            return Ok(name);
        }
        let selected = self.dir.as_deref().map(code::selected_workspace).transpose()?.flatten();
        Ok(selected.unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned()))
    }

    pub fn has_workspaces(&self) -> bool {
        !matches!(self.store, Store::Stdin | Store::File(_))
    }

    pub fn location(&self) -> String {
        self.label(DEFAULT_WORKSPACE)
    }

    /// How messages and origins name a workspace's state.
    pub fn label(&self, workspace: &str) -> String {
        let suffix = if workspace == DEFAULT_WORKSPACE { String::new() } else { format!(" (workspace {workspace})") };
        match &self.store {
            Store::Stdin => "standard input".to_owned(),
            Store::File(path) => path.display().to_string(),
            Store::Local(local) => local.file(workspace).display().to_string(),
            Store::Remote(remote) => remote.location() + &suffix,
            Store::Terraform(pull) => format!("the state of {}{suffix}", pull.dir.display()),
        }
    }

    /// What tells this place's copies from all others, if it has copies.
    /// `state pull` decrypts, so what it decrypted has none.
    pub fn copy_name(&self) -> Result<Option<String>> {
        Ok(match &self.store {
            Store::Remote(remote) => Some(remote.location()),
            Store::Terraform(pull) if !self.is_decrypted_by_pull()? => {
                Some(format!("{} {}", fs_err::canonicalize(&pull.dir)?.display(), pull.settings))
            }
            _ => None,
        })
    }

    pub fn is_decrypted_by_pull(&self) -> Result<bool> {
        match &self.store {
            Store::Terraform(pull) => Ok(Keys::of(&pull.dir)?.is_configured()),
            _ => Ok(false),
        }
    }

    pub fn fetch(&self, project: &Project, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let bytes = match &self.store {
            Store::Remote(remote) => return remote.fetch(workspace, known_revision).at(self.label(workspace)),
            Store::Terraform(pull) => return pull.fetch(project, workspace, self.timeout),
            Store::Stdin => files::read_stream(std::io::stdin().lock(), 0, limits::STATE_BYTES).at("standard input")?,
            Store::File(path) if !path.exists() => {
                bail!("{} does not exist", path.display(); "check the path; a Terraform folder is enough")
            }
            Store::File(path) => local::read(path)?,
            Store::Local(local) if !local.file(workspace).exists() => return Ok(Reply::Missing),
            Store::Local(local) => local::read(&local.file(workspace))?,
        };
        Ok(Reply::State { bytes, revision: None })
    }

    pub fn workspaces(&self, project: &Project) -> Result<Vec<String>> {
        match &self.store {
            Store::Stdin | Store::File(_) => {
                Err(error!("a file has no workspaces"; "name the Terraform folder")).at(self.location())
            }
            Store::Local(local) => local.workspaces(),
            Store::Remote(remote) => remote.workspaces().at(self.location()),
            Store::Terraform(pull) => pull.workspaces(project, self.timeout),
        }
    }

    /// The error for a workspace that has no state, which is another one if the workspace does not exist.
    pub fn missing(&self, project: &Project, workspace: &str) -> Error {
        // HCP Terraform's one named workspace stands for the default.
        let exists = |known: &[String]| {
            known.iter().any(|name| name == workspace) || workspace == DEFAULT_WORKSPACE && known.len() == 1
        };
        match self.workspaces(project) {
            Ok(known) if !exists(&known) => unknown_workspace(workspace, &known)
                .at(self.dir.as_ref().map_or_else(|| self.location(), |dir| dir.display().to_string())),
            known => {
                let mut others = known.unwrap_or_default();
                others.retain(|name| name != workspace);
                let mut hint = "run `terraform apply` first, or name a source with --from".to_owned();
                if !others.is_empty() {
                    hint += &format!(", or a workspace with --workspace: {}", others.join(", "));
                }
                error!("no state found at {}", self.label(workspace)).hint(hint).kind(ErrorKind::NoState)
            }
        }
    }
}

pub fn unknown_workspace(name: &str, known: &[String]) -> Error {
    error!("there is no workspace `{name}`"; "the workspaces are: {}", known.join(", "))
}
