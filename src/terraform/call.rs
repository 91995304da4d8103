//! Runs one of Terraform's commands, and words its failure.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::{Driver, Shown};
use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::process;
use crate::base::process::supervisor::{Stop, Supervision};
use crate::base::process::{Finished, Job, Stream};

/// A command that may take the state's lock.
pub(super) struct Call<'a> {
    subcommand: &'a [&'a str],
    arguments: Vec<OsString>,
    plan_file: Option<&'a Path>,
    secret_argument: Option<&'a str>,
    shown: Shown,
}

impl<'a> Call<'a> {
    pub fn new(subcommand: &'a [&'a str]) -> Self {
        Self {
            subcommand,
            arguments: Vec::new(),
            plan_file: None,
            secret_argument: None,
            shown: Shown::All,
        }
    }

    pub fn showing(self, shown: Shown) -> Self {
        Self { shown, ..self }
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments
            .extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    /// An argument that stays out of the log.
    pub fn secret_arg(self, argument: &'a str) -> Self {
        Self {
            secret_argument: Some(argument),
            ..self.args([argument])
        }
    }

    /// A plan holds secrets, so its folder goes if tfleet is killed meanwhile.
    pub fn with_plan(self, file: &'a Path) -> Self {
        Self {
            plan_file: Some(file),
            ..self
        }
    }
}

impl Driver {
    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.program.command();
        command
            .args(arguments)
            .current_dir(&self.dir)
            .env("TF_IN_AUTOMATION", "1")
            .env("TF_INPUT", "0");
        // The provider's launcher finds us through this.
        command.env("TFLEET_BIN", std::env::current_exe()?);
        // Unlike `workspace select`, the variable leaves the user's selection as it is.
        if let Some(workspace) = &self.workspace {
            command.env("TF_WORKSPACE", workspace);
        }
        Ok(command)
    }

    pub(super) fn succeeds(&self, arguments: &[&str]) -> Result<bool> {
        Ok(Job::new(self.command(arguments)?).run()?.success())
    }

    /// Runs a command that changes nothing, and returns what it printed.
    pub(super) fn ask(&self, arguments: &[&str], timeout: Option<Duration>) -> Result<Vec<u8>> {
        let finished = Job::new(self.command(arguments)?).timeout(timeout).run()?;
        process::stop_if_interrupted()?;
        if finished.success() {
            return Ok(finished.stdout);
        }
        if finished.timed_out() {
            let error = error!("`{} {}` gave no answer in time", self.program.name, arguments.join(" ");
                "raise `timeout` under [backend] if it is only slow");
            return Err(error.kind(ErrorKind::Unreachable));
        }
        let mut error = self.failure(arguments, &finished);
        error.message += &format!(":\n{}", console::strip_ansi_codes(finished.stderr.trim_end()));
        Err(error)
    }

    /// Runs a command under a supervisor. Its output goes to our stderr.
    pub(super) fn act(&self, call: Call) -> Result<()> {
        let mut command = self.command(call.subcommand)?;
        // `state rm` has no colours, and no such flag before 0.15.
        if !console::colors_enabled_stderr() && call.subcommand[0] != "state" {
            command.arg("-no-color");
        }
        command.args(&call.arguments);
        let supervision = Supervision {
            stop: Stop::InterruptAndWait,
            lock: self.programs_lock.clone(),
            scratch: call.plan_file.and_then(Path::parent).map(Path::to_owned),
        };
        let job = Job::new(command).hiding_arguments(|argument| Some(argument) == call.secret_argument);
        let finished = job.supervised(supervision, None).watch(|stream, text| {
            if call.shown == Shown::All || stream == Stream::Err {
                // A closed stderr must not stop an apply.
                let _ = std::io::stderr().write_all(text.as_bytes());
            }
        })?;
        process::stop_if_interrupted()?;
        if finished.success() {
            Ok(())
        } else {
            Err(self.failure(call.subcommand, &finished))
        }
    }

    fn failure(&self, arguments: &[&str], finished: &Finished) -> Error {
        let name = &self.program.name;
        match HeldLock::find(&console::strip_ansi_codes(&finished.stderr)) {
            Some(HeldLock { who, since, id }) => error!("the state is locked by {who}, since {since}";
                "wait for that run; if it is dead, run `{name} force-unlock {id}`"),
            None => error!("`{name} {}` failed with {}", arguments.join(" "), finished.ending()),
        }
    }
}

/// What Terraform prints of a lock that it could not take.
struct HeldLock<'a> {
    who: &'a str,
    since: &'a str,
    id: &'a str,
}

impl<'a> HeldLock<'a> {
    fn find(stderr: &'a str) -> Option<Self> {
        let (_, info) = stderr.split_once("Lock Info:")?;
        let field = |label: &str| {
            let value = info
                .lines()
                .find_map(|line| line.trim_start_matches(['│', ' ']).strip_prefix(label))?;
            Some(value.trim())
        };
        Some(Self {
            who: field("Who:")?,
            since: field("Created:")?,
            id: field("ID:")?,
        })
    }
}
