//! A program that the user must have installed.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::Result;

use super::{Job, find_program};

const VERSION_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Dependency<'a> {
    pub program: &'a str,
    pub version_flag: &'a str,
    /// What to do if it is missing or broken.
    pub fix: &'a str,
}

impl Dependency<'_> {
    pub fn find(&self) -> Result<PathBuf> {
        find_program(self.program).map_err(|error| error.hint(self.fix))
    }

    /// The first line that it prints of its version.
    pub fn version(&self) -> Result<String> {
        let mut command = Command::new(self.program);
        command.arg(self.version_flag);
        let finished = Job::new(command)
            .timeout(VERSION_TIMEOUT)
            .run()
            .map_err(|error| error.hint(self.fix))?;
        if !finished.success() {
            bail!("`{}` failed with {}", self.program, finished.failure_reason(); "{}", self.fix);
        }
        // ssh prints its version on stderr.
        let printed = String::from_utf8_lossy(&finished.stdout) + finished.stderr.as_str();
        Ok(printed.lines().next().unwrap_or_default().to_owned())
    }
}
