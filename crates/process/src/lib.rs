//! Child processes with deadlines and interruption.

mod dependency;
mod interrupt;
mod job;
pub mod lease;
mod lines;
mod lock;
mod logging;
mod pipes;
pub mod supervisor;
mod terminal;

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

use tfleet_base::error;
use tfleet_base::error::{Error, Result};

pub use self::dependency::Dependency;
pub use self::interrupt::{DeferInterrupts, despite_interrupt, interrupt, interrupted, stop_if_interrupted};
pub use self::job::Job;
pub use self::lock::Lock;
pub use self::logging::log_start;
pub use self::pipes::TICK;
pub use self::terminal::{Prompt, Terminal, without_echo};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stream {
    Out,
    Err,
}

pub struct Finished {
    /// `None` if the child ran out of time.
    pub status: Option<ExitStatus>,
    /// Empty if it was handed on instead.
    pub stdout: Vec<u8>,
    /// The last lines.
    pub stderr: String,
}

impl Finished {
    pub fn success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    pub fn timed_out(&self) -> bool {
        self.status.is_none()
    }

    pub fn code(&self) -> Option<i32> {
        self.status.and_then(|status| status.code())
    }

    /// How the child ended, in words.
    pub fn ending(&self) -> String {
        match (self.status, self.code()) {
            (None, _) => "timed out".to_owned(),
            (_, Some(code)) => format!("exit {code}"),
            (Some(status), None) => status.to_string(),
        }
    }

    /// How the child ended, with the last line of its stderr.
    pub fn failure_reason(&self) -> String {
        self.ending_with_last_line(&self.stderr)
    }

    pub fn ending_with_last_line(&self, text: &str) -> String {
        match text.lines().map(str::trim).rfind(|line| !line.is_empty()) {
            Some(line) => format!("{}: {line}", self.ending()),
            None => self.ending(),
        }
    }
}

/// Ends early on an interrupt.
pub fn sleep_until(due: Instant) {
    while Instant::now() < due && !interrupted() {
        std::thread::sleep(TICK);
    }
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    command
        .spawn()
        .map_err(|error| cannot_run(command.get_program(), &error).caused_by(error))
}

/// Where a program is, given its path or its name on `PATH`.
pub fn find_program(program: impl AsRef<OsStr>) -> Result<PathBuf> {
    let program = program.as_ref();
    which::which(program).map_err(|error| cannot_run(program, "it is missing, or not executable").caused_by(error))
}

pub fn cannot_run(program: &OsStr, reason: impl Display) -> Error {
    error!("cannot run `{}`: {reason}", program.display(); "install it, or put it on PATH")
}
