//! What a step did to each host, and what a whole run has made of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfleet_base::maps::QuickMap;

use crate::HostName;
use crate::fleet::Export;
use crate::reads::BuiltFrom;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Ok,
    Failed,
    Skipped,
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
    pub host: HostName,
    pub step: String,
    pub status: Status,
    pub detail: String,
    /// Set if the host has a collector of exports.
    #[serde(skip)]
    pub collection: Option<Collection>,
    #[serde(skip)]
    pub effect: Effect,
    /// Set by a tool that has seen it.
    #[serde(skip)]
    pub built_from: Option<Arc<BuiltFrom>>,
    /// The names of the tasks, states or resources that a dry run would change.
    #[serde(skip)]
    pub pending: Vec<String>,
}

impl Outcome {
    pub fn new(host: impl Into<HostName>, step: &str, status: Status, detail: impl Into<String>) -> Self {
        Self {
            host: host.into(),
            step: step.to_owned(),
            status,
            detail: detail.into(),
            collection: None,
            built_from: None,
            pending: Vec::new(),
            effect: if status == Status::Skipped {
                Effect::Nothing
            } else {
                Effect::Done
            },
        }
    }
    /// `reason` completes "skipped, since …".
    pub fn skipped(host: impl Into<HostName>, step: &str, reason: &str) -> Self {
        Self::new(host, step, Status::Skipped, format!("skipped, since {reason}"))
    }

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
pub struct Results(QuickMap<HostName, HostResult>);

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

    pub fn remove(&mut self, host: &str) -> Option<HostResult> {
        self.0.swap_remove(host)
    }

    pub fn of(&self, host: &str) -> Option<&HostResult> {
        self.0.get(host)
    }

    pub fn has_failed(&self, host: &str) -> bool {
        self.of(host).is_some_and(|result| result.last.has_failed())
    }

    /// Sorted.
    pub fn failed(&self) -> impl Iterator<Item = &HostName> {
        let failed = self.hosts().filter(|result| result.last.has_failed());
        BTreeSet::from_iter(failed.map(|result| &result.last.host)).into_iter()
    }

    /// In no particular order.
    pub fn hosts(&self) -> impl Iterator<Item = &HostResult> {
        self.0.values()
    }

    pub fn into_sorted(mut self) -> Vec<HostResult> {
        self.0.sort_unstable_keys();
        self.0.into_values().collect()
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

/// What one host's collectors got in a step.
#[derive(Clone)]
pub struct Collection {
    pub exports: Vec<Export>,
    /// The hosts whose exports the step could not work out.
    pub left_out: Arc<BTreeSet<HostName>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_step_hides_no_result_and_nothing_hides_a_failure() {
        let outcome = |status| Outcome::new("a", "run", status, "");
        let mut result = HostResult::from(outcome(Status::Skipped));
        for (next, expected) in [
            (Status::Ok, Status::Ok),
            (Status::Skipped, Status::Ok),
            (Status::Failed, Status::Failed),
            (Status::Ok, Status::Failed),
        ] {
            result.add(outcome(next));
            assert_eq!(result.last.status, expected);
        }
    }
}
