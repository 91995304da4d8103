//! Catalogs and exports, for people and their scripts. Sensitive values are masked.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_base::json;
use tfleet_base::redactor::{Redactor, insert_beside};
use tfleet_base::secret::MASK;
use tfleet_model::fleet::Export;

use super::{Collected, Compiled};

/// What stands for the exporter of an export that has no host.
const NO_HOST: &str = "(fleet)";

/// Which resources to show. With nothing set, that is all of them.
pub struct ExportFilter<'a> {
    /// A glob, in any case.
    pub kind: Option<&'a str>,
    /// The title itself, or a glob.
    pub title: Option<&'a str>,
}

impl ExportFilter<'_> {
    pub fn keeps(&self, kind: &str, title: &str) -> bool {
        self.kind.is_none_or(|wanted| Glob::matches_in_any_case(wanted, kind))
            && self
                .title
                .is_none_or(|wanted| wanted == title || Glob::new(wanted).matches(title))
    }
}

pub fn exporter(export: &Export) -> &str {
    export.from.as_deref().unwrap_or(NO_HOST)
}

/// `marks` says which of the resource's parts are sensitive, besides the secrets that the redactor finds.
fn mask(resource: &mut Value, marks: &Export, redactor: &Redactor) {
    if redactor.shows_sensitive() {
        return;
    }
    redactor.value(resource);
    if marks.has_sensitive_title {
        resource["title"] = MASK.into();
    }
    for name in &marks.sensitive {
        if let Some(value) = resource
            .get_mut("parameters")
            .and_then(|parameters| parameters.get_mut(name))
        {
            *value = MASK.into();
        }
    }
}

pub fn export(export: &Export, redactor: &Redactor) -> Value {
    let Export {
        kind,
        title,
        from,
        parameters,
        tags,
        file,
        line,
        ..
    } = export;
    let mut shown = json!({
        "type": kind, "title": title, "from": from, "parameters": parameters,
        "tags": tags, "file": file, "line": line,
    });
    mask(&mut shown, export, redactor);
    shown
}

/// One node's part of `check --format json`.
pub fn report(compiled: &Compiled, redactor: &Redactor) -> Value {
    let mut collected = Map::new();
    for Collected { resource, .. } in &compiled.collected {
        let shown = export(resource, redactor);
        let fields = ["from", "parameters", "file", "line"]
            .into_iter()
            .map(|key| (key, shown[key].clone()));
        insert_beside(&mut collected, &reference(&shown), fields.collect());
    }
    collected.sort_keys();
    let mut exported: Vec<String> = compiled
        .exported
        .iter()
        .map(|own| reference(&export(own, redactor)))
        .collect();
    exported.sort_unstable();
    json!({"exported": exported, "collected": collected})
}

/// Puppet's JSON, with `from` on what was collected, and the node's exports under `exported_resources`.
pub fn catalog(compiled: &Compiled, filter: &ExportFilter, redactor: &Redactor) -> Result<Value> {
    let mut catalog: Value = json::parse(compiled.catalog.get())?;
    let mut resources: Vec<Value> = serde_json::from_value(catalog["resources"].take())?;
    resources.retain(|resource| filter.keeps(text(resource, "type"), text(resource, "title")));
    if let Some(edges) = catalog["edges"].as_array_mut() {
        let kept: BTreeSet<String> = resources.iter().map(reference).collect();
        edges.retain(|edge| kept.contains(text(edge, "source")) && kept.contains(text(edge, "target")));
    }
    annotate(&mut resources, compiled, redactor);
    redactor.value(&mut catalog);
    catalog["resources"] = resources.into();
    let exported = compiled
        .exported
        .iter()
        .filter(|own| filter.keeps(&own.kind, &own.title));
    catalog["exported_resources"] = exported.map(|own| export(own, redactor)).collect();
    Ok(catalog)
}

/// Says where each collected resource is from, and masks the secrets in all of them.
fn annotate(resources: &mut [Value], compiled: &Compiled, redactor: &Redactor) {
    let collected = by_reference(compiled.collected.iter().map(|collected| &collected.resource));
    let exported = by_reference(compiled.exported.iter());
    for resource in resources {
        let name = reference(resource);
        let mut marks = collected
            .get(&name)
            .or(exported.get(&name))
            .copied()
            .cloned()
            .unwrap_or_default();
        marks.sensitive.extend(
            json::items(&resource["sensitive_parameters"])
                .iter()
                .map(json::unquoted),
        );
        if collected.contains_key(&name) {
            resource["from"] = json!(marks.from);
        }
        mask(resource, &marks, redactor);
    }
}

fn by_reference<'a>(exports: impl Iterator<Item = &'a Export>) -> BTreeMap<String, &'a Export> {
    exports.map(|export| (export.reference(), export)).collect()
}

fn reference(resource: &Value) -> String {
    format!("{}[{}]", text(resource, "type"), text(resource, "title"))
}

pub fn text<'a>(resource: &'a Value, key: &str) -> &'a str {
    resource[key].as_str().unwrap_or_default()
}

/// The file and line, as far as a resource has them.
pub fn place(resource: &Value) -> String {
    match resource["line"].as_u64() {
        Some(line) => format!("{}:{line}", text(resource, "file")),
        None => text(resource, "file").to_owned(),
    }
}

/// The result of [`catalog`] in the manner of a manifest.
pub fn readable(catalog: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    let mut resources = json::items(&catalog["resources"])
        .iter()
        .filter(|it| !is_bookkeeping(it))
        .peekable();
    if resources.peek().is_some() {
        lines.push("# Resources".to_owned());
    }
    for resource in resources {
        let from = resource.get("from").map(|from| from.as_str().unwrap_or(NO_HOST));
        lines.extend(declaration(resource, "", from));
    }
    let exported = json::items(&catalog["exported_resources"]);
    if !exported.is_empty() {
        lines.push("# Exported resources".to_owned());
    }
    for resource in exported {
        lines.extend(declaration(resource, "@@", None));
    }
    lines
}

/// Puppet adds stages, and classes with no parameters, for its own use.
fn is_bookkeeping(resource: &Value) -> bool {
    resource["type"] == "Stage" || (resource["type"] == "Class" && resource["parameters"].is_null())
}

fn declaration(resource: &Value, prefix: &str, from: Option<&str>) -> Vec<String> {
    let mut comment = String::new();
    if let Some(from) = from {
        comment += &format!(" from {from}");
    }
    if resource["file"].is_string() {
        comment += &format!(" at {}", place(resource));
    }
    let mut opening = format!(
        "{prefix}{} {{ {}:",
        text(resource, "type").to_lowercase(),
        resource["title"]
    );
    if !comment.is_empty() {
        opening += &format!("  #{comment}");
    }
    let mut lines = vec![opening];
    let width = json::members(&resource["parameters"])
        .map(|(name, _)| name.len())
        .max()
        .unwrap_or(0);
    for (name, value) in json::members(&resource["parameters"]) {
        lines.push(format!("  {name:width$} => {value},"));
    }
    lines.extend(["}".to_owned(), String::new()]);
    lines
}
