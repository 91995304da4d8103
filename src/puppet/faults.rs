//! Adds to Puppet's errors what it cannot know: which nodes are involved.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use crate::base::{json, limits};
use crate::fleet::Export;

const RELATIONSHIPS: [&str; 4] = ["require", "before", "notify", "subscribe"];

/// `offered` are the exports that the node's collectors were given.
pub fn compile_error(node: &str, reason: &str, offered: &[&Export]) -> String {
    let said = reason.to_lowercase();
    let is_named = |export: &Export| said.contains(&export.reference().to_lowercase());
    let has_missing_target = |export: &Export| {
        let targets = RELATIONSHIPS.iter().filter_map(|name| export.parameters.get(*name));
        let mut targets = targets.flat_map(json::one_or_many).filter_map(Value::as_str);
        said.contains("could not find resource")
            && targets.any(|target| said.contains(&target.to_lowercase().replace(['\'', '"'], "")))
    };
    let is_placed = |export: &Export| {
        export
            .file
            .as_ref()
            .zip(export.line)
            .is_some_and(|(file, line)| reason.contains(&format!("{file}, line: {line})")))
    };
    let mut involved: Vec<_> = offered.iter().filter(|export| is_named(export) || has_missing_target(export)).collect();
    if involved.is_empty() {
        involved.extend(offered.iter().filter(|export| is_placed(export)));
    }
    let mut message = format!("{node}: {}", reason.trim_end_matches(&format!(" on node {node}")));
    for export in &involved {
        message += &format!("\n  {} is exported by {}", export.shown_reference(), export.provenance());
    }
    if involved.len() == 1 && said.contains("duplicate") {
        message += &format!("\n  and {node} declares it too");
    }
    message
}

/// `changes` are the exports that came, went or changed in the last rounds.
pub fn no_fixed_point(changes: &[(usize, Arc<Export>)]) -> String {
    let lines: BTreeSet<String> = changes
        .iter()
        .map(|(_, export)| format!("\n  {} of {}", export.shown_reference(), export.provenance()))
        .collect();
    format!(
        "no fixed point: after {} rounds these exports still change:{}",
        limits::PUPPET_ROUNDS,
        String::from_iter(lines)
    )
}
