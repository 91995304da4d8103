//! language-puppet's `--pdbfile`: YAML that people write by hand.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::files::FileMode;
use tfleet_base::{files, json, limits, yaml};
use tfleet_model::fleet;
use tfleet_model::fleet::Export;

use super::{Commit, Facts, StoredNodes};

/// The catalog version of the nodes that we wrote.
const OURS: &str = "tfleet";

/// The format requires a source file, and has this word for none.
const NO_SOURCE: &str = "null";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct PdbFile {
    facts: Option<BTreeMap<String, Option<Facts>>>,
    resources: Option<BTreeMap<String, Catalog>>,
}

#[derive(Deserialize)]
struct Catalog {
    data: CatalogData,
}

#[derive(Deserialize)]
struct CatalogData {
    #[serde(default)]
    version: Value,
    resources: Option<Vec<PdbResource>>,
}

#[derive(Deserialize)]
struct PdbResource {
    #[serde(rename = "type")]
    kind: String,
    title: String,
    #[serde(default)]
    exported: bool,
    parameters: Option<Map<String, Value>>,
    tags: Option<Vec<String>>,
    sourcefile: Option<String>,
    sourceline: Option<u64>,
}

/// A missing or empty file has nothing in it.
fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let content: Option<T> =
        yaml::parse(&files::read_text_or_empty(path, limits::DOCUMENT_BYTES)?).at(path.display())?;
    Ok(content.unwrap_or_default())
}

pub fn load(path: &Path) -> Result<StoredNodes> {
    let file: PdbFile = read(path)?;
    let mut stored = StoredNodes::default();
    for (name, facts) in file.facts.unwrap_or_default() {
        let node = stored.nodes.entry(name).or_default();
        node.facts = Some(facts.unwrap_or_default());
        (node.is_foreign, node.has_only_facts) = (true, true);
    }
    for (name, Catalog { data }) in file.resources.unwrap_or_default() {
        let node = stored.nodes.entry(name.clone()).or_default();
        (node.is_foreign, node.has_only_facts) = (data.version != OURS, false);
        for resource in data.resources.unwrap_or_default() {
            if resource.exported {
                node.exports.push(as_export(resource, &name, path));
            }
        }
    }
    Ok(stored)
}

fn as_export(resource: PdbResource, node: &str, path: &Path) -> Export {
    let (file, line) = match resource.sourcefile {
        Some(file) if file != NO_SOURCE => (file, resource.sourceline),
        // The place to look is then this file.
        _ => (path.display().to_string(), None),
    };
    Export {
        kind: fleet::type_name(&resource.kind),
        title: resource.title,
        parameters: resource.parameters.unwrap_or_default(),
        tags: resource.tags.unwrap_or_default(),
        from: Some(node.to_owned()),
        file: Some(file),
        line,
        ..Export::default()
    }
}

/// Changes our nodes and keeps all other data, though not the comments.
pub fn commit(path: &Path, commit: &Commit) -> Result<()> {
    let mut file: BTreeMap<String, Option<Map<String, Value>>> = read(path)?;
    let mut facts = file.remove("facts").flatten().unwrap_or_default();
    let mut catalogs = file.remove("resources").flatten().unwrap_or_default();
    for name in commit.departed {
        facts.shift_remove(name);
        catalogs.shift_remove(name);
    }
    for (name, gathered) in commit.facts {
        facts.insert(name.clone(), json!(gathered));
    }
    for (&name, compiled) in &commit.compiled {
        let old = catalogs.get(name).unwrap_or(&Value::Null);
        let mut resources = json::items(&old["data"]["resources"]).to_vec();
        resources.retain(|resource| resource["exported"] != true);
        resources.extend(compiled.exported.iter().map(as_resource));
        let data =
            json!({"name": name, "version": OURS, "transaction-uuid": OURS, "edges": [], "resources": resources});
        catalogs.insert(name.to_owned(), json!({"metadata": {"api_version": 1}, "data": data}));
    }
    let content = yaml::write(&json!({"facts": facts, "resources": catalogs}));
    files::write(path, content.as_bytes(), FileMode::Private)?;
    Ok(())
}

/// With every key that language-puppet requires.
fn as_resource(export: &Export) -> Value {
    json!({
        "type": export.kind.to_lowercase(), "title": export.title, "exported": true,
        "parameters": export.parameters, "tags": export.tags, "aliases": [],
        "sourcefile": export.file.as_deref().unwrap_or(NO_SOURCE), "sourceline": export.line.unwrap_or(1),
    })
}
