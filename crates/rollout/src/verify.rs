//! Whether a partial plan stays within the confirmed one, and within its stage.

use std::collections::{HashMap, HashSet};
use std::fmt;

use tfleet_base::bail;
use tfleet_base::digest::Keyed;
use tfleet_base::error::Result;
use tfleet_base::maps::QuickMap;
use tfleet_base::wording::first_few;
use tfleet_model::ResourceAddress;
use tfleet_model::plan::{Cause, Plan};

use crate::changes::{Change, Changes};
use crate::staging::{ApprovedChange, Role};
use crate::timeline::{Due, Stage, Timeline};

const VIOLATIONS_SHOWN: usize = 10;

#[derive(Debug, PartialEq)]
pub enum Violation {
    NotConfirmed {
        verb: &'static str,
        address: ResourceAddress,
    },
    OutOfTurn {
        verb: &'static str,
        address: ResourceAddress,
        /// What the stage applies that has brought it along.
        dependents: Vec<ResourceAddress>,
    },
    OtherValues {
        verb: &'static str,
        address: ResourceAddress,
        attributes: Vec<String>,
    },
    /// Of a Terraform action.
    Invocation(String),
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    /// The attributes that have other values than the confirmed ones, as they may between two batches. An edit to the
    /// code would look the same, and only [`verify_final_values`] tells.
    pub interim: Vec<(ResourceAddress, Vec<String>)>,
}

pub fn verify(timeline: &Timeline, stage: Stage, partial: &Changes) -> Verdict {
    let by_object: QuickMap<_, _> = timeline
        .changes()
        .map(|it| ((&it.0.change.address, &it.0.change.deposed), it))
        .collect();
    let later = later_changes(timeline, stage);
    let unsettled: HashSet<&str> = later.iter().map(|it| it.block.as_str()).collect();
    let departing = later
        .iter()
        .filter(|it| it.role == Role::Machine && it.change.only_leaves());
    let shrinking: HashSet<&str> = departing.map(|it| it.block.as_str()).collect();
    let depends_on =
        |block: &str, blocks: &HashSet<&str>| timeline.staging.graph.ancestors(block).any(|it| blocks.contains(it));
    let Verdict {
        mut violations,
        mut interim,
    } = Verdict::default();
    for change in &partial.resources {
        let (verb, address) = (change.verb(), change.address.clone());
        let confirmed = by_object.get(&(&change.address, &change.deposed));
        let Some(&(approved, due)) = confirmed.filter(|(approved, _)| approved.change.covers(change)) else {
            violations.push(Violation::NotConfirmed { verb, address });
            continue;
        };
        if is_out_of_turn(change, approved.role, due, stage) {
            let dependents = dependents(timeline, stage, approved);
            violations.push(Violation::OutOfTurn {
                verb,
                address,
                dependents,
            });
            continue;
        }
        // What depends on a later change has values of its own between two batches.
        let is_final = approved.role == Role::Machine
            || (approved.role != Role::Declaration && due == Due::At(0))
            || !depends_on(&approved.block, &unsettled);
        // A list of machines has those that go last until they do. Their stage then updates it, if that can be done in place.
        let lists_departing = depends_on(&approved.block, &shrinking);
        let may_differ = |it: &String| !is_final || (lists_departing && approved.change.may_defer(change, it));
        let attributes = approved.change.contradicted_by(change);
        if !attributes.iter().all(may_differ) {
            let attributes = attributes.into_iter().filter(|it| !may_differ(it)).collect();
            violations.push(Violation::OtherValues {
                verb,
                address,
                attributes,
            });
        } else if !attributes.is_empty() {
            interim.push((address, attributes));
        }
    }
    let invoked = partial.invocations.difference(&timeline.staging.invocations);
    violations.extend(invoked.cloned().map(Violation::Invocation));
    Verdict { violations, interim }
}

/// Refuses a new plan for what is left of a confirmed one, if it would do anything else.
pub fn verify_rest(confirmed: &Plan, rest: &Plan) -> Result<()> {
    let key = Keyed::new("");
    let (confirmed, invoked) = (Changes::of(confirmed, &key), crate::changes::invocations(rest));
    let by_address = by_address(&confirmed.resources);
    let mut violations = Vec::from_iter(
        invoked
            .difference(&confirmed.invocations)
            .cloned()
            .map(Violation::Invocation),
    );
    for planned in rest.managed_changes().filter(|it| !it.is_empty()) {
        let change = Change::of(planned, &key);
        let (verb, address) = (change.verb(), change.address.clone());
        // An apply that stops may leave a new object tainted, or an old one deposed.
        let is_left_over = planned.deposed.is_some() || planned.cause() == Cause::Tainted;
        let was_deposed = || {
            planned.deposed.is_some()
                && confirmed
                    .resources
                    .iter()
                    .any(|it| it.address == address && it.deposed == planned.deposed)
        };
        match by_address
            .get(&address)
            .filter(|it| it.covers(&change) || (is_left_over && it.creates()))
        {
            None if was_deposed() => {}
            None => violations.push(Violation::NotConfirmed { verb, address }),
            Some(confirmed) => {
                let attributes = confirmed.contradicted_by(&change);
                violations.extend((!attributes.is_empty()).then_some(Violation::OtherValues {
                    verb,
                    address,
                    attributes,
                }));
            }
        }
    }
    refuse_any(&violations, "what is left of the plan")
}

/// Whether a plan of all that is left still ends in the confirmed values, for the attributes of [`Verdict::interim`].
pub(crate) fn verify_final_values(
    timeline: &Timeline,
    interim: Vec<(ResourceAddress, Vec<String>)>,
    whole: &Changes,
) -> Vec<Violation> {
    let confirmed = by_address(timeline.staging.changes.iter().map(|it| &it.change));
    let now = by_address(&whole.resources);
    let mut violations = Vec::new();
    for (address, mut attributes) in interim {
        let Some((confirmed, now)) = confirmed.get(&address).zip(now.get(&address)) else {
            continue;
        };
        attributes.retain(|it| confirmed.ends_otherwise_than(now, it));
        if !attributes.is_empty() {
            violations.push(Violation::OtherValues {
                verb: now.verb(),
                address,
                attributes,
            });
        }
    }
    violations
}

fn by_address<'a>(changes: impl IntoIterator<Item = &'a Change>) -> HashMap<&'a ResourceAddress, &'a Change> {
    let current = changes.into_iter().filter(|it| it.deposed.is_none());
    current.map(|it| (&it.address, it)).collect()
}

/// Those that a later stage applies, or applies again.
fn later_changes<'a>(timeline: &Timeline<'a>, stage: Stage) -> Vec<&'a ApprovedChange> {
    let Some(stages) = stage.numbers().filter(|_| !timeline.ends_with(stage)) else {
        return Vec::new();
    };
    let later = timeline
        .changes()
        .filter(|(_, due)| matches!(due, Due::From(_)) || due.is_after(*stages.end()));
    later.map(|(approved, _)| approved).collect()
}

fn is_out_of_turn(change: &Change, role: Role, due: Due, stage: Stage) -> bool {
    let is_machine = matches!(role, Role::Machine | Role::NewMachine);
    let is_disruptive = change.deletes() || (is_machine && change.may_interrupt);
    if !is_disruptive {
        return false;
    }
    match (stage.numbers(), due) {
        (None, _) => stage == Stage::Rest && is_machine,
        (Some(_), Due::Last) => false,
        (Some(stages), _) if is_machine => !due.is_in(&stages),
        (Some(stages), _) => due.is_after(*stages.end()),
    }
}

fn dependents(timeline: &Timeline, stage: Stage, of: &ApprovedChange) -> Vec<ResourceAddress> {
    let Some(stages) = stage.numbers() else {
        return Vec::new();
    };
    let mut dependents = Vec::new();
    for (approved, due) in timeline.changes() {
        if due.is_in(&stages) && timeline.staging.graph.depends_on(&approved.block, &of.block) {
            dependents.push(approved.change.address.clone());
        }
    }
    dependents
}

/// `subject` names the plan.
pub(crate) fn refuse_any(violations: &[Violation], subject: &str) -> Result<()> {
    if violations.is_empty() {
        return Ok(());
    }
    let mut lines: Vec<String> = violations
        .iter()
        .take(VIOLATIONS_SHOWN)
        .map(Violation::to_string)
        .collect();
    if violations.len() > VIOLATIONS_SHOWN {
        lines.push(format!("do {} more such things", violations.len() - VIOLATIONS_SHOWN));
    }
    bail!("{subject} would\n  {}", lines.join("\n  "))
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotConfirmed { verb, address } => write!(f, "{verb} {address}, which the whole plan does not"),
            Self::OutOfTurn {
                verb,
                address,
                dependents,
            } => {
                write!(f, "{verb} {address} out of its turn")?;
                match Vec::from_iter(dependents.iter().map(ResourceAddress::as_str))[..] {
                    [] => Ok(()),
                    [only] => write!(f, ", since {only} depends on it"),
                    ref several => write!(f, ", since {} depend on it", first_few(several)),
                }
            }
            Self::OtherValues {
                verb,
                address,
                attributes,
            } => {
                let attributes = attributes.join("`, `");
                write!(
                    f,
                    "{verb} {address} with another `{attributes}` than the whole plan has"
                )
            }
            Self::Invocation(action) => write!(f, "invoke {action}, which the whole plan does not"),
        }
    }
}
