//! The local backend: `terraform.tfstate`, and `terraform.tfstate.d/WORKSPACE/terraform.tfstate`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use backon::{BlockingRetryable, ConstantBuilder};
use tfleet_base::error::Result;
use tfleet_base::{files, limits};
use tfleet_config::DEFAULT_WORKSPACE;

use super::BackendSettings;
use crate::client::{Unsupported, with_default};

const STATE_FILE: &str = "terraform.tfstate";
const WAIT_FOR_WRITER: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(50))
    .with_max_times(40);

pub struct Local {
    default_file: PathBuf,
    workspace_dir: PathBuf,
}

impl Local {
    pub fn open(settings: &BackendSettings) -> Result<Self, Unsupported> {
        settings.refuse_other_settings(&["path", "workspace_dir"])?;
        settings.refuse_expressions()?;
        Ok(Self {
            default_file: path_setting(settings, "path", STATE_FILE),
            workspace_dir: path_setting(settings, "workspace_dir", "terraform.tfstate.d"),
        })
    }

    pub fn file(&self, workspace: &str) -> PathBuf {
        match workspace {
            DEFAULT_WORKSPACE => self.default_file.clone(),
            _ => self.workspace_dir.join(workspace).join(STATE_FILE),
        }
    }

    /// What a workspace's documents go beside. A folder among the workspaces would be one itself.
    pub fn top_path(&self, workspace: &str) -> &Path {
        if workspace == DEFAULT_WORKSPACE {
            &self.default_file
        } else {
            &self.workspace_dir
        }
    }

    pub fn workspaces(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        if self.workspace_dir.is_dir() {
            for entry in fs_err::read_dir(&self.workspace_dir)? {
                let entry = entry?;
                if let Ok(name) = entry.file_name().into_string()
                    && entry.path().is_dir()
                {
                    names.push(name);
                }
            }
        }
        Ok(with_default(names))
    }
}

/// Reads a file that Terraform may be rewriting. It truncates the state and writes it in place, under its lock.
pub fn read(file: &Path) -> Result<Vec<u8>> {
    let lock = file.with_file_name(format!(".{}.lock.info", file.file_name().unwrap_or_default().display()));
    // The error holds what was read, which has to do if the writer never ends.
    let read_unless_written = || {
        let before = Stamp::of(file);
        let bytes = files::read(file, limits::STATE_BYTES);
        let is_cut_off = bytes
            .as_ref()
            .is_ok_and(|bytes| !bytes.trim_ascii_end().ends_with(b"}"));
        let is_being_written = (is_cut_off && lock.exists()) || before != Stamp::of(file);
        if is_being_written { Err(bytes) } else { Ok(bytes) }
    };
    let (Ok(bytes) | Err(bytes)) = read_unless_written.retry(WAIT_FOR_WRITER).call();
    bytes
}

/// Without a leading `./` or a way down and up again, since messages show it.
fn path_setting(settings: &BackendSettings, key: &str, default: &str) -> PathBuf {
    let path = settings.path(settings.text(key).as_deref().unwrap_or(default));
    if path.is_relative() && !path.starts_with("..") && path.iter().any(|step| step == "..") {
        return files::paths::way(Path::new("."), &path);
    }
    path.strip_prefix(".").unwrap_or(&path).to_owned()
}

/// What changes when a file is written.
#[derive(PartialEq)]
pub(super) struct Stamp {
    pub size: usize,
    modified: Option<SystemTime>,
}

impl Stamp {
    /// A pipe has none.
    pub fn of(file: &Path) -> Option<Self> {
        let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some(Self {
            size: metadata.len() as usize,
            modified: metadata.modified().ok(),
        })
    }
}
