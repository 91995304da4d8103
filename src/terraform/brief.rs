//! Terraform's plan in brief: each resource that changes, and the values that change in one that stays or is replaced.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;
use tfleet_base::json;
use tfleet_base::redactor::Redactor;
use tfleet_base::secret::{MASK, is_named_like_a_secret};
use tfleet_model::fleet::unknown;
use tfleet_model::plan::{Plan, ResourceChange, ValueChange};
use tfleet_tools::tool::events::ResourceLine;

const MOST_VALUES: usize = 5;
const LONGEST_VALUE: usize = 60;

pub fn of(plan: &Plan, redactor: &Redactor) -> Vec<ResourceLine> {
    let line = |mark, text| ResourceLine { mark, text };
    if plan.is_empty() {
        return vec![line("", "Terraform: no changes.".to_owned())];
    }
    // The instances of one resource share a line, if the same happens to them.
    let mut alike: IndexMap<_, Vec<&str>> = IndexMap::new();
    for object in plan.managed_changes().filter(|it| !it.is_empty()) {
        let (resource, key) = object.address.split_key();
        let subject = (mark_of(&object.change), resource, details(object, redactor));
        alike.entry(subject).or_default().push(key);
    }
    let mut lines = vec![line(
        "",
        format!("Terraform: {}; `-v` shows its whole plan.", totals(plan)),
    )];
    for ((mark, resource, details), keys) in alike {
        lines.push(line(mark, redactor.text(&format!("{resource}{}", keys.join(", ")))));
        lines.extend(details.iter().map(|detail| line("", format!("      {detail}"))));
    }
    for action in plan.action_invocations.iter().filter_map(|it| it["address"].as_str()) {
        lines.push(line("!", format!("{action} is invoked")));
    }
    let outputs = Vec::from_iter(plan.changed_outputs());
    if !outputs.is_empty() {
        lines.push(line("~", format!("outputs: {}", outputs.join(", "))));
    }
    lines
}

fn totals(plan: &Plan) -> String {
    let number = |does: fn(&ValueChange) -> bool| plan.managed_changes().filter(|it| does(&it.change)).count();
    let [add, change, destroy] = [ValueChange::creates, ValueChange::updates, ValueChange::deletes].map(number);
    format!("{add} to add, {change} to change, {destroy} to destroy")
}

fn mark_of(change: &ValueChange) -> &'static str {
    if change.is_replacement() {
        "-/+"
    } else if change.creates() {
        "+"
    } else if change.deletes() {
        "-"
    } else {
        "~"
    }
}

fn details(object: &ResourceChange, redactor: &Redactor) -> Vec<String> {
    let change = &object.change;
    let mut details = Vec::from_iter(object.previous_address.iter().map(|old| format!("moved from {old}")));
    for (applies, text) in [
        (change.imports(), "imported"),
        (change.forgets(), "taken out of the state, and not destroyed"),
        (
            object.deposed.is_some(),
            "an old object that an earlier apply left behind",
        ),
    ] {
        details.extend(applies.then(|| text.to_owned()));
    }
    if !change.updates() && !change.is_replacement() {
        return details;
    }
    let mut values = Vec::new();
    for (name, place) in Place::of(change).members() {
        // Much of a new object is unknown, whatever the code says.
        let forces = change.replace_paths.iter().any(|path| path[0] == name);
        if change.updates() || forces || !tfleet_model::plan::holds_unknown(place.unknown) {
            place.compare(&name, redactor, &mut values);
        }
    }
    if values.len() > MOST_VALUES + 1 {
        let rest = values.split_off(MOST_VALUES).len();
        values.push(format!("and {rest} more"));
    }
    details.extend(values);
    details
}

/// One place in an object, with all that the plan says of it.
#[derive(Clone, Copy)]
struct Place<'a> {
    before: &'a Value,
    after: &'a Value,
    unknown: &'a Value,
    sensitive: [&'a Value; 2],
    is_secret: bool,
}

impl<'a> Place<'a> {
    fn of(change: &'a ValueChange) -> Self {
        Self {
            before: &change.before,
            after: &change.after,
            unknown: &change.after_unknown,
            sensitive: [&change.before_sensitive, &change.after_sensitive],
            // Before Terraform 0.15 a plan has no marks.
            is_secret: change.after_sensitive.is_null()
                || change.after_sensitive == true
                || change.before_sensitive == true,
        }
    }

    fn at(self, step: impl serde_json::value::Index + Copy, is_named_so: bool) -> Self {
        let sensitive = self.sensitive.map(|marks| &marks[step]);
        Self {
            before: &self.before[step],
            after: &self.after[step],
            unknown: &self.unknown[step],
            sensitive,
            is_secret: self.is_secret || is_named_so || sensitive.iter().any(|mark| **mark == true),
        }
    }

    fn members(self) -> Vec<(String, Self)> {
        let names = [self.before, self.after, self.unknown]
            .into_iter()
            .flat_map(json::members);
        let names = BTreeSet::from_iter(names.map(|(name, _)| name.as_str()));
        let member = |name: &str| (name.to_owned(), self.at(name, is_named_like_a_secret(name)));
        names.into_iter().map(member).collect()
    }

    fn compare(self, path: &str, redactor: &Redactor, lines: &mut Vec<String>) {
        let is_unknown = *self.unknown == true;
        let is_nested = |value: &Value| value.is_object() || value.is_array();
        // A refresh may turn one of these into another.
        let is_blank = |value: &Value| {
            json::leaves(value)
                .iter()
                .all(|it| it.is_null() || **it == "" || **it == false)
        };
        let is_same = self.before == self.after || (self.after.is_null() && is_blank(self.before));
        if is_same && !tfleet_model::plan::holds_unknown(self.unknown) {
            return;
        }
        if self.is_secret && !redactor.shows_sensitive() {
            lines.push(redactor.text(&format!("{path}: {MASK}")));
        } else if is_unknown {
            lines.push(redactor.text(&format!("{path}: {}", unknown::TEXT)));
        } else if is_nested(self.before) || is_nested(self.after) {
            for (name, place) in self.members() {
                place.compare(&format!("{path}.{name}"), redactor, lines);
            }
            for index in 0..json::items(self.before).len().max(json::items(self.after).len()) {
                self.at(index, false)
                    .compare(&format!("{path}[{index}]"), redactor, lines);
            }
        } else {
            let [before, after] = [self.before, self.after].map(|value| spell(value, redactor));
            lines.push(format!("{}: {before} -> {after}", redactor.text(path)));
        }
    }
}

fn spell(value: &Value, redactor: &Redactor) -> String {
    let mut shown = value.clone();
    redactor.value(&mut shown);
    let text = shown.to_string();
    if text.chars().count() > LONGEST_VALUE || text.contains("\\n") {
        return "(a long text)".to_owned();
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn brief(changes: &[(&str, Value)]) -> String {
        let object = |(address, change): &(&str, Value)| json!({"address": address, "mode": "managed", "type": "a", "change": change});
        let plan = json!({"resource_changes": Vec::from_iter(changes.iter().map(object))});
        let lines = of(&serde_json::from_value(plan).unwrap(), &Redactor::new(["known-secret"]));
        let lines = lines[1..]
            .iter()
            .map(|it| format!("{} {}", it.mark, it.text.trim()).trim().to_owned());
        Vec::from_iter(lines).join("; ")
    }

    fn update(before: Value, after: Value, sensitive: Value) -> Value {
        json!({"actions": ["update"], "before": before, "after": after, "after_sensitive": sensitive})
    }

    #[test]
    fn instances_share_a_line_and_each_is_named() {
        let [create, delete] = ["create", "delete"].map(|action| json!({"actions": [action]}));
        let changes = [
            ("a.b[0]", create.clone()),
            ("a.b[1]", create),
            ("m[0].a.c[\"x[1]\"]", delete),
        ];
        assert_eq!(brief(&changes), "+ a.b[0], [1]; - m[0].a.c[\"x[1]\"]");
    }

    #[test]
    fn a_value_that_changes_is_shown_unless_it_may_be_secret() {
        for (before, after, sensitive, expected) in [
            (
                json!({"rule": [{"port": 22}]}),
                json!({"rule": [{"port": 0}]}),
                json!({}),
                "rule[0].port: 22 -> 0",
            ),
            (
                json!({"a": {"key": 1}}),
                json!({"a": {"other": 2}}),
                json!({"a": true}),
                "a: (sensitive)",
            ),
            (
                json!({"a": ["x"]}),
                json!({"a": ["y"]}),
                json!({"a": [true]}),
                "a[0]: (sensitive)",
            ),
            (
                json!({"password": "x"}),
                json!({"password": "y"}),
                json!({}),
                "password: (sensitive)",
            ),
            (
                json!({"a": ""}),
                json!({"a": "a known-secret"}),
                json!({}),
                "a: \"\" -> \"a (sensitive)\"",
            ),
            (json!({"a": "x"}), json!({"a": "y"}), Value::Null, "a: (sensitive)"),
            (
                json!({"a": "x"}),
                json!({"a": "y\nz"}),
                json!({}),
                "a: \"x\" -> (a long text)",
            ),
        ] {
            assert_eq!(
                brief(&[("a.b", update(before, after, sensitive))]),
                format!("~ a.b; {expected}")
            );
        }
    }
}
