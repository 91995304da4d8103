//! Edits a `known_hosts` file, and leaves the lines that it does not touch as they are.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::maps::QuickMap;
use tfleet_base::{files, limits};

/// Starts a comment that says which machine the keys under a name are from.
const MACHINE_NOTE: &str = "# machine ";

/// The fingerprints of a machine, by the name that its keys are recorded under.
pub type Machines = QuickMap<String, Vec<String>>;

/// The address in a name of the form `[address]:port`.
pub fn address_with_port(name: &str) -> Option<&str> {
    Some(name.strip_prefix('[')?.rsplit_once("]:")?.0)
}

/// The lines of a `known_hosts` file. A line that is removed leaves `None`.
pub struct KeysFile {
    /// As ssh reads it.
    original: String,
    mode: FileMode,
    lines: Vec<Option<String>>,
    by_name: HashMap<String, Vec<usize>>,
}

impl KeysFile {
    /// A public one is the user's, and may have been saved in any way.
    pub fn read(path: &Path, mode: FileMode) -> Result<Self> {
        let bytes = if path.exists() {
            files::read(path, limits::DOCUMENT_BYTES)?
        } else {
            Vec::new()
        };
        // ssh passes over a line that it cannot read, and so must we.
        let original = String::from_utf8_lossy(&bytes).into_owned();
        let mut keys = Self {
            original: original.clone(),
            mode,
            lines: Vec::new(),
            by_name: HashMap::new(),
        };
        let text = match mode {
            FileMode::Private => original.into(),
            _ => files::decode(&bytes).at(path.display())?,
        };
        for line in text.lines() {
            keys.push(line.to_owned());
        }
        Ok(keys)
    }

    fn push(&mut self, line: String) {
        for name in line.split([' ', '\t']).next().unwrap_or_default().split(',') {
            self.by_name.entry(name.to_owned()).or_default().push(self.lines.len());
        }
        self.lines.push(Some(line));
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The names of the form `[address]:port`, by the address.
    pub fn names_with_ports(&self) -> HashMap<String, Vec<String>> {
        let mut names: HashMap<String, Vec<String>> = HashMap::new();
        for name in self.by_name.keys() {
            if let Some(address) = address_with_port(name) {
                names.entry(address.to_owned()).or_default().push(name.clone());
            }
        }
        names
    }

    pub fn add(&mut self, name: &str, keys: Vec<String>) {
        for key in keys {
            self.push(format!("{name} {key}"));
        }
    }

    pub fn lines_of(&self, name: &str) -> impl Iterator<Item = &String> {
        self.by_name
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(|&index| self.lines[index].as_ref())
    }

    pub fn add_lines_of_new_names(&mut self, lines: &[String]) {
        let is_new = |line: &&String| self.lines_of(first_name(line)).next().is_none();
        for line in Vec::from_iter(lines.iter().filter(is_new)) {
            self.push(line.clone());
        }
    }

    pub fn remove_lines(&mut self, lines: &[String]) {
        for line in lines {
            for &index in self.by_name.get(first_name(line)).into_iter().flatten() {
                self.lines[index].take_if(|own| own == line);
            }
        }
    }

    /// Removes a name's lines, and returns their keys.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        let mut keys = Vec::new();
        for index in self.by_name.remove(name).unwrap_or_default() {
            if let Some(line) = self.lines[index].take()
                && let Some((_, key)) = line.split_once([' ', '\t'])
            {
                keys.push(key.to_owned());
            }
        }
        keys
    }

    pub fn machines(&self) -> Machines {
        let notes = self
            .lines
            .iter()
            .flatten()
            .filter_map(|line| line.strip_prefix(MACHINE_NOTE));
        let words = notes.map(|note| note.split_whitespace().map(str::to_owned));
        words
            .filter_map(|mut words| Some((words.next()?, words.collect())))
            .collect()
    }

    pub fn set_machines(&mut self, machines: &Machines) {
        for line in &mut self.lines {
            line.take_if(|line| line.starts_with(MACHINE_NOTE));
        }
        for (name, machine) in machines {
            self.lines
                .push(Some(format!("{MACHINE_NOTE}{name} {}", machine.join(" "))));
        }
    }

    pub fn has_changed(&self) -> bool {
        let now: HashSet<&str> = self.lines.iter().flatten().map(String::as_str).collect();
        now != self.original.lines().collect()
    }

    /// A running ssh may be appending, so the file is left alone unless it must change.
    pub fn save(&self, path: &Path) -> Result<()> {
        if self.has_changed() {
            let content: String = self.lines.iter().flatten().flat_map(|line| [line, "\n"]).collect();
            files::write(path, content.as_bytes(), self.mode)?;
        }
        Ok(())
    }
}

fn first_name(line: &str) -> &str {
    line.split([' ', '\t', ',']).next().unwrap_or_default()
}
