//! A file while it is written, beside the one that it will replace.
//!
//! Its writer holds a lock on it, so one that a killed process has left can be told and removed. It may hold secrets.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tempfile::NamedTempFile;

use super::paths;
use crate::parallel::lock;

const PREFIX: &str = ".tfleet-draft-";

pub fn new_draft(folder: &Path, permissions: u32) -> io::Result<NamedTempFile> {
    remove_abandoned_drafts(folder);
    let draft = tempfile::Builder::new()
        .prefix(PREFIX)
        .permissions(Permissions::from_mode(permissions))
        .tempfile_in(folder)?;
    // Where the file system has no locks, nobody takes the draft for abandoned either.
    let _ = draft.as_file().lock();
    Ok(draft)
}

/// It looks through a folder once in a run, which may write or clear thousands of files there.
pub fn remove_abandoned_drafts(folder: &Path) {
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if lock(&SWEPT).insert(folder.to_owned()) {
        sweep(folder);
    }
}

/// What cannot be removed is no reason to stop.
fn sweep(folder: &Path) {
    for name in paths::names_in(folder).iter().filter(|name| name.starts_with(PREFIX)) {
        let path = folder.join(name);
        // An empty one may be so new that it has no lock yet.
        let has_content = path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        if has_content && File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
            let _ = std::fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::files::{FileMode, write};

    #[test]
    fn a_write_removes_the_drafts_of_killed_writers_and_no_others() {
        let dir = tempfile::tempdir().unwrap();
        let abandoned = dir.path().join(format!("{PREFIX}killed"));
        for file in [&abandoned, &dir.path().join(".tmpOfAnother")] {
            std::fs::write(file, "secret").unwrap();
        }
        write(&dir.path().join("file"), b"new", FileMode::Private).unwrap();
        assert!(!abandoned.exists());

        let mut in_use = new_draft(dir.path(), 0o600).unwrap();
        in_use.write_all(b"half").unwrap();
        sweep(dir.path());
        assert!(in_use.path().exists() && dir.path().join(".tmpOfAnother").exists());
    }
}
