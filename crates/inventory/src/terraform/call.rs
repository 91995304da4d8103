//! Runs one of Terraform's commands, and words its failure.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tfleet_base::error;
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::parallel::lock;
use tfleet_config::tfcode::Assignment;
use tfleet_process as process;
use tfleet_process::supervisor::{Stop, Supervision};
use tfleet_process::{Finished, Job, Stream};

use super::driver::{Driver, Listener, Shown};
use super::output::{
    Mask, {self},
};
use super::terragrunt;

pub(super) struct Call<'a> {
    subcommand: &'a [&'a str],
    arguments: Vec<OsString>,
    plan_file: Option<&'a Path>,
    secret_arguments: Vec<String>,
    environment: Vec<(&'static str, OsString)>,
    /// `None` leaves it to what the program's version takes.
    gets_variables: Option<bool>,
    /// The command line's own are among the arguments already.
    has_given_variables: bool,
    shown: Shown,
}

impl<'a> Call<'a> {
    pub fn new(subcommand: &'a [&'a str]) -> Self {
        Self {
            subcommand,
            arguments: Vec::new(),
            plan_file: None,
            secret_arguments: Vec::new(),
            environment: Vec::new(),
            gets_variables: None,
            has_given_variables: false,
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
    pub fn secret_arg(mut self, argument: String) -> Self {
        self.secret_arguments.push(argument.clone());
        self.args([argument])
    }

    /// Adds what stood after `--`.
    pub fn passing_on(mut self, arguments: &[String]) -> Self {
        self.has_given_variables = true;
        self.args(arguments)
    }

    pub fn with_environment(self, environment: Vec<(&'static str, OsString)>) -> Self {
        Self { environment, ..self }
    }

    pub fn with_variables(mut self, gets_variables: bool) -> Self {
        self.gets_variables = Some(gets_variables);
        self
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
    fn job(&self, call: &Call, has_colours: bool) -> Result<Job> {
        let mut command = self.command()?;
        command.args(call.subcommand).envs(call.environment.clone());
        if !has_colours {
            command.arg("-no-color");
        }
        command.args(self.variable_arguments(call)).args(&call.arguments);
        Ok(Job::new(command).hiding_arguments(|argument| call.secret_arguments.iter().any(|it| it == argument)))
    }

    fn command(&self) -> Result<Command> {
        let mut command = self.program.command()?;
        command
            .current_dir(&self.folder.dir)
            .env("TF_IN_AUTOMATION", "1")
            .env("TF_INPUT", "0");
        // The provider's launcher finds us through this.
        command.env("TFLEET_BIN", std::env::current_exe()?);
        // Unlike `workspace select`, the variable leaves the user's selection as it is.
        if let Some(workspace) = &self.workspace {
            command.env("TF_WORKSPACE", workspace);
        }
        if self.folder.has_own_data_dir {
            command.env("TF_DATA_DIR", &self.folder.data_dir);
        }
        Ok(command)
    }

    fn variable_arguments(&self, call: &Call) -> Vec<String> {
        let mut assignments = self.folder.assignments();
        if !call
            .gets_variables
            .unwrap_or(self.program.takes_variables(call.subcommand[0]))
        {
            assignments.clear();
        } else if call.has_given_variables {
            assignments.truncate(self.folder.var_files.len());
        }
        let words = |assignment| match assignment {
            Assignment::File(file) => vec![format!("-var-file={}", file.display())],
            Assignment::Value { name, text } => vec!["-var".to_owned(), format!("{name}={text}")],
        };
        assignments.into_iter().flat_map(words).collect()
    }

    pub(super) fn succeeds(&self, call: Call) -> Result<bool> {
        Ok(self.job(&call, true)?.run()?.success())
    }

    /// Runs a command that changes no state, and returns what it printed.
    pub(super) fn ask(&self, call: Call, timeout: Option<Duration>) -> Result<Vec<u8>> {
        let _turn = self.program.is_terragrunt().then(terragrunt::Permit::wait);
        let finished = self.job(&call, true)?.timeout(timeout).run()?;
        process::stop_if_interrupted()?;
        if finished.success() {
            return Ok(finished.stdout);
        }
        if finished.timed_out() {
            let error = error!("`{} {}` gave no answer in time", self.program.name, call.subcommand.join(" ");
                "raise `timeout` under [backend] if it is only slow");
            return Err(error.kind(ErrorKind::Unreachable));
        }
        let mut error = self.failure(call.subcommand, &finished);
        let said = Mask::default().piece(&self.redactor, &console::strip_ansi_codes(&finished.stderr));
        error.message += &format!(":\n{}", said.trim_end());
        Err(error)
    }

    /// Runs a command under a supervisor.
    pub(super) fn act(&self, call: Call, listener: Listener) -> Result<()> {
        // `state rm` has no colours, and no flag against them before 0.15.
        let job = self.job(&call, console::colors_enabled_stderr() || call.subcommand[0] == "state")?;
        let supervision = Supervision {
            stop: if self.program.is_terragrunt() {
                Stop::InterruptChildrenAndWait
            } else {
                Stop::InterruptAndWait
            },
            lock: self.programs_lock.clone(),
            scratch: call.plan_file.and_then(Path::parent).map(Path::to_owned),
        };
        let (mut stdout, mut stderr) = (Mask::default(), Mask::default());
        let finished = job
            .supervised(supervision, None)
            .watch(|stream, text| match (call.shown, stream) {
                (Shown::OnlyProgress, _) => self.show_progress(text, listener),
                (_, Stream::Err) => listener(stream, &stderr.piece(&self.redactor, text)),
                (Shown::All, Stream::Out) => listener(stream, &stdout.piece(&self.redactor, text)),
                (Shown::OnlyErrors, Stream::Out) => {}
            })?;
        process::stop_if_interrupted()?;
        if finished.success() {
            Ok(())
        } else {
            Err(self.failure(call.subcommand, &finished))
        }
    }

    fn show_progress(&self, text: &str, listener: Listener) {
        for line in text.split_inclusive('\n') {
            match output::progress(&console::strip_ansi_codes(line)) {
                Some(progress) => listener(Stream::Out, &self.redactor.text(&format!("{progress}\n"))),
                None => *lock(&self.held) += line,
            }
        }
    }

    pub fn take_held(&self) -> String {
        let text = std::mem::take(&mut *lock(&self.held));
        Mask::default().piece(&self.redactor, &text)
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
