//! What long commands report as they go. The screen, `--format json` and the run's log are views of these.

use std::fmt;

use serde::Serialize;
use tfleet_base::clock::Moment;
use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::{count, first_few};
use tfleet_model::HostName;
use tfleet_model::outcome::{HostResult, Outcome, Results, Status};
use tfleet_process as process;
use tfleet_process::Prompt;

use super::diff::{FleetDiff, HostAction};
use super::schedule::Schedule;

pub type Report<'a> = &'a (dyn Fn(Event) + Sync);

/// No event holds a secret of the fleet.
#[derive(Clone, Copy, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Plan {
        /// Those that come, change, are replaced or go.
        hosts: &'a [HostChange<'a>],
        #[serde(flatten)]
        site: &'a Site,
        #[serde(rename = "forecast")]
        diff: &'a FleetDiff,
    },
    /// The order in which a plan that rolls will be applied.
    Schedule(&'a Schedule),
    Applied,
    Batch {
        number: usize,
        batches: usize,
        hosts: &'a [&'a str],
    },
    Host {
        host: &'a str,
        step: &'a str,
        status: Status,
        detail: &'a str,
        /// Set after a try that failed and will be repeated. The detail then says why it failed.
        #[serde(flatten)]
        waited: Option<Waited>,
    },
    /// A line that a step's program printed.
    Output {
        host: Option<&'a str>,
        step: &'a str,
        line: &'a str,
        #[serde(skip)]
        kind: LineKind,
    },
    Summary {
        hosts: &'a [HostResult],
    },
    /// The command has the project to itself, and its work begins.
    #[serde(skip)]
    Started,
    /// A step starts.
    #[serde(skip)]
    Step {
        step: &'a str,
        hosts: &'a [&'a str],
    },
    /// Work on all hosts that has no step, in a few words. `None` ends it.
    #[serde(skip)]
    Activity(Option<&'a str>),
    /// What one task of a tool did on one host, for the log.
    #[serde(skip)]
    Task {
        time: Moment,
        host: &'a str,
        step: &'a str,
        text: &'a str,
    },
    /// A step waits for an answer, and nothing may be drawn over its question. `None` ends that.
    #[serde(skip)]
    Prompt {
        step: &'a str,
        prompt: Option<Prompt>,
    },
    /// A step's program has failed as a whole, so only its output can say why.
    #[serde(skip)]
    StepFailed {
        step: &'a str,
    },
    /// A line that Terraform printed.
    #[serde(skip)]
    Terraform {
        line: &'a str,
        is_error: bool,
    },
    /// Terraform's plan in brief.
    #[serde(skip)]
    Resources(&'a [ResourceLine]),
    /// The apply that starts next takes these hosts' machines down.
    #[serde(skip)]
    Applying(&'a [HostName]),
    /// How the tightest of a host's budgets stands, in a few words.
    #[serde(skip)]
    BudgetHealth {
        host: &'a str,
        health: &'a str,
    },
}

impl<'a> Event<'a> {
    pub fn of_outcome(outcome: &'a Outcome) -> Self {
        Self::Host {
            host: &outcome.host,
            step: &outcome.step,
            status: outcome.status,
            detail: &outcome.detail,
            waited: None,
        }
    }
    /// Whether `--format json` prints it.
    pub fn is_public(&self) -> bool {
        matches!(
            self,
            Self::Plan { .. }
                | Self::Schedule(_)
                | Self::Applied
                | Self::Batch { .. }
                | Self::Host { .. }
                | Self::Output { .. }
                | Self::Summary { .. }
        )
    }
}

/// What a line of a program's output is.
#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Output,
    /// It names the task that starts.
    Heading,
    /// The tool's own account of each host's result. The summary will say the same.
    Recap,
    /// It may show what is in a file, so it is for the screen and never for the log.
    Contents,
    /// It is meant for tfleet.
    Taken,
}

#[derive(Clone, Copy, Serialize)]
pub struct Waited {
    pub waited_seconds: u64,
    pub limit_seconds: u64,
}

pub struct ResourceLine {
    /// As Terraform marks the change, such as `-/+`. Empty for a line that names no resource.
    pub mark: &'static str,
    pub text: String,
}

/// What Terraform is about to change.
#[derive(Serialize)]
pub struct Site {
    pub folder: String,
    pub workspace: String,
    pub backend: String,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "folder {}, workspace {}, backend {}",
            self.folder, self.workspace, self.backend
        )
    }
}

#[derive(Serialize)]
pub struct HostChange<'a> {
    pub host: &'a str,
    pub action: HostAction,
}

/// Reports the summary. An interrupt or a failed host makes the command fail.
pub fn conclude(results: Results, report: Report) -> Result<()> {
    let failed = Vec::from_iter(results.failed().map(HostName::as_str));
    let (failures, names) = (failed.len(), first_few(&failed));
    let hosts = results.into_sorted();
    report(Event::Summary { hosts: &hosts });
    process::stop_if_interrupted()?;
    if failures == 0 {
        return Ok(());
    }
    Err(error!("{failures} of {} failed: {names}", count(hosts.len(), "host")).kind(ErrorKind::HostFailed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(host: &str, status: Status) -> Outcome {
        Outcome::new(host, "run", status, "")
    }

    #[test]
    fn one_failed_host_fails_the_command_with_status_1() {
        assert!(conclude(Results::from_iter([outcome("a", Status::Ok)]), &|_| {}).is_ok());
        let results = Results::from_iter([outcome("a", Status::Ok), outcome("b", Status::Failed)]);
        let error = conclude(results, &|_| {}).unwrap_err();
        assert_eq!(error.message, "1 of 2 hosts failed: b");
        assert_eq!(error.exit_status(), 1);
    }
}
