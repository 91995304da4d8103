//! Adds to Puppet's errors what it cannot know: which nodes are involved.

use std::collections::BTreeSet;

use serde_json::Value;
use tfleet_base::{json, limits};
use tfleet_model::fleet::Export;

const RELATIONSHIPS: [&str; 4] = ["require", "before", "notify", "subscribe"];

/// `offered` are the exports that the node's collectors were given.
pub fn compile_error(node: &str, reason: &str, offered: &[&Export]) -> String {
    let lower_case = reason.to_lowercase();
    let mut involved = offered.to_vec();
    involved.retain(|export| is_named(export, &lower_case) || has_missing_target(export, &lower_case));
    if involved.is_empty() {
        involved.extend(offered.iter().filter(|export| is_pointed_at(export, reason)));
    }
    let mut message = format!("{node}: {}", reason.trim_end_matches(&format!(" on node {node}")));
    for export in &involved {
        message += &format!(
            "\n  {} is exported by {}",
            export.shown_reference(),
            export.provenance()
        );
    }
    if involved.len() == 1 && lower_case.contains("duplicate") {
        message += &format!("\n  and {node} declares it too");
    }
    message
}

fn is_named(export: &Export, lower_case_reason: &str) -> bool {
    lower_case_reason.contains(&export.reference().to_lowercase())
}

/// Whether the export refers to the resource that Puppet could not find.
fn has_missing_target(export: &Export, lower_case_reason: &str) -> bool {
    if !lower_case_reason.contains("could not find resource") {
        return false;
    }
    let relationships = RELATIONSHIPS.iter().filter_map(|name| export.parameters.get(*name));
    let mut targets = relationships.flat_map(json::one_or_many).filter_map(Value::as_str);
    targets.any(|target| lower_case_reason.contains(&target.to_lowercase().replace(['\'', '"'], "")))
}

/// Whether the error is at the export's own file and line.
fn is_pointed_at(export: &Export, reason: &str) -> bool {
    let (Some(file), Some(line)) = (&export.file, export.line) else {
        return false;
    };
    reason.contains(&format!("{file}, line: {line})"))
}

/// `changes` are the exports that came, went or changed in the last rounds.
pub fn no_fixed_point<'a>(changes: impl Iterator<Item = &'a Export>) -> String {
    let lines: BTreeSet<String> = changes
        .map(|export| format!("\n  {} of {}", export.shown_reference(), export.provenance()))
        .collect();
    let rounds = limits::PUPPET_ROUNDS;
    format!(
        "no fixed point: after {rounds} rounds these exports still change:{}",
        String::from_iter(lines)
    )
}
