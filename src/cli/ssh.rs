//! `tfleet wait`, `run`, `ssh` and `forget`.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::json;

use super::manual::target_candidates;
use super::output::{self, Format, safe, tell};
use super::progress::{self, Progress};
use super::selection::{Kind, Selection, one_host};
use super::tools;
use crate::config::{Project, settings::parse_duration};
use crate::error::Result;
use crate::events::{Event, Status};
use crate::fleet::Host;
use crate::process::{self, DeferInterrupts, Stream};
use crate::ssh::{self, Access};
use crate::text;
use crate::up::Runner;

#[derive(clap::Args)]
pub struct Parallel {
    /// How many hosts to work on at once [default: 20]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
}

impl Parallel {
    pub fn resolve(&self, project: &Project) -> usize {
        self.parallel.map(usize::from).or(project.settings.ssh.parallel).unwrap_or(ssh::DEFAULT_PARALLEL).max(1)
    }
}

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait for the hosts to accept a login [default: 5m]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// Also wait until cloud-init is done
    #[arg(long)]
    cloud_init: bool,
}

impl Patience {
    pub fn resolve(&self, project: &Project) -> (Duration, bool) {
        let settings = &project.settings.ssh;
        (
            self.timeout.or(settings.wait.map(|span| span.0)).unwrap_or(ssh::wait::DEFAULT_DEADLINE),
            self.cloud_init || settings.cloud_init,
        )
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
        let (loaded, progress) = (tools::load(project, true)?, Progress::new(self.format));
        let runner = Runner {
            project,
            loaded,
            parallel: self.parallel.resolve(project),
            report: &|event| progress.report(event),
        };
        let (deadline, cloud_init) = self.patience.resolve(project);
        let _deferred = DeferInterrupts::start()?;
        progress.conclude(&runner.wait(&loaded.select(self.selection.target()?)?, deadline, cloud_init))
    }
}

#[derive(clap::Args)]
pub struct Run {
    /// A glob, or a compound expression such as 'web* and G@os:Debian'
    #[arg(add = clap_complete::ArgValueCandidates::new(target_candidates))]
    target: String,
    /// One word is a shell command. Several are a program and its arguments, passed as they are
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// How long the command may take on each host
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    #[command(flatten)]
    parallel: Parallel,
    /// `json` prints each host's output and result at the end
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    kind: Kind,
}

fn script(words: &[String]) -> Result<String> {
    match words {
        [line] => Ok(line.clone()),
        _ => text::shell_line(words.iter().map(String::as_str)),
    }
}

impl Run {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = tools::load(project, true)?;
        let hosts = loaded.select(self.kind.of(Some(&self.target))?)?;
        let width = hosts.iter().map(|host| host.name.chars().count()).max().unwrap_or(0);
        let printed: Mutex<BTreeMap<String, [String; 2]>> = Mutex::default();
        let on_line = |host: &Host, stream: Stream, line: &str| match (self.format, stream) {
            (Format::Json, _) => {
                let mut printed = printed.lock().unwrap_or_else(PoisonError::into_inner);
                printed.entry(host.name.to_string()).or_default()[stream as usize].extend([line, "\n"]);
            }
            (Format::Text, Stream::Out) => drop(output::lines([format!("{:width$} | {line}", host.name)])),
            (Format::Text, Stream::Err) => tell(format_args!("{:width$} | {line}", host.name)),
        };
        let runner = Runner { project, loaded, parallel: self.parallel.resolve(project), report: &|_: Event| {} };
        let _deferred = DeferInterrupts::start()?;
        let outcomes = runner.shell(&hosts, &script(&self.command)?, self.timeout, on_line);

        let failed: Vec<_> = outcomes.iter().filter(|outcome| outcome.status == Status::Failed).collect();
        if self.format == Format::Json {
            let mut printed = printed.into_inner().unwrap_or_else(PoisonError::into_inner);
            let results = outcomes.iter().map(|outcome| {
                let [stdout, stderr] = printed.remove(&outcome.host).unwrap_or_default();
                (
                    &outcome.host,
                    json!({"status": outcome.status, "detail": outcome.detail, "stdout": stdout, "stderr": stderr}),
                )
            });
            output::json(&results.collect::<BTreeMap<_, _>>())?;
        }
        tell(format_args!("Summary: {} ok, {} failed", outcomes.len() - failed.len(), failed.len()));
        failed.iter().for_each(|outcome| tell(safe(&format!("  {}: {}", outcome.host, outcome.detail))));
        progress::verdict(&outcomes)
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
        Err(process::cannot_run(&ssh, &failure))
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
        tell(format_args!("dropped the recorded keys of {}", text::count(hosts.len(), "host")));
        Ok(())
    }
}
