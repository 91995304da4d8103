//! The exports that Salt and Ansible may see.

use serde_json::{Value, json};

use super::query::has_tag;
use super::store::Store;
use crate::config::{Project, settings::Share};
use crate::error::Result;
use crate::fleet::Export;
use crate::load::Loaded;
use crate::target::glob::Glob;

/// `None` if the project shares nothing, and then the store is not read.
pub fn shared(project: &Project, loaded: &Loaded) -> Result<Option<Value>> {
    let rules = &project.settings.share;
    if rules.is_empty() {
        return Ok(None);
    }
    let mut stock = Store::of(project, &loaded.workspace)?.load(false)?;
    stock.drop_departed(&loaded.fleet);
    let share = |export: &Export| {
        let reveal = rules.iter().filter(|rule| allows(rule, export)).map(|rule| rule.sensitive).max()?;
        let parameters = export.parameters.iter().filter(|(name, _)| reveal || !export.is_sensitive(name));
        let parameters: Value = parameters.map(|(name, value)| (name.clone(), unwrapped(value))).collect();
        Some(json!({
            "type": export.kind, "title": export.title, "from": export.from,
            "tags": export.tags, "parameters": parameters,
        }))
    };
    Ok(Some(stock.exports().chain(&loaded.fleet.exports).filter_map(share).collect()))
}

fn allows(rule: &Share, export: &Export) -> bool {
    rule.kind.as_ref().is_none_or(|kind| Glob::new(&kind.to_lowercase()).matches(&export.kind.to_lowercase()))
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
