//! The file system as it would be with some changes written, so that a tool can be asked before they are.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tfleet_base::error::Result;
use tfleet_base::files::{self, NewContent, paths};

/// Each folder on the way to a change is a real one, and all else in it is a link to the original.
pub struct Preview(TempDir);

impl Preview {
    pub fn of(changes: &[NewContent]) -> Result<Self> {
        let preview = Self(files::private_temp_dir(&std::env::temp_dir(), "tfleet-preview")?);
        for change in changes {
            let file = paths::resolved(&change.path);
            for folder in Vec::from_iter(file.ancestors().skip(1)).into_iter().rev() {
                preview.open(folder)?;
            }
            remove_link(&preview.path(&file))?;
            files::write(&preview.path(&file), change.text.as_bytes(), change.mode)?;
        }
        Ok(preview)
    }

    pub fn path(&self, original: &Path) -> PathBuf {
        let steps = paths::resolved(original);
        self.0
            .path()
            .join("root")
            .join(PathBuf::from_iter(steps.iter().skip(1)))
    }

    fn open(&self, folder: &Path) -> Result<()> {
        let own = self.path(folder).components().as_path().to_owned();
        remove_link(&own)?;
        if own.exists() {
            return Ok(());
        }
        fs_err::create_dir(&own)?;
        for name in paths::names_in(folder) {
            fs_err::os::unix::fs::symlink(folder.join(&name), own.join(&name))?;
        }
        Ok(())
    }
}

fn remove_link(path: &Path) -> Result<()> {
    if path.is_symlink() {
        fs_err::remove_file(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::code::testing::project;

    #[test]
    fn it_shows_the_changes_among_the_rest_and_leaves_the_originals_alone() {
        let (_dir, project) = project(&[("a/changed", "old"), ("b/kept", "kept")]);
        let changes = ["a/changed", "a/new/file"].map(|name| NewContent::public(project.absolute(name), "new"));
        let preview = Preview::of(&changes).unwrap();
        let read = |name| std::fs::read_to_string(preview.path(&project.absolute("a")).join(name)).unwrap();
        assert_eq!(["changed", "new/file", "../b/kept"].map(read), ["new", "new", "kept"]);
        drop(preview);
        let read = |name| std::fs::read_to_string(project.absolute(name)).unwrap_or_default();
        assert_eq!(["a/changed", "a/new/file", "b/kept"].map(read), ["old", "", "kept"]);
    }
}
