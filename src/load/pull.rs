//! A backend that only Terraform itself can read, through `state pull`.

use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde_json::Value;

use crate::backend::Reply;
use crate::base::error::{Error, Result};
use crate::base::secret::scrub;
use crate::config::{DEFAULT_WORKSPACE, Project};
use crate::terraform::Driver;
use crate::tfcode::BackendBlock;

pub struct Pull {
    pub dir: PathBuf,
    reason: String,
    /// Tells this backend's copies from those of one that the folder had before.
    pub settings: String,
    /// Where the state is, without credentials.
    pub backend: String,
    credentials: Vec<SecretString>,
}

impl Pull {
    pub fn new(dir: &Path, reason: String) -> Self {
        log::debug!("{}: {reason}, so Terraform finds the credentials itself", dir.display());
        Self {
            dir: dir.to_owned(),
            reason,
            settings: String::new(),
            backend: "that of terragrunt.hcl".to_owned(),
            credentials: Vec::new(),
        }
    }

    /// For a backend whose settings keep tfleet from reading it directly.
    pub fn of_backend(dir: &Path, block: &BackendBlock, why: &str, credentials: Vec<SecretString>) -> Self {
        let reason = format!(
            "its `{}` backend is read through `state pull`, because {why}",
            block.kind
        );
        Self {
            settings: block.fingerprint(),
            backend: block.summary(),
            credentials,
            ..Self::new(dir, reason)
        }
    }

    pub fn workspaces(&self, project: &Project) -> Result<Vec<String>> {
        let driver = Driver::new(project, &self.dir, None).map_err(|error| self.explain(error))?;
        driver
            .workspaces(project.settings().backend.timeout())
            .map_err(|error| self.explain(error))
    }

    pub fn fetch(&self, project: &Project, workspace: &str) -> Result<Reply> {
        // Some backends create a workspace that is asked for, and reading must change nothing.
        if workspace != DEFAULT_WORKSPACE && !self.workspaces(project)?.iter().any(|name| name == workspace) {
            return Ok(Reply::Missing);
        }
        let driver =
            Driver::new(project, &self.dir, Some(workspace.to_owned())).map_err(|error| self.explain(error))?;
        let bytes = driver
            .pull(project.settings().backend.timeout())
            .map_err(|error| self.explain(error))?;
        if stands_for_no_state(&bytes) {
            return Ok(Reply::Missing);
        }
        Ok(Reply::State { bytes, revision: None })
    }

    /// Says why Terraform was run at all, and hides the credentials that its message may repeat.
    fn explain(&self, mut error: Error) -> Error {
        let said = scrub(&error.message, &self.credentials);
        error.message = format!("{}: {}, and {said}", self.dir.display(), self.reason);
        error
            .hint
            .get_or_insert("see that `terraform init` and `terraform state pull` work in that folder".to_owned());
        error
    }
}

/// For a backend with no state, Terraform prints nothing, or a state that has never been saved and so has no lineage.
fn stands_for_no_state(output: &[u8]) -> bool {
    const LARGEST_EMPTY_STATE: usize = 1024;
    if output.len() >= LARGEST_EMPTY_STATE {
        return false;
    }
    output.trim_ascii().is_empty() || serde_json::from_slice::<Value>(output).is_ok_and(|state| state["lineage"] == "")
}
