//! What a receipt holds. Hosts keep receipts from one release to the next, so nothing here can be renamed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::env;
use tfleet_base::files::Record;
use tfleet_model::fleet;
use tfleet_model::reads::{PeerReads, Reads};
use tfleet_tools::tool::notifications::Notification;

use super::section::{Difference, Section};

/// The variables in which CI systems name the person who started a job.
const CI_ACTORS: [&str; 4] = [
    "GITHUB_ACTOR",
    "GITLAB_USER_LOGIN",
    "BUILDKITE_BUILD_CREATOR",
    "CIRCLE_USERNAME",
];

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Receipt {
    pub machine: Machine,
    /// The last run in which every step passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configured: Option<Configured>,
    /// A later run, which withdrew that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// Set from before its drain until after its undrain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainMark>,
    /// It rises with each receipt of the host, under any login. Releases up to 0.5.0 wrote none.
    #[serde(default)]
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct DrainMark {
    pub time: Moment,
    /// False while it is being taken out or put back, when it may or may not be serving.
    pub is_complete: bool,
}

impl Record for Receipt {}

impl Receipt {
    /// Clocks differ, so they decide only between receipts that have no generation.
    pub fn is_later_than(&self, other: &Self) -> bool {
        self.generation > other.generation
            || (self.generation == 0 && other.generation == 0 && self.time() > other.time())
    }

    /// The run in the team's history that last configured its host.
    pub fn run(&self) -> Option<u64> {
        self.configured.as_ref()?.run
    }

    /// When steps last began or ended on its host.
    fn time(&self) -> Option<Moment> {
        let attempted = self.attempt.as_ref().map(|attempt| attempt.time);
        attempted.or(self.configured.as_ref().map(|configured| configured.time))
    }

    pub fn is_unfinished(&self) -> bool {
        self.drain.is_some() || self.has_unfinished_steps()
    }

    pub fn has_unfinished_steps(&self) -> bool {
        self.attempt
            .as_ref()
            .is_some_and(|attempt| attempt.progress != AttemptStatus::Partial)
    }
}

/// Fingerprints that tell a machine from its replacement, and from a copy of its disk.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Machine {
    pub endpoint: Option<String>,
    /// The Terraform objects, or the declared `machine_id`.
    pub parts: Vec<String>,
    /// Its `/etc/machine-id`.
    pub system: Option<String>,
}

impl Machine {
    /// Why `now` must be taken for another machine, if it must.
    pub fn difference(&self, now: &Self) -> Option<&'static str> {
        if fleet::is_replaced(&self.parts, &now.parts) {
            Some("its machine was replaced")
        } else if self.endpoint != now.endpoint {
            Some("it has another address")
        } else if self.system.is_some() && now.system.is_some() && self.system != now.system {
            Some("its receipt is that of another machine")
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Configured {
    pub time: Moment,
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dirty: bool,
    /// Releases up to 0.5.0 left it out of a clone's copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
    /// No step had anything to do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmanaged: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Attempt {
    pub time: Moment,
    pub by: String,
    /// Random, so that a run can tell whether another has taken the host up meanwhile.
    pub run: String,
    pub progress: AttemptStatus,
    /// The handlers that still have to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notified: Vec<Notification>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptStatus {
    Started,
    Failed {
        step: String,
    },
    /// It started the `before-destroy` steps.
    Drained,
    /// It did part of the work, on a host that was configured.
    Partial,
    /// It did part of the work, on a host that was not.
    Incomplete,
}

/// Fingerprints of what a host is built from.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Inputs {
    /// Names the key of the other fingerprints.
    pub key: String,
    pub parts: Parts,
    /// By each step's name. Releases up to 0.5.0 had the code and the peers of all steps among `parts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<BTreeMap<String, Arc<StepInputs>>>,
    /// The health checks that it has passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<Arc<Section>>,
    /// Set for a host that has a collector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exporters: Option<Exporters>,
}

/// A part with nothing in it is left out.
pub type Parts = BTreeMap<InputKind, Arc<Section>>;

#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct StepInputs {
    /// A fingerprint of all the rest, which many hosts may have in common.
    pub id: String,
    /// `None` if the step's tool has not watched it.
    pub reads: Option<Reads>,
    /// Whether the tool has told exactly what it built the host from.
    pub is_exact: bool,
    /// The files that do not count although every other does, since the run wrote them.
    pub written: BTreeSet<String>,
    pub parts: Parts,
}

impl StepInputs {
    /// `None` if it is not known which it has read.
    pub fn peers(&self) -> Option<&PeerReads> {
        self.reads
            .as_ref()
            .filter(|it| it.unwatched.is_none() || !it.peers.sees_fleet)
            .map(|it| &it.peers)
    }
}

/// Stands in for what a host would collect, in a clone that has no facts to compile with.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Exporters {
    /// That of the inputs of every host that may export.
    pub fingerprint: String,
    /// Whether the exports of all of them were known.
    pub is_complete: bool,
}

/// In the order in which reasons are given.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum InputKind {
    Vars,
    Facts,
    Groups,
    Steps,
    Checks,
    /// The files and variables that a run has read, or what its tool has rendered.
    Exact,
    /// The files that a step's `code` names, or all of the project's.
    Code,
    /// Up to 0.5.0, the files that were for this host or its groups alone.
    OwnCode,
    /// All that a tool could use.
    ToolsCode,
    PeerAddresses,
    PeerTraits,
    PeerMachines,
    PeerGroups,
    PeerVars,
    ShownExports,
    CollectedExports,
}

impl Inputs {
    pub fn set(&mut self, part: InputKind, section: impl Into<Option<Arc<Section>>>) {
        match section.into() {
            Some(section) => self.parts.insert(part, section),
            None => self.parts.remove(&part),
        };
    }

    /// Whether the address or the traits of any of some peers differ in `now`. Among very many peers, any counts.
    pub fn has_other_peers(&self, now: &Self, is_watched: impl Fn(&str) -> bool) -> bool {
        [InputKind::PeerAddresses, InputKind::PeerTraits].iter().any(|part| {
            let differences = Section::compare(
                self.parts.get(part).map(Arc::as_ref),
                now.parts.get(part).map(Arc::as_ref),
            );
            differences.is_some_and(|it| it.is_empty() || it.iter().any(|(name, _)| is_watched(name)))
        })
    }
}

/// In words, what differs in `now`, among the kinds that count.
pub fn differences(then: &Parts, now: &Parts, host: &str, counts: impl Fn(InputKind) -> bool) -> Vec<String> {
    let kinds = BTreeSet::from_iter(then.keys().chain(now.keys()).copied().filter(|&kind| counts(kind)));
    let mut reasons = Vec::new();
    let mut has_unworded_change = false;
    for kind in kinds {
        let Some(differences) = Section::compare(then.get(&kind).map(Arc::as_ref), now.get(&kind).map(Arc::as_ref))
        else {
            continue;
        };
        if differences.is_empty() {
            reasons.push(kind.describe_whole().to_owned());
        }
        for (name, difference) in differences {
            match kind.describe(name, difference, host) {
                Some(reason) => reasons.push(reason),
                None => has_unworded_change = true,
            }
        }
    }
    if reasons.is_empty() && has_unworded_change {
        reasons.push(InputKind::PeerTraits.describe_whole().to_owned());
    }
    reasons.dedup();
    reasons
}

impl InputKind {
    /// Whether it comes from other hosts.
    pub fn is_of_others(self) -> bool {
        self >= Self::PeerAddresses
    }

    /// `None` for what another part says already.
    fn describe(self, name: &str, difference: Difference, host: &str) -> Option<String> {
        let verb = match difference {
            Difference::Added => "is new",
            Difference::Changed => "changed",
            Difference::Removed => "is gone",
        };
        Some(match (self, difference) {
            (Self::PeerAddresses | Self::PeerTraits, _) if name == host => return None,
            (Self::Vars, _) => format!("var `{name}` {verb}"),
            (Self::Facts, _) => format!("fact `{name}` {verb}"),
            (Self::Groups, Difference::Removed) => format!("it left the group `{name}`"),
            (Self::Groups, _) => format!("it joined the group `{name}`"),
            (Self::Steps | Self::Checks, _) => format!("step `{name}` {verb}"),
            (Self::PeerMachines, Difference::Changed) => format!("peer `{name}` has another machine"),
            (Self::PeerMachines, _) => return None,
            (Self::PeerGroups, _) => format!("the group `{name}` has other hosts"),
            (Self::PeerVars, _) => format!("var {name} {verb}"),
            (Self::Exact | Self::Code | Self::OwnCode | Self::ToolsCode, _) => format!("{name} {verb}"),
            (Self::PeerAddresses, Difference::Changed) => format!("peer `{name}` moved"),
            (Self::PeerAddresses, _) => format!("peer `{name}` {verb}"),
            (Self::PeerTraits, Difference::Changed) => format!("peer `{name}` has other facts or groups"),
            (Self::PeerTraits, _) => return None,
            (Self::ShownExports | Self::CollectedExports, _) if name.is_empty() => {
                "declared exports changed".to_owned()
            }
            (Self::ShownExports | Self::CollectedExports, _) => format!("exports of `{name}` changed"),
        })
    }

    fn describe_whole(self) -> &'static str {
        match self {
            Self::Vars => "its vars changed",
            Self::Facts => "its facts changed",
            Self::Groups => "its groups changed",
            Self::Steps | Self::Checks => "the order of its steps changed",
            Self::Exact | Self::Code | Self::OwnCode | Self::ToolsCode => "its code changed",
            Self::PeerAddresses | Self::PeerMachines | Self::PeerGroups => "its peers came, went or moved",
            Self::PeerTraits | Self::PeerVars => "its peers changed",
            Self::ShownExports => "the exports that it is shown changed",
            Self::CollectedExports => "the exports that it collects changed",
        }
    }
}

/// Who runs this command.
pub fn operator() -> String {
    let mut actors = CI_ACTORS.iter().filter_map(|name| env::var(name));
    if let Some(actor) = actors.find(|actor| !actor.is_empty()) {
        return format!("{actor} (CI)");
    }
    let user = whoami::username().unwrap_or_else(|_| "unknown".to_owned());
    match whoami::hostname() {
        Ok(computer) => format!("{user}@{computer}"),
        Err(_) => user,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_of_a_drain_in_format_1_opens() {
        let stored = r#"{"version": 1, "machine": {"parts": []}, "drain": {"time": "2026-12-31T12:00:00Z", "is_complete": true}}"#;
        let receipt = Receipt::parse(stored).unwrap();
        assert_eq!(receipt.drain.map(|mark| mark.is_complete), Some(true));
    }
}
