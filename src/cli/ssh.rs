//! `tfleet wait` and `forget`, and the flags that commands which reach hosts share.

use std::time::Duration;

use tfleet_base::error::{Error, Result};
use tfleet_base::{shell, wording};
use tfleet_config::{Flags, Project, Settings, parse_duration};
use tfleet_inventory::load::Needs;
use tfleet_model::outcome::Results;
use tfleet_process::DeferInterrupts;
use tfleet_tools::ssh::{Connector, SharedConnections};
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{Parallelism, StepContext, events};
use tfleet_tools::toolset;

use super::candidates::target_candidates;
use super::output::{Format, tell};
use super::progress::ProgressView;
use super::selection::{TargetArgs, TargetKind};
use crate::world::wait;
use crate::world::wait::Readiness;

#[derive(clap::Args)]
pub struct ParallelFlag {
    /// How many hosts to work on at once [default: 20]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    parallel: Option<u16>,
}

impl ParallelFlag {
    pub fn resolve(&self, settings: &Settings) -> Parallelism {
        Parallelism::new(&settings.ssh, self.parallel.map(usize::from))
    }

    pub fn as_typed(&self) -> Vec<String> {
        match self.parallel {
            Some(hosts) => vec![format!("--parallel={hosts}")],
            None => Vec::new(),
        }
    }
}

#[derive(clap::Args)]
pub struct WaitFlags {
    /// How long each host may take to accept a login, and a new minion to answer [default: 5m]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    /// Fail a host on which cloud-init failed, even one that was configured since
    #[arg(long)]
    cloud_init: bool,
}

impl WaitFlags {
    pub fn resolve(&self, settings: &Settings) -> Readiness {
        let settings = &settings.ssh;
        Readiness {
            deadline: self.timeout.unwrap_or(settings.wait()),
            cloud_init: self.cloud_init.then_some(true).or(settings.cloud_init),
        }
    }

    /// Without the deadline, which may be the very reason for a failure.
    pub fn as_typed(&self) -> Vec<String> {
        if self.cloud_init {
            vec!["--cloud-init".to_owned()]
        } else {
            Vec::new()
        }
    }
}

#[derive(clap::Args)]
pub struct WaitArgs {
    #[command(flatten)]
    wait_flags: WaitFlags,
    /// Record the key of each host that has none yet, even under `strict`
    #[arg(long)]
    accept_new_keys: bool,
    #[command(flatten)]
    parallel: ParallelFlag,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    selection: TargetArgs,
}

impl WaitArgs {
    pub fn run(&self, mut flags: Flags) -> Result<()> {
        flags.overrides.accepts_new_keys = self.accept_new_keys;
        let project = &Project::open_fresh_unless_offline(flags)?;
        let loaded = toolset::load_fleet_to_connect(project, self.selection.target()?)?.leak();
        let hosts = loaded.select(self.selection.target()?)?;
        let progress = ProgressView::new(self.format);
        let report = |event: Event| progress.report(event);
        let shared = SharedConnections::to_jump_hosts(&project.settings().ssh, hosts.len());
        let context = StepContext::new(project, loaded, self.parallel.resolve(project.settings()), &report)
            .sharing(shared.as_ref());
        let _deferred = DeferInterrupts::start()?;
        let outcomes = wait::wait(&context, &hosts, self.wait_flags.resolve(project.settings()), None);
        if self.accept_new_keys {
            context.connector().share_keys(&loaded.team)?;
        }
        events::conclude(Results::from_iter(outcomes), &report)
    }
}

/// One word is a shell command already, and several are quoted into one.
pub fn script(words: &[String]) -> Result<String> {
    match words {
        [line] => Ok(line.clone()),
        // Any other words are quoted as Windows' shells read them too.
        _ if words.iter().any(|word| word.contains(['\n', '!'])) => {
            shell::for_login_shell(words.iter().map(String::as_str))
        }
        _ => shell::join(words.iter().map(String::as_str)),
    }
}

#[derive(clap::Args)]
pub struct ForgetArgs {
    /// A glob or a compound expression, or the address of a jump host that is not in the fleet
    #[arg(add = clap_complete::ArgValueCandidates::new(target_candidates))]
    target: String,
    #[command(flatten)]
    kind: TargetKind,
}

impl ForgetArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = toolset::load_fleet(project, Needs::default())?.leak();
        let target = self.kind.of(Some(&self.target))?;
        if let Err(no_match) = loaded.select(target) {
            return self.forget_jump_host(project, loaded, no_match);
        }
        let logins = toolset::logins(project, loaded, &loaded.select(target)?)?;
        loaded.add_logins(logins);
        let hosts = loaded.select(target)?;
        Connector::new(project, &loaded.fleet).forget(&hosts, &loaded.team)?;
        tell(format_args!(
            "dropped the recorded keys of {}",
            wording::count(hosts.len(), "host")
        ));
        Ok(())
    }

    fn forget_jump_host(
        &self,
        project: &Project,
        loaded: &mut tfleet_inventory::load::Loaded,
        no_match: Error,
    ) -> Result<()> {
        toolset::prepare_to_connect(project, loaded, None)?;
        let connector = Connector::new(project, &loaded.fleet);
        if !connector.outside_key_names().contains(&self.target) {
            return Err(no_match);
        }
        connector.forget_names(std::slice::from_ref(&self.target), &loaded.team)?;
        tell("dropped the recorded keys of 1 jump host");
        Ok(())
    }
}
