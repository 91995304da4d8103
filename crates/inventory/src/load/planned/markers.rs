//! Puts a marker in the place of each value that a plan leaves to the apply.

use serde_json::{Map, Value, json};
use tfleet_base::json;
use tfleet_model::OUTPUT;
use tfleet_model::fleet::unknown::{Markers, is_marker};
use tfleet_model::plan::{Plan, ValueChange, holds_unknown};

use super::output::output_before;
use crate::declare::document;
use crate::declare::document::Section;
use crate::declare::schema::{ResourceType, Role, Type};

/// What an entry of the output is taken to have, besides its present keys, when none of it is known.
const LIKELY_KEYS: [&str; 6] = ["address", "groups", "facts", "vars", "roster", "children"];

/// `marks` is `true` wherever `value` is unknown. There a map lacks the key, and a list has null.
pub fn mark(value: &mut Value, marks: &Value, markers: &mut Markers) {
    if *marks == true {
        *value = markers.fresh().into();
    }
    for (key, marks) in json::members(marks).filter(|(_, marks)| holds_unknown(marks)) {
        if value.is_null() || value.is_object() {
            mark(&mut value[key], marks, markers);
        }
    }
    if let (Value::Array(items), Value::Array(marks)) = (value, marks) {
        items.resize(items.len().max(marks.len()), Value::Null);
        for (item, marks) in items.iter_mut().zip(marks) {
            mark(item, marks, markers);
        }
    }
}

/// Gives each unknown attribute its type. A map whose key is a marker may have any keys, and a list likewise.
pub fn shape_declaration(attributes: &mut Value, schema: &ResourceType, markers: &mut Markers) {
    let is_rank_unknown = schema
        .with_role(Role::Priority)
        .any(|it| is_marker(&attributes[it.name]));
    for attribute in schema.attributes() {
        let Some(value) = attributes.get_mut(attribute.name) else {
            continue;
        };
        // Without a priority there is no telling which of its values win.
        let has_rank = !matches!(attribute.role, Role::Name | Role::Target | Role::Key | Role::Links);
        if is_rank_unknown && has_rank && !value.is_null() {
            *value = markers.fresh().into();
        }
        if is_marker(value) {
            *value = match attribute.kind {
                _ if attribute.role == Role::Priority => Value::Null,
                Type::Map | Type::TextMap => json!({markers.fresh(): value}),
                Type::Texts => json!([value]),
                _ => continue,
            };
        }
    }
}

/// Whether not even the names of the output's hosts are known.
pub fn hides_hosts(plan: &Plan) -> bool {
    let marks = plan.output_changes.get(OUTPUT).map(|change| &change.after_unknown);
    marks.is_some_and(|marks| *marks == true || marks["hosts"] == true)
}

/// The fleet document that the output will hold. A section that is unknown as a whole keeps its present names.
pub fn document(plan: &Plan, change: &ValueChange, markers: &mut Markers) -> Option<Value> {
    let mut document = change.after.clone();
    if !holds_unknown(&change.after_unknown) {
        return Some(document).filter(|document| !document.is_null());
    }
    let before = output_before(plan).and_then(|mut output| document::of_output(output["value"].take()).ok());
    let before = before.unwrap_or_default();
    mark(&mut document, &change.after_unknown, markers);
    if is_marker(&document) {
        let sections = json::members(&before).map(|(key, _)| key.as_str()).chain(["hosts"]);
        document = sections.map(|key| (key, markers.fresh())).collect();
    }
    for (key, content) in document.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "hosts" => shape_section(content, &before[key], Section::Hosts, markers),
            "groups" => shape_section(content, &before[key], Section::Groups, markers),
            "nodegroups" if is_marker(content) => *content = unknown_entries(&before[key], markers).into(),
            "exports" => shape_exports(content, markers),
            _ => {}
        }
    }
    Some(document)
}

fn unknown_entries(present: &Value, markers: &mut Markers) -> Map<String, Value> {
    let names = json::members(present).map(|(name, _)| name.clone());
    names.map(|name| (name, markers.fresh().into())).collect()
}

fn shape_section(entries: &mut Value, before: &Value, section: Section, markers: &mut Markers) {
    if is_marker(entries) {
        let mut all = unknown_entries(before, markers);
        all.insert(markers.fresh(), markers.fresh().into());
        *entries = all.into();
    }
    let schema = section.resource_type();
    for (name, entry) in entries.as_object_mut().into_iter().flatten() {
        if is_marker(entry) {
            let keys = schema.document_keys().map(|attribute| attribute.name);
            let likely = keys.filter(|key| LIKELY_KEYS.contains(key) || !before[name][key].is_null());
            *entry = likely.map(|key| (key, markers.fresh())).collect();
        }
        shape_declaration(entry, schema, markers);
    }
}

fn shape_exports(exports: &mut Value, markers: &mut Markers) {
    if is_marker(exports) {
        *exports = json!([exports]);
    }
    for export in exports.as_array_mut().into_iter().flatten() {
        if is_marker(export) {
            *export = json!({"type": "Unknown", "title": markers.fresh(), "tags": markers.fresh()});
        }
        shape_declaration(export, Section::Exports.resource_type(), markers);
    }
}

#[cfg(test)]
mod tests {
    use tfleet_model::fleet::unknown::{TEXT, spelled_out};

    use super::*;

    fn document_after(change: Value) -> Value {
        let plan: Plan = serde_json::from_value(json!({"output_changes": {"tfleet": change}})).unwrap();
        spelled_out(&document(&plan, &plan.output_changes[OUTPUT], &mut Markers::default()).unwrap())
    }

    #[test]
    fn an_unknown_part_keeps_its_known_neighbours_and_gets_its_type() {
        let document = document_after(json!({
            "after": {"hosts": {"web": {"port": 22, "vars": {"peers": ["a", null]}}}},
            "after_unknown": {"hosts": {"web": {"groups": true, "facts": true, "vars": {"peers": [false, true]}}}},
        }));
        assert_eq!(
            document["hosts"]["web"],
            json!({"port": 22, "vars": {"peers": ["a", TEXT]}, "groups": [TEXT], "facts": {TEXT: TEXT}})
        );
    }

    #[test]
    fn an_output_that_is_unknown_keeps_its_hosts_even_if_it_was_encoded() {
        let before = json!({"hosts": {"web": {"port": 22}}});
        for before in [before.to_string().into(), before] {
            let document = document_after(json!({"before": before, "after_unknown": true}));
            assert_eq!(document["hosts"]["web"]["port"], TEXT);
        }
    }
}
