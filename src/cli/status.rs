//! `tfleet status`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::{count, first_few};
use tfleet_config::{Project, parse_duration};
use tfleet_model::HostName;
use tfleet_rollout::{HostState, HostStatus};
use tfleet_tools::tool::events::Event;

use super::output;
use super::output::{Format, tell};
use super::progress::View;
use super::selection::TargetArgs;
use super::ssh::ParallelFlag;
use crate::cli::progress::ProgressView;
use crate::commands;
use crate::team::Locks;
use crate::world::HostOptions;

/// The JSON has them all.
const REASONS_IN_TABLE: usize = 3;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Also run the health checks
    #[arg(long)]
    health: bool,
    /// Also run the tools' dry runs, to find what has changed on the hosts
    #[arg(long)]
    drift: bool,
    /// With --drift, show the contents of the files that differ
    #[arg(long, requires = "drift")]
    diff: bool,
    /// How long each host may take to answer
    #[arg(long, value_parser = parse_duration, value_name = "TIME", default_value = "15s")]
    timeout: Duration,
    #[command(flatten)]
    parallel: ParallelFlag,
    /// `json` gives every reason
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    selection: TargetArgs,
}

impl StatusArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let statuses = self.ask(project)?;
        match self.format {
            Format::Json => output::json(&json!({"hosts": statuses}))?,
            Format::Text => {
                let rows = statuses.iter().map(|(name, status)| row(name, status));
                output::table(["HOST", "STATE", "HEALTH", "CONFIGURED", "COMMIT", "BY", "WHY"], rows)?;
            }
        }
        self.conclude(project, &statuses)
    }

    /// The live lines end before the table is printed.
    fn ask(&self, project: &Project) -> Result<BTreeMap<HostName, HostStatus>> {
        let progress = ProgressView::new(View {
            format: Format::Text,
            shows_output: self.diff,
        });
        let report = |event: Event| progress.report(event);
        let options = HostOptions {
            target: self.selection.target()?,
            parallelism: self.parallel.resolve(project.settings()),
            shows_diffs: self.diff,
            ..HostOptions::new(project, &report)
        };
        let locks = Locks::new(project, "tfleet status", Duration::ZERO);
        if self.drift {
            locks.lock_clone()?;
        }
        commands::status(
            options,
            commands::Checks {
                health: self.health,
                drift: self.drift,
                timeout: self.timeout,
            },
        )
    }

    fn conclude(&self, project: &Project, statuses: &BTreeMap<HostName, HostStatus>) -> Result<()> {
        let unhealthy = statuses.iter().filter(|(_, status)| status.healthy == Some(false));
        let unhealthy = Vec::from_iter(unhealthy.map(|(name, _)| name.as_str()));
        if !unhealthy.is_empty() {
            let error =
                error!("not every host is healthy: {}", first_few(&unhealthy); "each host's first reason says why");
            return Err(error.kind(ErrorKind::CheckFailed));
        }
        let with = |state| statuses.values().filter(|status| status.state == state).count();
        let hosts = count(statuses.len(), "host");
        let up_to_date = with(HostState::Current) + with(HostState::Unmanaged);
        if up_to_date == statuses.len() {
            match with(HostState::Unmanaged) {
                _ if self.format != Format::Text => {}
                0 => tell(format_args!("{hosts}, all current")),
                unmanaged => tell(format_args!(
                    "{hosts}: {} current, {unmanaged} unmanaged",
                    with(HostState::Current)
                )),
            }
            return Ok(());
        }
        let present = HostState::ALL.into_iter().filter(|&state| with(state) > 0);
        let tally: Vec<String> = present
            .map(|state| format!("{} {}", with(state), state.name()))
            .collect();
        let hint = if up_to_date + with(HostState::Unreachable) == statuses.len() {
            "fix what keeps tfleet from them, which each host's reason names, and ask again".to_owned()
        } else if up_to_date + with(HostState::Unreachable) + with(HostState::Drifted) == statuses.len() {
            "`tfleet configure --drift` mends them, and `tfleet status --drift --diff` shows what differs".to_owned()
        } else if let Some(advice) = commands::advice_on_commit(project, statuses) {
            advice
        } else if with(HostState::Drifted) > 0 {
            "`tfleet configure --outdated --drift` brings them up to date".to_owned()
        } else {
            "`tfleet configure --outdated` brings them up to date, and with --check it shows how".to_owned()
        };
        let error = error!("not every host is current: {}", tally.join(", ")).hint(hint);
        Err(error.kind(ErrorKind::CheckFailed))
    }
}

fn row(name: &str, status: &HostStatus) -> [String; 7] {
    let (shown, others) = status.reasons.split_at(status.reasons.len().min(REASONS_IN_TABLE));
    let mut reasons = shown.join("; ");
    if !others.is_empty() {
        reasons += &format!("; and {} more", others.len());
    }
    [
        name.to_owned(),
        status.state.name().to_owned(),
        status
            .healthy
            .map_or("", |is_healthy| if is_healthy { "healthy" } else { "unhealthy" })
            .to_owned(),
        status.configured_at.map(|time| time.to_string()).unwrap_or_default(),
        crate::team::history::short_commit(status.commit.as_deref(), status.dirty),
        status.configured_by.clone().unwrap_or_default(),
        reasons,
    ]
}
