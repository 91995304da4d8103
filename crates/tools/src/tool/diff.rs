//! What a plan does to the fleet. `plan` prints it, and `up` shows it before it asks. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;
use tfleet_base::redactor::Redactor;
use tfleet_base::secret::MASK;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_model::HostName;
use tfleet_model::fleet::{Export, Host, unknown};

use super::schedule::Schedule;

/// After this, a diff is still right, but may be longer than it need be.
const TIME_FOR_A_DIFF: Duration = Duration::from_secs(2);

#[derive(Default, Serialize)]
pub struct FleetDiff {
    /// Without those that nothing happens to.
    pub hosts: BTreeMap<HostName, HostDiff>,
    pub terraform: Totals,
    /// Only from `plan`, in a project that says how to roll.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
    /// What the diff cannot show, and why.
    pub notes: Vec<String>,
    /// What would make a step fail.
    #[serde(rename = "faults")]
    pub errors: Vec<String>,
    /// The apply may bring or take hosts that are not named here. A note says why.
    #[serde(skip)]
    pub may_lack_hosts: bool,
}

impl FleetDiff {
    pub fn with_action(&self, action: HostAction) -> impl Iterator<Item = &str> {
        let hosts = self.hosts.iter().filter(move |(_, host)| host.action == action);
        hosts.map(|(name, _)| name.as_str())
    }

    /// Those that will be on a machine that no step has seen.
    pub fn arriving(&self) -> impl Iterator<Item = &str> {
        self.with_action(HostAction::Create)
            .chain(self.with_action(HostAction::Replace))
    }

    /// Those whose machines are destroyed or replaced.
    pub fn leaving(&self) -> BTreeSet<&str> {
        let hosts = self.hosts.iter().filter(|(_, host)| host.loses_machine);
        hosts.map(|(name, _)| name.as_str()).collect()
    }

    /// Whether an edit outdates a host, whatever Terraform does.
    pub fn has_edits(&self) -> bool {
        self.hosts
            .values()
            .flat_map(|host| &host.changes)
            .any(|it| it.kind == Kind::Input)
    }

    pub fn has_changes(&self) -> bool {
        self.terraform.has_changes || !self.hosts.is_empty()
    }
}

/// Resources, counted as Terraform counts them: one that is replaced is both added and destroyed.
#[derive(Default, Serialize)]
pub struct Totals {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
    /// Also true where only outputs change, or resources are moved or imported.
    pub has_changes: bool,
}

#[derive(Serialize)]
pub struct HostDiff {
    pub action: HostAction,
    pub changes: Vec<Difference>,
    pub before_destroy: Vec<String>,
    pub steps: Vec<String>,
    /// Those whose targets only the apply decides.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub possible_steps: Vec<String>,
    /// False where the machine stays, as after a `removed` block, or is gone already.
    #[serde(skip)]
    pub loses_machine: bool,
}

impl HostDiff {
    pub fn new(action: HostAction) -> Self {
        Self {
            action,
            changes: Vec::new(),
            before_destroy: Vec::new(),
            steps: Vec::new(),
            possible_steps: Vec::new(),
            loses_machine: matches!(action, HostAction::Destroy | HostAction::Replace),
        }
    }
}

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostAction {
    Destroy,
    Replace,
    Create,
    Change,
    /// Terraform leaves it alone, and it becomes outdated.
    Reconfigure,
}

impl HostAction {
    pub const ALL: [Self; 5] = [
        Self::Destroy,
        Self::Replace,
        Self::Create,
        Self::Change,
        Self::Reconfigure,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Destroy => "destroy",
            Self::Replace => "replace",
            Self::Create => "create",
            Self::Change => "change",
            Self::Reconfigure => "reconfigure",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub kind: Kind,
    /// `None` for further ones of its kind, which only the apply can name.
    pub name: Option<String>,
    pub change: ChangeKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
    /// Unified, for text of several lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The host that exports a collected resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Self>,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A Terraform object that the host is.
    Machine,
    /// Its name, or a connection field.
    Field,
    Roster,
    Var,
    Fact,
    Group,
    Nodegroup,
    /// Other hosts, which its steps are shown.
    Peer,
    Export,
    /// Whatever else it was built from, and that differs from its receipt.
    Input,
    /// One of its catalog.
    Resource,
    Parameter,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Removed,
    Changed,
    /// Only the apply can tell whether it changes, or to what.
    Unknown,
}

impl ChangeKind {
    /// `None` if the two are the same.
    pub fn between<T: PartialEq>(before: Option<T>, after: Option<T>) -> Option<Self> {
        match (before, after) {
            (None, Some(_)) => Some(Self::Added),
            (Some(_), None) => Some(Self::Removed),
            (before, after) => (before != after).then_some(Self::Changed),
        }
    }
}

impl Difference {
    pub fn new(kind: Kind, name: Option<&str>, change: ChangeKind) -> Self {
        Self {
            kind,
            name: name.map(str::to_owned),
            change,
            before: None,
            after: None,
            sensitive: false,
            diff: None,
            reason: None,
            from: None,
            parameters: Vec::new(),
        }
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..self
        }
    }

    /// Adds the values, without the secrets that they spell out.
    pub fn showing(mut self, before: Option<&Value>, after: Option<&Value>, redactors: [&Redactor; 2]) -> Self {
        self.before = before.cloned();
        self.after = after.map(unknown::spelled_out);
        for value in self.before.iter_mut().chain(&mut self.after) {
            for redactor in redactors {
                redactor.value(value);
            }
        }
        if [&self.before, &self.after].into_iter().flatten().any(is_several_lines) {
            self.diff = self.text_diff();
        }
        self
    }

    /// Says only that there is a value, on the sides that have one.
    pub fn masking(self, before: Option<&Value>, after: Option<&Value>) -> Self {
        Self {
            before: before.map(|_| MASK.into()),
            after: after.map(|_| MASK.into()),
            sensitive: true,
            ..self
        }
    }

    /// `None` unless each side is text or absent.
    pub fn text_diff(&self) -> Option<String> {
        let [before, after] = [&self.before, &self.after].map(|side| side.as_ref().map_or(Some(""), Value::as_str));
        let diff = TextDiff::configure()
            .timeout(TIME_FOR_A_DIFF)
            .diff_lines(before?, after?);
        let unified = diff.unified_diff().missing_newline_hint(false).to_string();
        Some(unified).filter(|unified| !unified.is_empty())
    }
}

fn is_several_lines(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim_end().contains('\n'))
}

/// The two fleets that a tool is asked to compare.
pub struct Comparison<'a> {
    pub project: &'a Project,
    pub before: &'a Loaded,
    pub after: &'a Planned,
    /// The hosts that the tool works on, in each.
    pub hosts_before: Vec<&'a Host>,
    pub hosts_after: Vec<&'a Host>,
    /// What the plan does to the hosts themselves.
    pub diff: &'a FleetDiff,
    /// A copy of the project folder with the code to take for the fleet as it is.
    pub earlier_code: Option<&'a Path>,
}

/// What a tool would do differently.
#[derive(Default)]
pub struct ToolDiff {
    pub changes: BTreeMap<HostName, Vec<Difference>>,
    /// Those that come or go. One that changes is here in both forms.
    pub exports: Vec<Export>,
    pub notes: Vec<String>,
    pub errors: Vec<String>,
}
