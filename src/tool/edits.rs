//! The files that `init` writes into a project.

use std::path::{Path, PathBuf};

use crate::base::error::{At, Result, bail};
use crate::base::files::FileMode;
use crate::base::{files, limits};
use crate::config::Project;

/// A file of ours that a tool loads. Users commit it, and `init` refreshes it.
pub struct Adapter {
    /// From the project folder.
    pub path: &'static str,
    pub content: &'static str,
    pub mode: FileMode,
}

impl Adapter {
    pub fn exists(&self, project: &Project) -> bool {
        project.dir().join(self.path).exists()
    }

    /// `tool` is the one whose flag of `init` writes these files.
    pub fn check_all(adapters: &[Self], project: &Project, tool: &str) -> Result<String> {
        for Self { path, content, .. } in adapters {
            if !std::fs::read_to_string(project.path(path)).is_ok_and(|found| found == *content) {
                bail!("{path} is missing, edited, or from another version of tfleet"; "run `tfleet init --{tool}`");
            }
        }
        Ok("current".to_owned())
    }
}

/// The files of one project, with a note of those that changed.
pub struct Edits<'a> {
    pub project: &'a Project,
    pub changed: Vec<PathBuf>,
}

impl<'a> Edits<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self {
            project,
            changed: Vec::new(),
        }
    }

    pub fn install(&mut self, adapter: &Adapter) -> Result<()> {
        self.write(self.project.path(adapter.path), adapter.content, adapter.mode)
    }

    /// Changes a file of the user's, which may not exist yet, and keeps its line ends.
    pub fn edit(&mut self, name: impl AsRef<Path>, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
        let path = self.project.path(name);
        let old = files::read_text_or_empty(&path, limits::CONFIG_BYTES)?;
        let new = change(old.replace("\r\n", "\n")).at(path.display())?;
        self.write(path, &files::with_line_ends_of(&old, &new), FileMode::Public)
    }

    /// Writes a file for the user to start from, unless it exists.
    pub fn create(&mut self, name: impl AsRef<Path>, content: &str) -> Result<()> {
        let path = self.project.path(name);
        if path.exists() {
            Ok(())
        } else {
            self.write(path, content, FileMode::Public)
        }
    }

    fn write(&mut self, path: PathBuf, content: &str, mode: FileMode) -> Result<()> {
        if files::write(&path, content.as_bytes(), mode)? {
            self.changed.push(path);
        }
        Ok(())
    }
}
