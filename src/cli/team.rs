//! The flags of the commands that take the team's lock, and `tfleet unlock`.

use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_config::{Project, parse_duration};
use tfleet_tools::tool::events::Report;

use super::output::{safe, tell};
use super::{progress, question};
use crate::team::{self, Locks, RunRequest, TeamRun};

#[derive(clap::Args, Clone, Copy, Default)]
pub struct LockFlag {
    /// How long to wait for another run that holds the team's lock [default: refuse at once]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    lock_timeout: Option<Duration>,
}

/// For a command that brings code to hosts.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct DeployFlags {
    #[command(flatten)]
    lock: LockFlag,
    /// Deploy a commit that does not contain the deployed one
    #[arg(long)]
    allow_older: bool,
}

impl From<LockFlag> for DeployFlags {
    fn from(lock: LockFlag) -> Self {
        Self {
            lock,
            allow_older: false,
        }
    }
}

impl DeployFlags {
    /// Does a command's work as one of the team's runs. The work takes the locks when it needs them.
    pub fn run(self, project: &Project, work: impl FnOnce(&TeamRun) -> Result<()>) -> Result<()> {
        self.run_as(project, typed_words(), work)
    }

    /// `words` are those that the team is told of.
    pub fn run_as(
        self,
        project: &Project,
        words: Vec<String>,
        work: impl FnOnce(&TeamRun) -> Result<()>,
    ) -> Result<()> {
        let request = RunRequest {
            words,
            allows_older: self.allow_older,
        };
        let command = request.command();
        let locks = &Locks::new(project, &command, self.lock.lock_timeout.unwrap_or_default());
        let run = &TeamRun::new(project, locks, request);
        run.end(work(run))
    }
}

pub fn typed_words() -> Vec<String> {
    std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect()
}

/// As [`progress::logged`], for a run whose hosts' results go into the history too.
pub fn logged(
    project: &Project,
    run: &TeamRun,
    command: &str,
    view: impl Into<progress::View>,
    work: impl FnOnce(Report) -> Result<()>,
) -> Result<()> {
    progress::logged(project, command, view, |report| {
        run.end(work(&|event| {
            run.hear(&event);
            report(event);
        }))
    })
}

#[derive(clap::Args)]
pub struct UnlockArgs {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl UnlockArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let ended = team::unlock(project, |holder| {
            tell(safe(&holder.to_string()));
            if self.yes {
                Ok(())
            } else {
                question::ask("If that run is alive, it will stop half way. End its lock?")
            }
        })?;
        tell(if ended.is_some() {
            "the lock is ended"
        } else {
            "nobody holds the lock"
        });
        Ok(())
    }
}
