//! Applies the project's settings to a Terraform folder.

use std::path::Path;

use tfleet_base::env;
use tfleet_base::error::Result;
use tfleet_base::files::paths;

use super::BackendBlock;
use super::folder::{Assignment, Folder};
use crate::Project;

impl Folder {
    /// The settings apply to the project's Terraform folder alone.
    pub fn of(project: &Project, dir: &Path) -> Result<Self> {
        let mut folder = Self::plain(dir);
        let settings = &project.settings().terraform;
        if !project.is_terraform_dir(dir) {
            return Ok(folder);
        }
        let file = |name: &String| paths::resolved(&dir.join(env::expand_home(Path::new(name))));
        folder.var_files = settings.var_files.iter().map(file).collect();
        let backend_config = settings.backend_config.iter();
        folder.backend_config = backend_config
            .map(|entry| Assignment::value(entry).unwrap_or_else(|| Assignment::File(file(entry))))
            .collect();
        // `init` records one backend. Switching the user's own record would redirect their next `terraform apply`.
        if !project.neighbouring_environments().is_empty()
            && (!folder.backend_config.is_empty() || BackendBlock::depends_on_variables(dir)?)
        {
            folder.data_dir = std::path::absolute(project.private(Self::OWN_DATA_DIR))?;
            folder.has_own_data_dir = true;
        }
        Ok(folder)
    }
}
