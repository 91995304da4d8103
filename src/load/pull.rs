//! A backend that only Terraform itself can read, through `state pull`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretString;

use crate::backend::definition::Definition;
use crate::backend::{DEFAULT_WORKSPACE, Reply};
use crate::base::error::Result;
use crate::base::secret::scrub;
use crate::config::Project;
use crate::terraform::Driver;

pub struct Pull {
    pub dir: PathBuf,
    why: String,
    /// Tells this backend's copies from those of one that the folder had before.
    pub settings: String,
    /// Where the state is, without credentials.
    pub backend: String,
    secrets: Vec<SecretString>,
}

impl Pull {
    pub fn new(dir: &Path, why: String) -> Self {
        Self {
            dir: dir.to_owned(),
            why,
            settings: String::new(),
            backend: "that of terragrunt.hcl".to_owned(),
            secrets: Vec::new(),
        }
    }

    /// For a backend whose settings keep tfleet from reading it directly.
    pub fn of_backend(dir: &Path, definition: &Definition, why: &str) -> Self {
        let why = format!("its `{}` backend is read through `state pull`, because {why}", definition.kind);
        Self {
            dir: dir.to_owned(),
            why,
            settings: definition.fingerprint(),
            backend: definition.summary(),
            secrets: definition.likely_secrets().into_iter().map(Into::into).collect(),
        }
    }

    pub fn workspaces(&self, project: &Project, timeout: Duration) -> Result<Vec<String>> {
        self.run(project, None, |driver| driver.workspaces(timeout))
    }

    fn run<T>(&self, project: &Project, workspace: Option<&str>, ask: impl Fn(&Driver) -> Result<T>) -> Result<T> {
        let answer = Driver::new(project, &self.dir, workspace.map(str::to_owned)).and_then(|driver| ask(&driver));
        answer.map_err(|mut error| {
            error.message =
                format!("{}: {}, and {}", self.dir.display(), self.why, scrub(&error.message, &self.secrets));
            error
                .hint
                .get_or_insert("see that `terraform init` and `terraform state pull` work in that folder".to_owned());
            error
        })
    }

    pub fn fetch(&self, project: &Project, workspace: &str, timeout: Duration) -> Result<Reply> {
        // Some backends create a workspace that is asked for, and reading must change nothing.
        if workspace != DEFAULT_WORKSPACE && !self.workspaces(project, timeout)?.iter().any(|name| name == workspace) {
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
