//! What a source turns out to be: a file, a folder's local state, a backend that we read, or one that Terraform must.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::backend::definition::{Definition, scrub};
use crate::backend::local::{self, Local};
use crate::backend::{self, DEFAULT_WORKSPACE, Remote, Reply, Unsupported, net};
use crate::config::{Project, Source};
use crate::error::{At, Error, Kind, Result, bail, error};
use crate::terraform::{Driver, code, keys::Keys};
use crate::{limits, text};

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

/// A backend that only `state pull` reads.
pub struct Pull {
    dir: PathBuf,
    why: String,
    /// Tells this backend's copies from those of one that the folder had before.
    settings: String,
    secrets: Vec<String>,
}

impl Place {
    pub fn open(project: &Project, source: &Source) -> Result<Self> {
        let timeout = project.settings.backend.timeout.map_or(net::DEFAULT_TIMEOUT, |span| span.0);
        let path = Path::new(source.from.strip_prefix("file://").unwrap_or(&source.from));
        let (store, dir, pinned) = if source.from == "-" {
            (Store::Stdin, None, None)
        } else if !source.is_path() && !source.from.starts_with("file://") {
            let (definition, pinned) = backend::url::parse(&source.from)?;
            let remote = Remote::open(&definition, timeout).map_err(|Unsupported(why)| {
                error!("this {} backend cannot be read from a URL: {why}", definition.kind; "correct the URL, or name the Terraform folder instead")
            });
            (Store::Remote(remote.at(scrub(&source.from, &[]))?), None, pinned)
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
        Ok(store.unwrap_or_else(|Unsupported(why)| {
            let pull = Pull::new(
                dir,
                format!("its `{}` backend is read through `state pull`, because {why}", definition.kind),
            );
            Store::Terraform(Pull { settings: definition.fingerprint(), secrets: definition.likely_secrets(), ..pull })
        }))
    }

    /// The source's own workspace, then `--workspace`, then `TF_WORKSPACE`, then the selected one.
    pub fn workspace(&self, project: &Project, source: &Source) -> Result<String> {
        let named = [&self.pinned, &source.workspace, &project.flags.workspace].into_iter().flatten().next().cloned();
        if let Some(name) = named.or_else(|| text::env("TF_WORKSPACE")) {
            if name.contains(['/', '\\']) || name.starts_with('.') || name.is_empty() {
                bail!("`{name}` is not a workspace's name"; "`terraform workspace list` shows them");
            }
            return Ok(name);
        }
        let file = self.dir.as_ref().map(|dir| code::data_dir(dir).join("environment")).filter(|file| file.exists());
        let selected = file.map(|file| text::read_text(&file, limits::CONFIG_BYTES)).transpose()?;
        Ok(selected.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_WORKSPACE).to_owned())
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

    /// What tells this place's copies from all others, if it has copies. `state pull` decrypts, so what it decrypted has none.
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
            Store::Stdin => text::read_stream(std::io::stdin().lock(), 0, limits::STATE_BYTES).at("standard input")?,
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
            Store::Terraform(pull) => pull.run(project, None, |driver| driver.workspaces(self.timeout)),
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
                let others = known
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|name| name != workspace)
                    .collect::<Vec<_>>()
                    .join(", ");
                let others =
                    if others.is_empty() { others } else { format!(", or a workspace with --workspace: {others}") };
                error!("no state found at {}", self.label(workspace); "run `terraform apply` first, or name a source with --from{others}").kind(Kind::NoState)
            }
        }
    }
}

pub fn unknown_workspace(name: &str, known: &[String]) -> Error {
    error!("there is no workspace `{name}`"; "the workspaces are: {}", known.join(", "))
}

impl Pull {
    pub fn new(dir: &Path, why: String) -> Self {
        Self { dir: dir.to_owned(), why, settings: String::new(), secrets: Vec::new() }
    }

    fn run<T>(&self, project: &Project, workspace: Option<&str>, ask: impl Fn(&Driver) -> Result<T>) -> Result<T> {
        let answer = Driver::new(project, &self.dir, workspace.map(str::to_owned)).and_then(|driver| ask(&driver));
        answer.map_err(|error| Error {
            message: format!("{}: {}, and {}", self.dir.display(), self.why, scrub(&error.message, &self.secrets)),
            hint: error.hint.or_else(|| {
                Some("see that `terraform init` and `terraform state pull` work in that folder".to_owned())
            }),
            kind: error.kind,
        })
    }

    pub fn fetch(&self, project: &Project, workspace: &str, timeout: Duration) -> Result<Reply> {
        // Some backends create a workspace that is asked for, and reading must change nothing.
        if workspace != DEFAULT_WORKSPACE
            && !self.run(project, None, |driver| driver.workspaces(timeout))?.iter().any(|name| name == workspace)
        {
            return Ok(Reply::Missing);
        }
        let bytes = self.run(project, Some(workspace), |driver| driver.pull(Some(timeout)))?;
        // For a backend with no state, Terraform prints nothing, or one that has never been saved.
        let is_unsaved = bytes.len() < 1024
            && serde_json::from_slice::<serde_json::Value>(&bytes).is_ok_and(|state| state["lineage"] == "");
        Ok(if bytes.trim_ascii().is_empty() || is_unsaved {
            Reply::Missing
        } else {
            Reply::State { bytes, revision: None }
        })
    }
}
