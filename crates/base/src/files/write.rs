//! Replaces a file in one step.

use std::io;
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;

use crate::bail;
use crate::error::{At, Result};

/// Who may read a file.
#[derive(Clone, Copy, PartialEq)]
pub enum FileMode {
    Private = 0o600,
    /// Its owner and its group.
    Group = 0o660,
    Public = 0o666,
    Executable = 0o777,
}

impl FileMode {
    /// Whether a file may keep the permissions that it has.
    fn allows(self, permissions: u32) -> bool {
        match self {
            Self::Private => permissions & 0o077 == 0,
            Self::Group => permissions & 0o007 == 0,
            Self::Public => true,
            Self::Executable => permissions & 0o100 != 0,
        }
    }
}

/// What a file is to hold.
pub struct NewContent {
    pub path: PathBuf,
    pub text: String,
    pub mode: FileMode,
}

impl NewContent {
    pub fn public(path: PathBuf, text: impl Into<String>) -> Self {
        Self {
            path,
            text: text.into(),
            mode: FileMode::Public,
        }
    }

    pub fn is_in_place(&self) -> bool {
        let has_mode = |metadata: std::fs::Metadata| self.mode.allows(metadata.permissions().mode());
        self.path.metadata().is_ok_and(has_mode)
            && std::fs::read(&self.path).is_ok_and(|old| old == self.text.as_bytes())
    }

    pub fn write(&self) -> Result<bool> {
        write(&self.path, self.text.as_bytes(), self.mode)
    }
}

/// Replaces a file in one step, and says whether that changed it.
pub fn write(path: &Path, content: &[u8], mode: FileMode) -> Result<bool> {
    // A link stays a link, and its target gets the content.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut permissions = mode as u32;
    if let Ok(old) = path.metadata() {
        if !old.is_file() {
            bail!("{} is not a regular file", path.display(); "name a file to write");
        }
        let old_permissions = old.permissions().mode() & 0o777;
        if mode.allows(old_permissions) {
            if old.len() == content.len() as u64 && fs_err::read(&path)? == content {
                return Ok(false);
            }
            permissions = old_permissions;
        }
    }
    let folder = match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    fs_err::create_dir_all(folder)?;
    replace(&path, content, permissions).at(path.display())?;
    Ok(true)
}

/// On Linux the new file has no name until it is whole, so a kill leaves no secrets behind.
fn replace(path: &Path, content: &[u8], permissions: u32) -> io::Result<()> {
    let mut file = AtomicWriteFile::options()
        .preserve_mode(false)
        .preserve_owner(false)
        .mode(permissions)
        .open(path)?;
    file.write_all(content)?;
    file.commit()
}

/// An edited text with the line ends that the user's file had.
pub fn with_line_ends_of(old: &str, new: &str) -> String {
    if old.contains("\r\n") {
        new.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        new.to_owned()
    }
}
