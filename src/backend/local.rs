//! The local backend: `terraform.tfstate`, and `terraform.tfstate.d/WORKSPACE/terraform.tfstate`.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fs_err::os::unix::fs::FileExt;

use super::definition::Definition;
use super::{DEFAULT_WORKSPACE, Unsupported, with_default};
use crate::base::error::Result;
use crate::base::parallel::{cores, in_parallel};
use crate::base::{files, limits};

const STATE_FILE: &str = "terraform.tfstate";
/// One huge page.
const PART: usize = 2 << 20;
const WRITER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Local {
    default_file: PathBuf,
    workspace_dir: PathBuf,
}

impl Local {
    pub fn open(definition: &Definition) -> Result<Self, Unsupported> {
        definition.honour_only("path workspace_dir", &[])?;
        if !definition.is_literal() {
            return Err(Unsupported("its settings use variables".to_owned()));
        }
        let path = |key, default: &str| {
            let path = definition.path(definition.text(key, &[]).as_deref().unwrap_or(default));
            path.strip_prefix(".").map(Path::to_owned).unwrap_or(path)
        };
        Ok(Self { default_file: path("path", STATE_FILE), workspace_dir: path("workspace_dir", "terraform.tfstate.d") })
    }

    pub fn file(&self, workspace: &str) -> PathBuf {
        match workspace {
            DEFAULT_WORKSPACE => self.default_file.clone(),
            _ => self.workspace_dir.join(workspace).join(STATE_FILE),
        }
    }

    pub fn workspaces(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        if self.workspace_dir.is_dir() {
            for entry in fs_err::read_dir(&self.workspace_dir)? {
                let entry = entry?;
                names.extend(entry.file_name().into_string().ok().filter(|_| entry.path().is_dir()));
            }
        }
        Ok(with_default(names))
    }
}

/// Reads a file that Terraform may be rewriting. It truncates the state and writes it in place, under its lock.
pub fn read(file: &Path) -> Result<Vec<u8>> {
    let lock = file.with_file_name(format!(".{}.lock.info", file.file_name().unwrap_or_default().display()));
    let stamp =
        || file.metadata().ok().filter(std::fs::Metadata::is_file).map(|m| (m.len() as usize, m.modified().ok()));
    let started = Instant::now();
    loop {
        let before = stamp();
        let bytes = match before {
            Some((size, _)) if (2 * PART..=limits::STATE_BYTES).contains(&size) => read_in_parts(file, size),
            _ => files::read(file, limits::STATE_BYTES),
        };
        let is_cut_off = bytes.as_ref().is_ok_and(|bytes| !bytes.trim_ascii_end().ends_with(b"}"));
        let is_being_written = is_cut_off && lock.exists() || before != stamp();
        if !is_being_written || started.elapsed() > WRITER_PATIENCE {
            return bytes;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Up to half of a large read is the kernel clearing fresh memory, which each core can have done for its own parts.
fn read_in_parts(path: &Path, size: usize) -> Result<Vec<u8>> {
    let (file, mut bytes) = (fs_err::File::open(path)?, vec![0; size]);
    let parts = bytes.chunks_mut(PART).zip((0..).step_by(PART));
    in_parallel(parts, cores(), |(part, offset)| file.read_exact_at(part, offset))
        .into_iter()
        .collect::<io::Result<()>>()?;
    Ok(bytes)
}
