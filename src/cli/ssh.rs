//! `tfleet wait`, `ssh` and `forget`, and the flags that commands which reach hosts share.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use super::manual::target_candidates;
use super::output::{Format, tell};
use super::progress::Progress;
use super::selection::{Kind, Selection, one_host};
use super::tools;
use crate::base::error::Result;
use crate::base::process::DeferInterrupts;
use crate::base::{process, shell, wording};
use crate::config::{Project, parse_duration};
use crate::events::Event;
use crate::ssh::wait::Readiness;
use crate::ssh::{Access, wait};
use crate::step::{Parallelism, Runner};

#[derive(clap::Args)]
pub struct Parallel {
    /// How many hosts to work on at once [default: 20]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
}

impl Parallel {
    pub fn resolve(&self, project: &Project) -> Parallelism {
        match (self.parallel, project.settings().ssh.parallel) {
            (Some(hosts), _) => Parallelism::Flag(hosts.into()),
            (None, Some(hosts)) => Parallelism::Setting(hosts),
            (None, None) => Parallelism::Default,
        }
    }

    pub fn as_typed(&self) -> Vec<String> {
        self.parallel.map(|hosts| format!("--parallel={hosts}")).into_iter().collect()
    }
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long each host may take to accept a login [default: 5m]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// Also wait until cloud-init is done
    #[arg(long)]
    cloud_init: bool,
}

impl Patience {
    pub fn resolve(&self, project: &Project) -> Readiness {
        let settings = &project.settings().ssh;
        Readiness {
            deadline: self.timeout.unwrap_or(settings.wait()),
            cloud_init: self.cloud_init || settings.cloud_init,
        }
    }

    /// Without the deadline, which may be the very reason for a failure.
    pub fn as_typed(&self) -> Vec<String> {
        if self.cloud_init { vec!["--cloud-init".to_owned()] } else { Vec::new() }
    }
}

#[derive(clap::Args)]
pub struct Wait {
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    parallel: Parallel,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    selection: Selection,
}

impl Wait {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = tools::load(project, true)?;
        let hosts = loaded.select(self.selection.target()?)?;
        let progress = Progress::new(self.format);
        let report = |event: Event| progress.report(event);
        let runner = Runner::new(project, loaded, self.parallel.resolve(project), &report);
        let _deferred = DeferInterrupts::start()?;
        progress.conclude(&wait::wait(&runner, &hosts, self.patience.resolve(project)))
    }
}

/// One word is a shell command already, and several are quoted into one.
pub fn script(words: &[String]) -> Result<String> {
    match words {
        [line] => Ok(line.clone()),
        _ => shell::join(words.iter().map(String::as_str)),
    }
}

#[derive(clap::Args)]
pub struct Login {
    #[arg(add = one_host())]
    host: String,
    /// A command to run instead of a shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl Login {
    /// Becomes `ssh`, so that the terminal, the signals and the exit status are its own.
    pub fn run(&self, project: &Project) -> Result<()> {
        let fleet = &tools::load(project, true)?.fleet;
        let mut ssh = Access::new(project, fleet).interactive(fleet.host(&self.host)?, &[])?;
        ssh.args((!self.command.is_empty()).then(|| script(&self.command)).transpose()?);
        let failure = ssh.exec();
        Err(process::cannot_run(ssh.get_program(), failure))
    }
}

#[derive(clap::Args)]
pub struct Forget {
    /// A glob, or a compound expression
    #[arg(add = clap_complete::ArgValueCandidates::new(target_candidates))]
    target: String,
    #[command(flatten)]
    kind: Kind,
}

impl Forget {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = tools::load(project, false)?;
        let hosts = loaded.select(self.kind.of(Some(&self.target))?)?;
        Access::new(project, &loaded.fleet).forget(&hosts)?;
        tell(format_args!("dropped the recorded keys of {}", wording::count(hosts.len(), "host")));
        Ok(())
    }
}
