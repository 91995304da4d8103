//! A private folder that lasts as long as one piece of work.

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::FileMode;
use crate::error::{At, Result};

/// A new folder in `parent` that only its owner can enter. tempfile's own is open to all.
pub fn private_temp_dir(parent: &Path, prefix: &str) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).permissions(PermissionsExt::from_mode(0o700));
    Ok(builder.tempdir_in(parent)?)
}

/// A folder that is empty when it is made, and goes with the value. The caller holds the lock that guards its name.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn create(path: PathBuf) -> Result<Self> {
        let path = std::path::absolute(path)?;
        Self::remove(&path)?;
        std::fs::DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .at(path.display())?;
        Ok(Self(path))
    }

    /// One of several in a folder, for pieces of work that run side by side.
    pub fn create_in(parent: &Path) -> Result<Self> {
        let parent = std::path::absolute(parent)?;
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&parent)
            .at(parent.display())?;
        Ok(Self(private_temp_dir(&parent, "")?.keep()))
    }

    /// Removes what a killed run left.
    pub fn remove(path: &Path) -> Result<()> {
        match fs_err::remove_dir_all(path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// An absolute path.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        super::write(&path, content.as_ref(), FileMode::Private)?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = Self::remove(&self.0) {
            log::warn!("{error}");
        }
    }
}
