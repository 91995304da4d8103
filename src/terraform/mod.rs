//! The driver: the one place that runs `terraform` or `tofu`. Success is the exit status, never text on stderr.

pub mod code;
mod import;
pub mod keys;
pub mod plan;
mod program;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use self::program::{Program, Version};
use crate::backend::definition::Definition;
use crate::config::Project;
use crate::error::{Error, Kind, Result, error};
use crate::process::{self, Finished, Job};

/// Long enough for an interrupted run to let go of the lock, short enough to report one that is really held.
const LOCK_TIMEOUT: &str = "-lock-timeout=5s";

pub struct Driver {
    pub program: Program,
    pub dir: PathBuf,
    workspace: Option<String>,
}

impl Driver {
    /// The driver of the project's own Terraform folder.
    pub fn of(project: &Project) -> Result<Self> {
        Self::new(project, &project.terraform_dir()?, project.terraform_workspace()?)
    }

    pub fn new(project: &Project, dir: &Path, workspace: Option<String>) -> Result<Self> {
        Ok(Self { program: Program::find(project, dir)?, dir: dir.to_owned(), workspace })
    }

    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = self.program.command();
        command.args(arguments).current_dir(&self.dir).env("TF_IN_AUTOMATION", "1").env("TF_INPUT", "0");
        // The provider's launcher finds us through this, and the variable leaves the user's selection as it is.
        command
            .env("TFLEET_BIN", std::env::current_exe()?)
            .envs(self.workspace.iter().map(|name| ("TF_WORKSPACE", name)));
        Ok(command)
    }

    /// Runs a command that changes nothing, and returns what it printed.
    fn ask(&self, arguments: &[&str], timeout: Option<Duration>) -> Result<Vec<u8>> {
        let finished = Job::new(self.command(arguments)?).timeout(timeout).run()?;
        match finished.status {
            Some(status) if status.success() => Ok(finished.stdout),
            Some(_) => {
                let said = console::strip_ansi_codes(finished.stderr.trim_end());
                let error = self.failure(arguments, &finished);
                Err(Error { message: format!("{}:\n{said}", error.message), ..error })
            }
            None => Err(error!("`{} {}` gave no answer in time", self.program.name, arguments.join(" ");
                "raise `timeout` under [backend] if it is only slow")
            .kind(Kind::Unreachable)),
        }
    }

    /// Runs a command that may take the state's lock. Its output goes to our stderr.
    fn act(&self, arguments: &[&str], flags: &[&str], last: &[&str]) -> Result<()> {
        let mut command = self.command(arguments)?;
        // `state rm` has no colours and no such flag before 0.15.
        let is_plain = !console::colors_enabled_stderr() && arguments[0] != "state";
        command.args(is_plain.then_some("-no-color")).args(flags).args(last);
        let finished = Job::new(command).holding_a_lock().watch(|_, line| drop(std::io::stderr().write_all(line)))?;
        process::stop_if_interrupted()?;
        if finished.success() { Ok(()) } else { Err(self.failure(arguments, &finished)) }
    }

    fn failure(&self, arguments: &[&str], finished: &Finished) -> Error {
        let (name, said) = (&self.program.name, console::strip_ansi_codes(&finished.stderr));
        let lock_field = |label: &str| {
            let (_, info) = said.split_once("Lock Info:")?;
            info.lines().find_map(|line| Some(line.trim_start_matches(['│', ' ']).strip_prefix(label)?.trim()))
        };
        match ["Who:", "Created:", "ID:"].map(lock_field) {
            [Some(who), Some(since), Some(id)] => error!("the state is locked by {who}, since {since}";
                "wait for that run; if it is dead, run `{name} force-unlock {id}`"),
            _ => error!("`{name} {}` failed with {}", arguments.join(" "), finished.ending()),
        }
    }

    /// Runs `init` unless the backend is recorded as the code gives it and the modules and providers are there.
    pub fn init_if_needed(&self) -> Result<()> {
        let is_ready =
            Definition::is_initialised(&self.dir)? && Job::new(self.command(&["validate"])?).run()?.success();
        if is_ready { Ok(()) } else { self.act(&["init"], &["-input=false"], &[]) }
    }

    /// Installs the providers and leaves the backend alone.
    pub fn install_providers(&self) -> Result<()> {
        self.ask(&["init", "-input=false", "-backend=false"], None).map(drop)
    }

    /// The state, which is empty if there is none.
    pub fn pull(&self, timeout: Option<Duration>) -> Result<Vec<u8>> {
        self.ask(&["state", "pull"], timeout)
    }

    pub fn workspaces(&self, timeout: Duration) -> Result<Vec<String>> {
        let listing = self.ask(&["workspace", "list"], Some(timeout))?;
        // The list ends at a blank line; a note may follow.
        let listing = String::from_utf8_lossy(&listing);
        let lines = listing.lines().take_while(|line| !line.trim().is_empty());
        Ok(lines.map(|line| line.trim_start_matches('*').trim().to_owned()).collect())
    }

    /// Saves a plan to `file` and reads it back.
    pub fn plan(&self, file: &Path, destroy: bool, extra: &[&str]) -> Result<plan::Plan> {
        let file = std::path::absolute(file)?.display().to_string();
        let out = format!("-out={file}");
        let flags: Vec<&str> =
            ["-input=false", LOCK_TIMEOUT, &out].into_iter().chain(destroy.then_some("-destroy")).collect();
        self.act(&["plan"], &flags, extra)?;
        Ok(serde_json::from_slice(&self.ask(&["show", "-json", &file], None)?)?)
    }

    pub fn apply(&self, file: &Path, extra: &[&str]) -> Result<()> {
        // A saved plan has its variables and targets in it, and `apply` refuses to be given them again.
        let applies = |flag: &str| ["-parallelism", "-lock", "-lock-timeout", "-compact-warnings"].contains(&flag);
        let mut flags = vec!["-input=false", LOCK_TIMEOUT];
        for (index, &word) in
            extra.iter().enumerate().filter(|(_, word)| applies(word.split('=').next().unwrap_or(word)))
        {
            flags.push(word);
            flags.extend(extra.get(index + 1).filter(|_| matches!(word, "-parallelism" | "-lock-timeout")));
        }
        self.act(&["apply"], &flags, &[&std::path::absolute(file)?.display().to_string()])
    }

    pub fn refresh(&self, extra: &[&str]) -> Result<()> {
        match self.program.version >= Version(0, 15, 4) {
            true => self.act(&["apply"], &["-refresh-only", "-auto-approve", "-input=false", LOCK_TIMEOUT], extra),
            false => self.act(&["refresh"], &["-input=false", LOCK_TIMEOUT], extra),
        }
    }

    pub fn remove(&self, addresses: &[&str]) -> Result<()> {
        self.act(&["state", "rm"], &[LOCK_TIMEOUT, "--"], addresses)
    }
}
