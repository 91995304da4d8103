//! A folder of Terraform code, with what the project and the command line add to it.

use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::{env, files, limits};

#[derive(Clone)]
pub struct Folder {
    pub dir: PathBuf,
    /// Where `init` records the backend and keeps modules and providers.
    pub data_dir: PathBuf,
    /// Whether that is one of ours, which Terraform must be told of.
    pub has_own_data_dir: bool,
    /// Those of the settings, weakest first.
    pub var_files: Vec<PathBuf>,
    /// Those of the command line, which win over the files.
    pub given: Vec<Assignment>,
    pub backend_config: Vec<Assignment>,
}

/// What `-var`, `-var-file` or `-backend-config` is given.
#[derive(Clone)]
pub enum Assignment {
    File(PathBuf),
    Value { name: String, text: String },
}

impl Assignment {
    pub fn value(text: &str) -> Option<Self> {
        let (name, text) = text.split_once('=')?;
        Some(Self::Value {
            name: name.to_owned(),
            text: text.to_owned(),
        })
    }
}

impl Folder {
    pub const OWN_DATA_DIR: &str = "terraform";

    /// As Terraform sees it when it is given nothing.
    pub fn plain(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            data_dir: dir.join(env::var("TF_DATA_DIR").as_deref().unwrap_or(".terraform")),
            has_own_data_dir: false,
            var_files: Vec::new(),
            given: Vec::new(),
            backend_config: Vec::new(),
        }
    }

    /// The workspace that `workspace select` chose, if any.
    pub fn selected_workspace(&self) -> Result<Option<String>> {
        let text = files::read_text_or_empty(&self.data_dir.join("environment"), limits::CONFIG_BYTES)?;
        let name = text.trim();
        Ok((!name.is_empty()).then(|| name.to_owned()))
    }

    /// Every source of variables that Terraform does not find by itself, weakest first.
    pub fn assignments(&self) -> Vec<Assignment> {
        let files = self.var_files.iter().cloned().map(Assignment::File);
        files.chain(self.given.iter().cloned()).collect()
    }
}
