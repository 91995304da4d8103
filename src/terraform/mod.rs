//! The driver: the one place that runs `terraform` or `tofu`. Success is the exit status, never text on stderr.

pub mod arguments;
pub mod code;
mod import;
pub mod keys;
pub mod plan;
mod program;
pub mod root;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

pub use self::program::{Program, Version};
pub use self::root::RootModule;
use crate::backend::definition::Definition;
use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::process::supervisor::{Stop, Supervision};
use crate::base::process::{
    Finished, Job, {self},
};
use crate::config::Project;

/// Long enough for an interrupted run to let go of the lock, short enough to report one that is really held.
const LOCK_TIMEOUT: &str = "-lock-timeout=5s";

pub struct Driver {
    pub program: Program,
    pub dir: PathBuf,
    workspace: Option<String>,
    programs_lock: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Apply,
    Destroy,
}

impl Driver {
    pub fn new(project: &Project, dir: &Path, workspace: Option<String>) -> Result<Self> {
        let program = Program::find(project, dir)?;
        Ok(Self { program, dir: dir.to_owned(), workspace, programs_lock: project.programs_lock() })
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
        process::stop_if_interrupted()?;
        match finished.status {
            Some(status) if status.success() => Ok(finished.stdout),
            Some(_) => {
                let said = console::strip_ansi_codes(finished.stderr.trim_end());
                let mut error = self.failure(arguments, &finished);
                error.message += &format!(":\n{said}");
                Err(error)
            }
            None => Err(error!("`{} {}` gave no answer in time", self.program.name, arguments.join(" ");
                "raise `timeout` under [backend] if it is only slow")
            .kind(ErrorKind::Unreachable)),
        }
    }

    /// Runs a command that may take the state's lock. Its output goes to our stderr.
    fn act(&self, arguments: &[&str], flags: &[&str], last: &[&str]) -> Result<()> {
        self.act_on_plan(arguments, flags, last, None)
    }

    /// The same. `plan` holds secrets, so its folder goes if tfleet is killed meanwhile.
    fn act_on_plan(&self, arguments: &[&str], flags: &[&str], last: &[&str], plan: Option<&Path>) -> Result<()> {
        let mut command = self.command(arguments)?;
        // `state rm` has no colours and no such flag before 0.15.
        let is_plain = !console::colors_enabled_stderr() && arguments[0] != "state";
        command.args(is_plain.then_some("-no-color")).args(flags).args(last);
        let supervision = Supervision {
            stop: Stop::InterruptAndWait,
            lock: self.programs_lock.clone(),
            scratch: plan.and_then(Path::parent).map(Path::to_owned),
        };
        let job = Job::new(command).supervised(supervision, None);
        let finished = job.watch(|_, text| drop(std::io::stderr().write_all(text.as_bytes())))?;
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

    /// Saves a plan to `file`, an absolute path in a folder of its own, and reads it back.
    pub fn plan(&self, file: &Path, goal: Goal, extra: &[String]) -> Result<plan::Plan> {
        let name = file.display().to_string();
        let out = format!("-out={name}");
        let mut flags = vec!["-input=false", LOCK_TIMEOUT, &out];
        if goal == Goal::Destroy {
            flags.push("-destroy");
        }
        let extra: Vec<&str> = extra.iter().map(String::as_str).collect();
        self.act_on_plan(&["plan"], &flags, &extra, Some(file))?;
        if !file.exists() {
            return Err(error!("`{} plan` saved no plan", self.program.name; "check the arguments after `--`"));
        }
        Ok(serde_json::from_slice(&self.ask(&["show", "-json", &name], None)?)?)
    }

    pub fn apply(&self, file: &Path, extra: &[String]) -> Result<()> {
        let flags = [vec!["-input=false", LOCK_TIMEOUT], arguments::for_apply(extra)].concat();
        self.act_on_plan(&["apply"], &flags, &[&file.display().to_string()], Some(file))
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
