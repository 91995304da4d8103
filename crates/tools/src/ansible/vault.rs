//! The values that a playbook run takes out of vaults, as our plugin writes them down.

use std::io::{BufRead, BufReader};
use std::process::Command;

use fs_err::File;
use tfleet_base::error::Result;
use tfleet_base::files::Scratch;
use tfleet_base::redactor::Redactor;

pub struct VaultValues {
    file: BufReader<File>,
    /// The plugin may be in the middle of it.
    line: Vec<u8>,
}

/// Tells the plugin where [`FILE`] is.
pub const VARIABLE: &str = "TFLEET_ANSIBLE_SECRETS";
pub const FILE: &str = "secrets";

impl VaultValues {
    pub fn follow(scratch: &Scratch, command: &mut Command) -> Result<Self> {
        let path = scratch.write(FILE, "")?;
        command.env(VARIABLE, &path);
        Ok(Self {
            file: BufReader::new(File::open(path)?),
            line: Vec::new(),
        })
    }

    /// Those that have come since the last call. Ansible can have printed no others.
    pub fn add_to(&mut self, redactor: &Redactor) {
        let mut secrets = Vec::new();
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            secrets.extend(serde_json::from_slice::<Vec<String>>(&self.line).unwrap_or_default());
            self.line.clear();
        }
        if !secrets.is_empty() {
            redactor.learn(secrets);
        }
    }
}
