//! Says once what many lines would repeat. `--format json` has each difference by itself.

use tfleet_base::wording::first_few;
use tfleet_model::ResourceAddress;
use tfleet_model::fleet::unknown;
use tfleet_tools::tool::diff::{ChangeKind, Difference, Kind};

use super::lines::{self, Line};

/// One difference that stands for the same one of several hosts, if there is such.
pub fn shared(each: &[&Difference]) -> Option<Difference> {
    let are_alike = |general: fn(&Difference) -> Difference| {
        let first = general(each[0]);
        each.iter().all(|it| general(it) == first).then_some(first)
    };
    are_alike(Difference::clone).or_else(|| are_alike(without_own_part))
}

/// A machine's key is in the host's name as a rule, and an old value says little where the new one is unknown.
fn without_own_part(difference: &Difference) -> Difference {
    let mut general = difference.clone();
    if let (Kind::Machine, Some(address)) = (general.kind, &mut general.name) {
        *address = ResourceAddress::from(address.as_str()).split_key().0.to_owned();
    } else if is_wholly_unknown(difference) {
        general.before = None;
    }
    general
}

fn is_wholly_unknown(difference: &Difference) -> bool {
    let has_no_known_part = difference.after.as_ref().is_none_or(|after| *after == unknown::TEXT);
    difference.change == ChangeKind::Unknown && has_no_known_part && difference.diff.is_none()
}

/// What gets one line for all its kind.
#[derive(Clone, Copy, PartialEq)]
enum Fold {
    UnknownFacts,
    NewFacts,
    NewGroups,
}

fn fold_of(difference: &Difference) -> Option<Fold> {
    let is_plain = difference.name.is_some() && difference.reason.is_none() && difference.diff.is_none();
    match (difference.kind, difference.change) {
        _ if !is_plain => None,
        (Kind::Fact, ChangeKind::Unknown) => Some(Fold::UnknownFacts),
        (Kind::Fact, ChangeKind::Added) => Some(Fold::NewFacts),
        (Kind::Group, ChangeKind::Added) => Some(Fold::NewGroups),
        _ => None,
    }
}

pub fn describe(differences: &[Difference], depth: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for difference in differences {
        let fold = fold_of(difference);
        let alike = Vec::from_iter(differences.iter().filter(|it| fold.is_some() && fold_of(it) == fold));
        match (fold, &alike[..]) {
            (Some(fold), [first, _, ..]) if std::ptr::eq(*first, difference) => {
                lines.push(Line::new(depth, difference.change, folded(fold, &alike)));
            }
            (_, [_, _, ..]) => {}
            _ => lines::describe(difference, depth, &mut lines),
        }
    }
    lines
}

fn folded(fold: Fold, alike: &[&Difference]) -> String {
    let names = Vec::from_iter(alike.iter().filter_map(|it| it.name.as_deref()));
    match fold {
        Fold::UnknownFacts => format!("facts {}: {}", first_few(&names), unknown::TEXT),
        Fold::NewGroups => format!("groups {}", names.join(", ")),
        Fold::NewFacts => {
            let values = alike
                .iter()
                .map(|it| it.after.as_ref().map(lines::spelled).unwrap_or_default());
            let facts = names.iter().zip(values).map(|(name, value)| format!("{name}: {value}"));
            format!("facts {}", Vec::from_iter(facts).join(", "))
        }
    }
}
