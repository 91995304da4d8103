//! Whether a partial plan stays within the confirmed one, and within its stage.

use std::ops::RangeInclusive;

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, json};
use tfleet_model::plan::{Plan, ResourceChange, ValueChange, holds_unknown};

use super::resources::Resource;
use super::schedule::Schedule;
use super::turns::Turn;

const ERRORS_SHOWN: usize = 10;

/// What a plan is meant to apply.
#[derive(Clone)]
pub enum Span {
    Stages(RangeInclusive<usize>),
    /// What is left after the last batch.
    Rest,
    Whole,
}

/// `subject` names the plan in the error.
pub fn check(schedule: &Schedule, plan: &Plan, span: &Span, subject: &str) -> Result<()> {
    let mut errors = Vec::new();
    for planned in plan.managed_changes().filter(|it| !it.is_empty()) {
        errors.extend(error_of(schedule, planned, span));
    }
    for action in &plan.action_invocations {
        if !schedule
            .plan
            .action_invocations
            .iter()
            .any(|it| it["address"] == action["address"])
        {
            errors.push(format!(
                "invoke {}, which the whole plan does not",
                json::unquoted(&action["address"])
            ));
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    if errors.len() > ERRORS_SHOWN {
        let more = errors.split_off(ERRORS_SHOWN).len();
        errors.push(format!("do {more} more such things"));
    }
    bail!("{subject} would\n  {}", errors.join("\n  "))
}

fn error_of(schedule: &Schedule, planned: &ResourceChange, span: &Span) -> Option<String> {
    let deed = format!("{} {}", verb(planned), planned.address);
    let confirmed = schedule.resources.find(planned).filter(|it| holds(it.planned, planned));
    let Some((confirmed, turn)) = confirmed.and_then(|it| Some((it, schedule.turn_of(it)?))) else {
        return Some(format!("{deed}, which the whole plan does not"));
    };
    let is_machine = schedule.is_machine(confirmed);
    let is_out_of_turn = match (span, turn) {
        (Span::Whole, _) | (Span::Stages(_), Turn::Last) => false,
        (Span::Rest, _) => is_machine,
        (Span::Stages(stages), Turn::At(stage)) => stage > *stages.end() || (is_machine && stage < *stages.start()),
        (Span::Stages(stages), Turn::From(stage)) => stage > *stages.end(),
    };
    if is_out_of_turn && planned.change.deletes() {
        return Some(format!(
            "{deed} out of its turn{}",
            dependents_of(schedule, confirmed, span)
        ));
    }
    // What follows the machines has values of its own between two batches.
    let is_final =
        is_machine || !matches!(span, Span::Stages(_)) || (turn == Turn::At(0) && !confirmed.is_declaration());
    let differing = differing_attributes(confirmed.change(), &planned.change);
    (is_final && !differing.is_empty()).then(|| {
        format!(
            "{deed} with another `{}` than the whole plan has",
            differing.join("`, `")
        )
    })
}

fn verb(planned: &ResourceChange) -> &'static str {
    let change = &planned.change;
    let verbs = [
        (change.is_replacement(), "replace"),
        (change.deletes(), "destroy"),
        (change.creates(), "create"),
        (change.forgets(), "forget"),
        (change.imports(), "import"),
        (change.updates(), "change"),
    ];
    verbs
        .iter()
        .find(|(applies, _)| *applies)
        .map_or("move", |(_, verb)| verb)
}

/// What the rollout has made anew it may also change, as later batches give it further values.
fn holds(confirmed: &ResourceChange, planned: &ResourceChange) -> bool {
    let (whole, part) = (&confirmed.change, &planned.change);
    (!part.deletes() || whole.deletes())
        && (!part.creates() || whole.creates())
        && (!part.only_leaves() || whole.only_leaves())
        && (!part.updates() || whole.updates() || whole.creates())
        && (!part.forgets() || whole.forgets())
        && (!part.imports() || whole.imports())
        && (planned.previous_address.is_none() || planned.previous_address == confirmed.previous_address)
}

fn dependents_of(schedule: &Schedule, resource: &Resource, span: &Span) -> String {
    let Span::Stages(stages) = span else {
        return String::new();
    };
    let mut due = schedule.due(stages.clone());
    due.retain(|it| schedule.resources.graph.depends_on(&it.block, &resource.block));
    match Vec::from_iter(due.iter().map(|it| it.name()))[..] {
        [] => String::new(),
        [only] => format!(", since {only} depends on it"),
        ref several => format!(", since {} depend on it", first_few(several)),
    }
}

/// Those that `part` would give a value that `whole` is known not to give them.
fn differing_attributes<'a>(whole: &ValueChange, part: &'a ValueChange) -> Vec<&'a str> {
    let mut names = Vec::new();
    for (name, value) in json::members(&part.after) {
        let is_kept = !part.creates() && part.before[name] == *value;
        let marks = [&whole.after_unknown[name], &part.after_unknown[name]];
        if !is_kept && differs([&whole.after[name], value], marks) {
            names.push(name.as_str());
        }
    }
    names
}

/// A list with an unknown part is not compared: it may be a set, whose order that part decides.
fn differs([one, other]: [&Value; 2], unknown: [&Value; 2]) -> bool {
    if !unknown.into_iter().any(holds_unknown) {
        return one != other;
    }
    if unknown.iter().any(|marks| marks.as_bool() == Some(true)) {
        return false;
    }
    let mut keys = json::members(one).chain(json::members(other)).map(|(key, _)| key);
    keys.any(|key| differs([&one[key], &other[key]], unknown.map(|marks| &marks[key])))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn planned(actions: &str) -> ResourceChange {
        let change = json!({"actions": actions.split(',').collect::<Vec<_>>()});
        serde_json::from_value(json!({"address": "a.b", "mode": "managed", "type": "a", "change": change})).unwrap()
    }

    #[test]
    fn a_part_may_do_less_to_a_resource_than_the_whole_and_never_more() {
        let all = ["create", "update", "delete", "delete,create", "forget"];
        for (whole, allowed) in [
            ("no-op", &[][..]),
            ("create", &["create", "update"]),
            ("update", &["update"]),
            ("delete", &["delete"]),
            ("create,delete", &["create", "update", "delete,create"]),
            ("forget", &["forget"]),
        ] {
            let held: Vec<&str> = all
                .into_iter()
                .filter(|part| holds(&planned(whole), &planned(part)))
                .collect();
            assert_eq!(held, allowed, "{whole}");
        }
    }

    #[test]
    fn only_values_that_both_plans_know_are_compared() {
        let change = |after, unknown| {
            serde_json::from_value(json!({"actions": ["create"], "after": after, "after_unknown": unknown})).unwrap()
        };
        let whole = change(
            json!({"image": "v2", "tags": {"a": 1}, "meta": {"a": 1}, "list": [null, 1]}),
            json!({"ip": true, "tags": {"b": true}, "meta": {"b": true}, "list": [true, false]}),
        );
        let part = json!({"image": "v3", "ip": "x", "tags": {"a": 1, "b": 2}, "meta": {"a": 2}, "list": [1, 2]});
        assert_eq!(
            differing_attributes(&whole, &change(part, json!({}))),
            ["image", "meta"]
        );
    }
}
