//! Catalogs, exports and who feeds whom, for people and their scripts. With a redactor, sensitive values are masked.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{Collected, Compiled, Settlement};
use crate::base::error::Result;
use crate::base::json;
use crate::base::redactor::{Redactor, insert_beside};
use crate::base::secret::MASK;
use crate::fleet::Export;

/// What stands for the exporter of an export that has no host.
const NO_HOST: &str = "(fleet)";

pub fn source(export: &Export) -> &str {
    export.from.as_deref().unwrap_or(NO_HOST)
}

/// `marks` says which of the resource's parts are sensitive, besides the secrets that the redactor finds.
fn mask(resource: &mut Value, marks: &Export, redactor: Option<&Redactor>) {
    let Some(redactor) = redactor else { return };
    redactor.value(resource);
    if marks.has_sensitive_title {
        resource["title"] = MASK.into();
    }
    for name in &marks.sensitive {
        if let Some(value) = resource.get_mut("parameters").and_then(|parameters| parameters.get_mut(name)) {
            *value = MASK.into();
        }
    }
}

pub fn export(export: &Export, redactor: Option<&Redactor>) -> Value {
    let Export { kind, title, from, parameters, tags, file, line, .. } = export;
    let mut shown = json!({
        "type": kind, "title": title, "from": from, "parameters": parameters,
        "tags": tags, "file": file, "line": line,
    });
    mask(&mut shown, export, redactor);
    shown
}

/// One node's part of `check --format json`.
pub fn report(compiled: &Compiled, redactor: Option<&Redactor>) -> Value {
    let mut collected = Map::new();
    for Collected(_, resource) in &compiled.collected {
        let shown = export(resource, redactor);
        let fields = ["from", "parameters", "file", "line"].into_iter().map(|key| (key, shown[key].clone()));
        insert_beside(&mut collected, &reference(&shown), fields.collect());
    }
    collected.sort_keys();
    let mut exported: Vec<String> = compiled.exported.iter().map(|own| reference(&export(own, redactor))).collect();
    exported.sort_unstable();
    json!({"exported": exported, "collected": collected})
}

/// Puppet's JSON, with `from` on what was collected, and the node's exports under `exported_resources`.
pub fn catalog(compiled: &Compiled, keeps: impl Fn(&str, &str) -> bool, redactor: Option<&Redactor>) -> Result<Value> {
    let mut catalog: Value = json::parse(compiled.catalog.get())?;
    let mut resources: Vec<Value> = serde_json::from_value(catalog["resources"].take())?;
    resources.retain(|resource| {
        keeps(resource["type"].as_str().unwrap_or_default(), resource["title"].as_str().unwrap_or_default())
    });
    let collected: BTreeMap<String, &Export> = compiled.collected.iter().map(|c| (c.1.reference(), &c.1)).collect();
    let exported: BTreeMap<String, &Export> = compiled.exported.iter().map(|own| (own.reference(), own)).collect();
    let kept: BTreeSet<String> = resources.iter().map(reference).collect();
    for resource in &mut resources {
        let name = reference(resource);
        let mut marks = collected.get(&name).or(exported.get(&name)).map(|&it| it.clone()).unwrap_or_default();
        let by_puppet: Vec<String> =
            serde_json::from_value(resource["sensitive_parameters"].clone()).unwrap_or_default();
        marks.sensitive.extend(by_puppet);
        if collected.contains_key(&name) {
            resource["from"] = json!(marks.from);
        }
        mask(resource, &marks, redactor);
    }
    let is_kept = |end: &Value| end.as_str().is_some_and(|end| kept.contains(end));
    catalog["edges"]
        .as_array_mut()
        .into_iter()
        .for_each(|edges| edges.retain(|edge| is_kept(&edge["source"]) && is_kept(&edge["target"])));
    if let Some(redactor) = redactor {
        redactor.value(&mut catalog);
    }
    catalog["resources"] = resources.into();
    catalog["exported_resources"] =
        compiled.exported.iter().filter(|e| keeps(&e.kind, &e.title)).map(|e| export(e, redactor)).collect();
    Ok(catalog)
}

fn reference(resource: &Value) -> String {
    format!("{}[{}]", resource["type"].as_str().unwrap_or_default(), resource["title"].as_str().unwrap_or_default())
}

/// The result of [`catalog`] in the manner of a manifest.
pub fn readable(catalog: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, heading, prefix) in
        [("resources", "# Resources", ""), ("exported_resources", "# Exported resources", "@@")]
    {
        // Stages and parameterless classes are Puppet's own bookkeeping.
        let is_bookkeeping = |resource: &&Value| {
            resource["type"] == "Stage" || resource["type"] == "Class" && resource["parameters"].is_null()
        };
        for (index, resource) in
            catalog[key].as_array().into_iter().flatten().filter(|resource| !is_bookkeeping(resource)).enumerate()
        {
            lines.extend((index == 0).then(|| heading.to_owned()));
            let from = resource
                .get("from")
                .filter(|_| prefix.is_empty())
                .map(|from| format!(" from {}", from.as_str().unwrap_or(NO_HOST)));
            let place = resource["file"].as_str().map(|file| {
                format!(" at {file}{}", resource["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default())
            });
            let note: String = from.into_iter().chain(place).collect();
            let kind = resource["type"].as_str().unwrap_or_default().to_lowercase();
            lines.push(format!(
                "{prefix}{kind} {{ {}:{}{note}",
                resource["title"],
                if note.is_empty() { "" } else { "  #" }
            ));
            let parameters = || resource["parameters"].as_object().into_iter().flatten();
            let width = parameters().map(|(name, _)| name.len()).max().unwrap_or(0);
            lines.extend(parameters().map(|(name, value)| format!("  {name:width$} => {value},")));
            lines.extend(["}".to_owned(), String::new()]);
        }
    }
    lines
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Notation {
    Mermaid,
    Dot,
}

/// An arrow from each exporter to each collector, labelled with the types that it carries.
pub fn graph(settlement: &Settlement, notation: Notation) -> String {
    let mut nodes: IndexSet<&str> = settlement.nodes.keys().map(String::as_str).collect();
    let mut arrows: BTreeMap<(usize, usize), BTreeSet<&str>> = BTreeMap::new();
    for (collector, compiled) in settlement.nodes.values().enumerate() {
        for Collected(_, resource) in compiled.iter().flat_map(|compiled| &compiled.collected) {
            arrows.entry((nodes.insert_full(source(resource)).0, collector)).or_default().insert(&resource.kind);
        }
    }
    let arrows = arrows.into_iter().map(|(ends, kinds)| (ends, Vec::from_iter(kinds).join(", ")));
    match notation {
        Notation::Mermaid => {
            let escape = |c: char| {
                if c.is_alphanumeric() || " .-_:,()".contains(c) {
                    c.to_string()
                } else {
                    format!("#{};", u32::from(c))
                }
            };
            let quote = |text: &str| format!("\"{}\"", text.chars().map(escape).collect::<String>());
            let boxes = nodes.iter().enumerate().map(|(id, name)| format!("  n{id}[{}]\n", quote(name)));
            let arrows = arrows.map(|((from, to), label)| format!("  n{from} -->|{}| n{to}\n", quote(&label)));
            format!("flowchart LR\n{}", boxes.chain(arrows).collect::<String>())
        }
        Notation::Dot => {
            let quote = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let boxes = nodes.iter().map(|name| format!("  {};\n", quote(name)));
            let arrows = arrows.map(|((from, to), label)| {
                format!("  {} -> {} [label={}];\n", quote(nodes[from]), quote(nodes[to]), quote(&label))
            });
            format!("digraph fleet {{\n  rankdir=LR;\n{}}}\n", boxes.chain(arrows).collect::<String>())
        }
    }
}
