//! Edits a `known_hosts` file, and leaves the lines that it does not touch as they are.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use crate::base::error::Result;
use crate::base::files::FileMode;
use crate::base::{files, limits};

/// The lines of a `known_hosts` file. A line that is removed leaves `None`.
pub struct KeysFile {
    original: String,
    lines: Vec<Option<String>>,
    by_name: HashMap<String, Vec<usize>>,
}

impl KeysFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = if path.exists() {
            files::read(path, limits::DOCUMENT_BYTES)?
        } else {
            Vec::new()
        };
        // ssh passes over a line that it cannot read, and so must we.
        let original = String::from_utf8_lossy(&bytes).into_owned();
        let mut keys = Self {
            original: original.clone(),
            lines: Vec::new(),
            by_name: HashMap::new(),
        };
        for line in original.lines() {
            keys.push(line.to_owned());
        }
        Ok(keys)
    }

    fn push(&mut self, line: String) {
        for name in line.split(' ').next().unwrap_or_default().split(',') {
            self.by_name.entry(name.to_owned()).or_default().push(self.lines.len());
        }
        self.lines.push(Some(line));
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn add(&mut self, name: &str, keys: Vec<String>) {
        for key in keys {
            self.push(format!("{name} {key}"));
        }
    }

    /// Removes a name's lines, and returns their keys.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        let mut keys = Vec::new();
        for index in self.by_name.remove(name).unwrap_or_default() {
            if let Some(line) = self.lines[index].take()
                && let Some((_, key)) = line.split_once(' ')
            {
                keys.push(key.to_owned());
            }
        }
        keys
    }

    pub fn has_changed(&self) -> bool {
        let now: HashSet<&str> = self.lines.iter().flatten().map(String::as_str).collect();
        now != self.original.lines().collect()
    }

    /// A running ssh may be appending, so the file is left alone unless it must change.
    pub fn save(&self, path: &Path) -> Result<()> {
        if self.has_changed() {
            let content: String = self.lines.iter().flatten().flat_map(|line| [line, "\n"]).collect();
            files::write(path, content.as_bytes(), FileMode::Private)?;
        }
        Ok(())
    }
}
