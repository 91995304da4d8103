//! Terragrunt: how it is run, and what it knows of a unit.

mod inputs;
mod noise;
mod unit;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::{cores, lock};
use tfleet_process::Job;

pub use self::noise::json_with;
pub use self::unit::Unit;

pub const PROGRAM: &str = "terragrunt";
/// For a run that may first download modules and providers, its dependencies' too.
pub const TIME_TO_INITIALISE: Duration = Duration::from_mins(10);

pub(super) const APPLY_SCRIPT: &str = include_str!("../../../../../adapters/terragrunt-apply.sh");

/// The environment in which Terragrunt runs that script, and the script runs `program`.
pub(super) fn through_script(script: &Path, program: &str) -> Vec<(&'static str, OsString)> {
    let has_run_command = has_run_command(Path::new(PROGRAM)).unwrap_or(true);
    let variable = if has_run_command {
        "TG_TF_PATH"
    } else {
        "TERRAGRUNT_TFPATH"
    };
    vec![(variable, script.into()), ("TFLEET_TERRAGRUNT_PROGRAM", program.into())]
}

/// Without prompts, and without its own log wrapped around Terraform's output.
fn command(program: &Path) -> Result<Command> {
    let mut command = Command::new(program);
    if has_run_command(program)? {
        command.envs([("TG_NON_INTERACTIVE", "true"), ("TG_TF_FORWARD_STDOUT", "true")]);
    } else {
        command.envs([
            ("TERRAGRUNT_NON_INTERACTIVE", "true"),
            ("TERRAGRUNT_FORWARD_TF_STDOUT", "true"),
        ]);
    }
    Ok(command)
}

/// Ready for Terraform's own arguments. Since 0.88, Terragrunt passes on only a few subcommands without `run`.
pub(super) fn terraform_command(program: &Path) -> Result<Command> {
    let mut command = command(program)?;
    if has_run_command(program)? {
        command.args(["run", "--"]);
    }
    Ok(command)
}

/// Its help tells, where its version does not: some builds call that `latest`.
fn has_run_command(program: &Path) -> Result<bool> {
    static ANSWER: OnceLock<Result<bool>> = OnceLock::new();
    let ask = || {
        let mut command = Command::new(program);
        command.arg("--help");
        let help = Job::new(command).timeout(Duration::from_mins(1)).run()?.stdout;
        let help = String::from_utf8_lossy(&help);
        Ok(help.lines().any(|line| line.split_whitespace().next() == Some("run")))
    };
    ANSWER.get_or_init(ask).clone()
}

/// The right to run Terragrunt. Each run keeps a core busy, so with more at once all would miss their deadlines.
pub(super) struct Permit;

static RUNNING: Mutex<usize> = Mutex::new(0);
static ONE_HAS_ENDED: Condvar = Condvar::new();

impl Permit {
    pub fn wait() -> Self {
        let waited = ONE_HAS_ENDED.wait_while(lock(&RUNNING), |running| *running >= cores());
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        Self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *lock(&RUNNING) -= 1;
        ONE_HAS_ENDED.notify_one();
    }
}
