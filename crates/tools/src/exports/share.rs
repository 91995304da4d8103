//! The exports that Salt and Ansible may see.

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_config::settings::Share;
use tfleet_config::{Project, Settings};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Export;

use super::query::has_tag;
use super::store::{Absentees, Store};

/// `None` if the project shares nothing, and then the store is not read.
pub fn shared(project: &Project, loaded: &Loaded) -> Result<Option<Value>> {
    let rules = &project.settings().share;
    if rules.is_empty() {
        return Ok(None);
    }
    let store = Store::of(project, loaded, &[])?;
    let mut stored = store.load_exports()?;
    if store.absentees != Absentees::Keep {
        stored.drop_departed(&loaded.fleet);
    }

    let mut shared = Vec::new();
    for export in stored.exports().chain(&loaded.fleet.exports) {
        let allowing: Vec<&Share> = rules.iter().filter(|rule| allows(rule, export)).collect();
        if allowing.iter().any(|rule| rule.sensitive) {
            shared.push(as_shared(export));
        } else if !allowing.is_empty()
            && let Some(public) = without_secrets(export, loaded)
        {
            shared.push(as_shared(&public));
        }
    }
    Ok(Some(shared.into()))
}

pub fn is_shared(settings: &Settings, export: &Export) -> bool {
    settings.share.iter().any(|rule| allows(rule, export))
}

/// `None` if its very title is a secret.
fn without_secrets(export: &Export, loaded: &Loaded) -> Option<Export> {
    // A store may be older than the marks, or in a format that has none.
    let mut export = export.clone();
    loaded.fleet.mark_secrets(&mut export, loaded.redactor());
    if export.has_sensitive_title {
        log::warn!(
            "{} of {} is not shared, since its title is sensitive",
            export.shown_reference(),
            export.provenance()
        );
        return None;
    }
    export.parameters = export.public_parameters();
    export.tags = export.public_tags(loaded.redactor());
    Some(export)
}

fn as_shared(export: &Export) -> Value {
    let parameters: Value = export
        .parameters
        .iter()
        .map(|(name, value)| (name.clone(), unwrapped(value)))
        .collect();
    json!({
        "type": export.kind, "title": export.title, "from": export.from,
        "tags": export.tags, "parameters": parameters,
    })
}

fn allows(rule: &Share, export: &Export) -> bool {
    rule.kind
        .as_ref()
        .is_none_or(|kind| Glob::matches_in_any_case(kind, &export.kind))
        && rule.tag.as_ref().is_none_or(|tag| has_tag(export, tag))
}

/// A value without Puppet's `Sensitive` wrappers, which mean nothing to the other tools.
fn unwrapped(value: &Value) -> Value {
    match value {
        Value::Object(_) if value["__ptype"] == "Sensitive" => unwrapped(&value["__pvalue"]),
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), unwrapped(item))).collect(),
        Value::Array(list) => list.iter().map(unwrapped).collect(),
        other => other.clone(),
    }
}
