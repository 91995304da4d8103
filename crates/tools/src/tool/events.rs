//! What long commands report as they go. The screen, `--format json` and the run's log are views of these.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::{count, first_few};
use tfleet_process as process;

use super::Collection;
use super::diff::{FleetDiff, HostAction};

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
    /// The order in which `--rolling` will apply the plan.
    Schedule {
        /// The resources that are applied before any batch.
        first: &'a [&'a str],
        /// The hosts of each batch.
        batches: &'a [Vec<&'a str>],
        /// The resources that are applied after the last batch.
        last: &'a [&'a str],
    },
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
    /// While a step has the terminal it may prompt, and nothing may be drawn over that.
    #[serde(skip)]
    Terminal {
        is_lent: bool,
    },
}

impl Event<'_> {
    /// Whether `--format json` prints it.
    pub fn is_public(&self) -> bool {
        !matches!(
            self,
            Self::Started | Self::Step { .. } | Self::Activity(_) | Self::Task { .. } | Self::Terminal { .. }
        )
    }
}

/// What a line of a program's output is.
#[derive(Clone, Copy, PartialEq)]
pub enum LineKind {
    Output,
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

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Ok,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub struct HostChange<'a> {
    pub host: &'a str,
    pub action: HostAction,
}

/// What a step that passed has done to a host.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// It has no work for this host.
    Nothing,
    /// It only showed what it would do.
    DryRun,
    /// It did its work, whether or not that changed anything.
    Done,
}

/// How one step ended on one host.
#[derive(Clone, Serialize)]
pub struct Outcome {
    pub host: String,
    pub step: String,
    pub status: Status,
    pub detail: String,
    /// Set if the host has a collector of exports.
    #[serde(skip)]
    pub collection: Option<Collection>,
    #[serde(skip)]
    pub effect: Effect,
}

impl Outcome {
    /// A step that failed may have done anything.
    pub fn with_effect(self, effect: Effect) -> Self {
        if self.has_failed() {
            self
        } else {
            Self { effect, ..self }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}

/// How a whole run ended on one host.
#[derive(Serialize)]
pub struct HostResult {
    /// That of the last step that ran, or else of the last that was skipped.
    #[serde(flatten)]
    pub last: Outcome,
    pub steps: Vec<Outcome>,
}

impl HostResult {
    pub fn add(&mut self, outcome: Outcome) {
        let is_decided = self.last.has_failed();
        if !is_decided && (outcome.status != Status::Skipped || self.last.status == Status::Skipped) {
            self.last = outcome.clone();
        }
        self.steps.push(outcome);
    }
}

impl From<Outcome> for HostResult {
    fn from(outcome: Outcome) -> Self {
        Self {
            last: outcome.clone(),
            steps: vec![outcome],
        }
    }
}

/// What has become of each host so far.
#[derive(Default)]
pub struct Results(BTreeMap<String, HostResult>);

impl Results {
    pub fn add(&mut self, outcome: Outcome) {
        match self.0.get_mut(&outcome.host) {
            Some(result) => result.add(outcome),
            None => self.replace(outcome),
        }
    }

    /// Drops the host's earlier outcomes.
    pub fn replace(&mut self, outcome: Outcome) {
        self.0.insert(outcome.host.clone(), outcome.into());
    }

    /// Adds those of a later run. Of a step that both ran, only the later outcome is kept.
    pub fn absorb(&mut self, later: Self) {
        for (host, result) in later.0 {
            if let Some(earlier) = self.0.get_mut(&host) {
                earlier
                    .steps
                    .retain(|old| result.steps.iter().all(|new| new.step != old.step));
            }
            self.extend(result.steps);
        }
    }

    pub fn of(&self, host: &str) -> Option<&HostResult> {
        self.0.get(host)
    }

    pub fn has_failed(&self, host: &str) -> bool {
        self.of(host).is_some_and(|result| result.last.has_failed())
    }

    pub fn failed(&self) -> impl Iterator<Item = &str> {
        let failed = self.0.values().filter(|result| result.last.has_failed());
        failed.map(|result| result.last.host.as_str())
    }

    pub fn into_sorted(self) -> Vec<HostResult> {
        self.0.into_values().collect()
    }

    /// Reports the summary. An interrupt or a failed host makes the command fail.
    pub fn conclude(self, report: Report) -> Result<()> {
        let failed = self.failed().collect::<Vec<_>>();
        let (failures, names) = (failed.len(), first_few(&failed));
        let hosts = self.into_sorted();
        report(Event::Summary { hosts: &hosts });
        process::stop_if_interrupted()?;
        if failures == 0 {
            return Ok(());
        }
        Err(error!("{failures} of {} failed: {names}", count(hosts.len(), "host")).kind(ErrorKind::HostFailed))
    }
}

impl Extend<Outcome> for Results {
    fn extend<T: IntoIterator<Item = Outcome>>(&mut self, outcomes: T) {
        for outcome in outcomes {
            self.add(outcome);
        }
    }
}

impl FromIterator<Outcome> for Results {
    fn from_iter<T: IntoIterator<Item = Outcome>>(outcomes: T) -> Self {
        let mut results = Self::default();
        results.extend(outcomes);
        results
    }
}

/// `2 ok, 1 failed`, and how many were skipped if any was.
pub fn tally(results: &[HostResult]) -> String {
    let with = |status| results.iter().filter(|host| host.last.status == status).count();
    let tally = format!("{} ok, {} failed", with(Status::Ok), with(Status::Failed));
    match with(Status::Skipped) {
        0 => tally,
        skipped => format!("{tally}, {skipped} skipped"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(host: &str, status: Status) -> Outcome {
        Outcome {
            host: host.to_owned(),
            step: "run".to_owned(),
            status,
            detail: String::new(),
            collection: None,
            effect: Effect::Done,
        }
    }

    #[test]
    fn one_failed_host_fails_the_command_with_status_1() {
        assert!(Results::from_iter([outcome("a", Status::Ok)]).conclude(&|_| {}).is_ok());
        let results = Results::from_iter([outcome("a", Status::Ok), outcome("b", Status::Failed)]);
        let error = results.conclude(&|_| {}).unwrap_err();
        assert_eq!(error.message, "1 of 2 hosts failed: b");
        assert_eq!(error.exit_status(), 1);
    }

    #[test]
    fn a_skipped_step_hides_no_result_and_nothing_hides_a_failure() {
        let mut result = HostResult::from(outcome("a", Status::Skipped));
        for (next, expected) in [
            (Status::Ok, Status::Ok),
            (Status::Skipped, Status::Ok),
            (Status::Failed, Status::Failed),
            (Status::Ok, Status::Failed),
        ] {
            result.add(outcome("a", next));
            assert_eq!(result.last.status, expected);
        }
    }
}
