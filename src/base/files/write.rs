//! Replaces a file in one step.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::base::error::{At, Result, bail};

/// Who may read a file.
#[derive(Clone, Copy, PartialEq)]
pub enum FileMode {
    Private = 0o600,
    Public = 0o666,
    Executable = 0o777,
}

impl FileMode {
    pub fn for_content(holds_secrets: bool) -> Self {
        if holds_secrets { Self::Private } else { Self::Public }
    }
}

/// Replaces a file in one step, and says whether that changed it.
pub fn write(path: &Path, content: &[u8], access: FileMode) -> Result<bool> {
    // A link stays a link, and its target gets the content.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        bail!("{} is not a regular file", path.display(); "name a file to write");
    }
    let kept_mode = old.as_ref().map(|old| old.permissions().mode() & 0o777).filter(|mode| match access {
        FileMode::Private => mode & 0o077 == 0,
        FileMode::Public => true,
        FileMode::Executable => mode & 0o100 != 0,
    });
    let same_size = old.is_some_and(|old| old.len() == content.len() as u64);
    if kept_mode.is_some() && same_size && fs_err::read(path)? == content {
        return Ok(false);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs_err::create_dir_all(folder)?;
    let permissions = Permissions::from_mode(kept_mode.unwrap_or(access as u32));
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder).at(path.display())?;
    file.write_all(content).and_then(|()| file.as_file().sync_all()).at(path.display())?;
    file.persist(path).map_err(|failed| failed.error).at(path.display())?;
    Ok(true)
}

/// An edited text with the line ends that the user's file had.
pub fn with_line_ends_of(old: &str, new: &str) -> String {
    if old.contains("\r\n") { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new.to_owned() }
}
