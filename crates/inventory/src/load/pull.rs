//! A backend that only Terraform itself can read, through `state pull`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretString;
use serde_json::Value;
use tfleet_backend::{Reply, http};
use tfleet_base::error::{Error, Result};
use tfleet_base::secret::scrub;
use tfleet_config::tfcode::BackendBlock;
use tfleet_config::{DEFAULT_WORKSPACE, Project, Settings, layout};

use crate::terraform::Driver;
use crate::terraform::terragrunt::{TIME_TO_INITIALISE, Unit};

/// Stands for the backend of any Terragrunt unit. Records and receipts are named by it, so it cannot change.
pub const UNITS_BACKEND: &str = "that of terragrunt.hcl";

pub struct Pull {
    pub dir: PathBuf,
    pub reason: String,
    /// Tells this backend's caches from those of one that the folder had before.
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
            backend: UNITS_BACKEND.to_owned(),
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

    pub fn workspaces(&self, project: &Project, unit: Option<&Unit>) -> Result<Vec<String>> {
        let listed = self
            .driver(project, None)
            .and_then(|driver| driver.workspaces(timeout(project.settings(), unit)));
        listed.map_err(|error| self.explain(error))
    }

    /// Terraform prints a state only once it has it all, so a large one gets its extra time by `expected_size`.
    pub fn fetch(
        &self,
        project: &Project,
        unit: Option<&Unit>,
        workspace: &str,
        expected_size: usize,
    ) -> Result<Reply> {
        // Some backends create a workspace that is asked for, and reading must change nothing.
        if workspace != DEFAULT_WORKSPACE && !self.workspaces(project, unit)?.iter().any(|name| name == workspace) {
            return Ok(Reply::Missing);
        }
        // Terragrunt would hand the variable on to the unit's dependencies, which may have selected another.
        let selected = unit
            .map(|unit| unit.working_folder().selected_workspace())
            .transpose()?;
        let is_selected = selected.is_some_and(|name| name.as_deref().unwrap_or(DEFAULT_WORKSPACE) == workspace);
        let named = (!is_selected || project.requested_workspace().is_some()).then(|| workspace.to_owned());
        let extra = Duration::from_secs(http::time_for_bytes(expected_size).as_secs());
        let pulled = self
            .driver(project, named)
            .and_then(|driver| driver.pull(timeout(project.settings(), unit) + extra));
        let bytes = pulled.map_err(|error| self.explain(error))?;
        if stands_for_no_state(&bytes) {
            return Ok(Reply::Missing);
        }
        Ok(Reply::State { bytes, revision: None })
    }

    /// Where the project says which backend it is, the user's own `init` cannot be relied on to have recorded that.
    fn driver(&self, project: &Project, workspace: Option<String>) -> Result<Driver> {
        let driver = Driver::new(project, &self.dir, workspace)?;
        let folder = &driver.folder;
        if (folder.has_own_data_dir || !folder.backend_config.is_empty()) && !BackendBlock::is_initialised(folder)? {
            Driver::new(project, &self.dir, None)?.init_quietly(project, TIME_TO_INITIALISE)?;
        }
        Ok(driver)
    }

    /// Says why Terraform was run at all, and hides the credentials that its message may repeat.
    fn explain(&self, mut error: Error) -> Error {
        let said = scrub(&error.message, &self.credentials);
        error.message = format!("{}: {}, and {said}", self.dir.display(), self.reason);
        let hint = if layout::is_unit(&self.dir) {
            "see that `terragrunt state pull` works in that folder"
        } else {
            "see that `terraform init` and `terraform state pull` work in that folder"
        };
        error.hint.get_or_insert(hint.to_owned());
        error
    }
}

fn timeout(settings: &Settings, unit: Option<&Unit>) -> Duration {
    let timeout = settings.backend.timeout();
    if unit.is_some_and(|unit| !unit.is_initialised()) {
        return timeout + TIME_TO_INITIALISE;
    }
    timeout
}

/// For a backend with no state, Terraform prints nothing, or a state that has never been saved and so has no lineage.
fn stands_for_no_state(output: &[u8]) -> bool {
    const LARGEST_EMPTY_STATE: usize = 1024;
    if output.len() >= LARGEST_EMPTY_STATE {
        return false;
    }
    output.trim_ascii().is_empty() || serde_json::from_slice::<Value>(output).is_ok_and(|state| state["lineage"] == "")
}
