//! The files that `init` writes into a project. Nothing is written until all of them are worked out.

use std::path::Path;

use tfleet_base::error::{At, Result};
use tfleet_base::files::{NewContent, paths};
use tfleet_base::{bail, files, limits};
use tfleet_config::Project;

/// Adapters are the files of ours that a tool loads. Users commit them, and `init` with the tool's flag refreshes them.
pub fn check_adapters(adapters: &[NewContent], tool: &str) -> Result<String> {
    for NewContent { path, text, .. } in adapters {
        if !std::fs::read_to_string(path).is_ok_and(|found| found == *text) {
            bail!("{} is missing, edited, or from another version of tfleet", path.display(); "run `tfleet init --{tool}`");
        }
    }
    Ok("current".to_owned())
}

pub struct Edits<'a> {
    pub project: &'a Project,
    pending: Vec<NewContent>,
}

impl<'a> Edits<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self {
            project,
            pending: Vec::new(),
        }
    }

    pub fn put(&mut self, content: NewContent) {
        match self.position_of(&content.path) {
            Some(earlier) => self.pending[earlier] = content,
            None => self.pending.push(content),
        }
    }

    /// Changes a file of the user's, which may not exist yet, and keeps its line ends.
    pub fn edit(&mut self, name: impl AsRef<Path>, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
        let path = self.project.path(name);
        let old = match self.position_of(&path) {
            Some(earlier) => self.pending[earlier].text.clone(),
            None => files::read_text_or_empty(&path, limits::CONFIG_BYTES)?,
        };
        let new = change(old.replace("\r\n", "\n")).at(path.display())?;
        self.put(NewContent::public(path, files::with_line_ends_of(&old, &new)));
        Ok(())
    }

    /// Writes a file for the user to start from, unless it exists.
    pub fn create(&mut self, name: impl AsRef<Path>, text: &str) {
        let path = self.project.path(name);
        if !path.exists() {
            self.put(NewContent::public(path, text));
        }
    }

    pub fn into_changes(mut self) -> Vec<NewContent> {
        self.pending.retain(|content| !content.is_in_place());
        self.pending
    }

    fn position_of(&self, path: &Path) -> Option<usize> {
        let is_it =
            |other: &NewContent| other.path.file_name() == path.file_name() && paths::is_same(&other.path, path);
        self.pending.iter().position(is_it)
    }
}
