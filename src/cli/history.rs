//! `tfleet history`.

use serde_json::json;
use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::json::unquoted;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_inventory::load::team::TeamRecord;

use super::output::{self, Format, tell};
use super::selection::one_host;
use crate::team::history::{self, HostResult, Run};

/// The JSON has them all.
const RUNS_IN_TABLE: usize = 50;

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// Only the runs that reached this host, which may have left the fleet since
    #[arg(add = one_host())]
    host: Option<String>,
    /// `json` gives every run that is kept, with each host's result
    #[arg(long, default_value = "text")]
    format: Format,
}

impl HistoryArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let most = if self.format == Format::Json {
            usize::MAX
        } else {
            RUNS_IN_TABLE + 1
        };
        let is_wanted = |run: &Run| self.host.as_deref().is_none_or(|host| run.hosts.contains_key(host));
        let runs = history::read(&TeamRecord::of(project)?, most, is_wanted)?;
        if self.format == Format::Json {
            let without_revision = runs.iter().map(|run| Run {
                deployment: None,
                ..run.clone()
            });
            output::json(&json!({"runs": Vec::from_iter(without_revision)}))?;
        } else {
            let rows = runs.iter().take(RUNS_IN_TABLE).map(|run| self.row(run));
            output::table(["RUN", "STARTED", "RESULT", "COMMIT", "BY", "COMMAND", "HOSTS"], rows)?;
            if runs.len() > RUNS_IN_TABLE {
                tell("`--format json` has the earlier runs too");
            }
        }
        match &self.host {
            _ if !runs.is_empty() => {}
            Some(host) => return Err(error!("no run in the history has reached `{host}`").kind(ErrorKind::NoMatch)),
            None => log::info!("no run has changed a host yet"),
        }
        Ok(())
    }

    fn row(&self, run: &Run) -> [String; 7] {
        let mut groups = Vec::new();
        for result in [
            HostResult::Failed,
            HostResult::Unfinished,
            HostResult::Destroyed,
            HostResult::Ok,
            HostResult::Skipped,
        ] {
            let hosts = run
                .hosts
                .iter()
                .filter(|(_, own)| **own == result)
                .map(|(name, _)| name.as_str());
            let names = Vec::from_iter(hosts.filter(|&name| self.host.as_deref().is_none_or(|host| host == name)));
            groups.extend((!names.is_empty()).then(|| format!("{}: {}", unquoted(&json!(result)), first_few(&names))));
        }
        [
            run.id.to_string(),
            run.started_at.to_string(),
            unquoted(&json!(run.result)),
            run.short_commit(),
            run.by.clone(),
            run.command.clone(),
            groups.join("; "),
        ]
    }
}
