//! language-puppet's `--pdbfile`: YAML that people write by hand.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Stock, Update};
use crate::base::error::{At, Result};
use crate::base::files::FileMode;
use crate::base::{files, limits, yaml};
use crate::fleet;
use crate::fleet::Export;
use crate::puppet::Facts;

/// The catalog version of the nodes that we wrote.
const OURS: &str = "tfleet";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    facts: Option<BTreeMap<String, Option<Facts>>>,
    resources: Option<BTreeMap<String, Catalog>>,
}

#[derive(Deserialize)]
struct Catalog {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    #[serde(default)]
    version: Value,
    resources: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct Resource {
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

fn read<T: serde::de::DeserializeOwned + Default>(path: &Path) -> Result<T> {
    if !path.exists() {
        return Ok(T::default());
    }
    Ok(yaml::parse::<Option<T>>(&files::read_text(path, limits::DOCUMENT_BYTES)?)
        .at(path.display())?
        .unwrap_or_default())
}

pub fn load(path: &Path) -> Result<Stock> {
    let (file, mut stock): (File, _) = (read(path)?, Stock::default());
    for (name, facts) in file.facts.into_iter().flatten() {
        let node = stock.nodes.entry(name).or_default();
        (node.facts, node.is_foreign) = (Some(facts.unwrap_or_default()), true);
    }
    for (name, Catalog { data }) in file.resources.into_iter().flatten() {
        let export = |resource: Resource| {
            // Without a source, the place to look is this file.
            let source = resource.sourcefile.filter(|file| file != "null");
            Export {
                kind: fleet::type_name(&resource.kind),
                title: resource.title,
                parameters: resource.parameters.unwrap_or_default(),
                tags: resource.tags.unwrap_or_default(),
                from: Some(name.clone()),
                line: resource.sourceline.filter(|_| source.is_some()),
                file: source.or_else(|| Some(path.display().to_string())),
                ..Export::default()
            }
        };
        let exports = data.resources.into_iter().flatten().filter(|resource| resource.exported).map(export).collect();
        let node = stock.nodes.entry(name).or_default();
        (node.exports, node.is_foreign) = (exports, data.version != OURS);
    }
    Ok(stock)
}

/// Changes our nodes and keeps all other data, though not the comments.
/// It writes every key that language-puppet requires.
pub fn commit(path: &Path, update: &Update) -> Result<()> {
    let mut file: BTreeMap<String, Option<Map<String, Value>>> = read(path)?;
    let mut section = |name: &str| {
        let mut nodes = file.remove(name).flatten().unwrap_or_default();
        nodes.retain(|node, _| !update.departed.contains(node));
        nodes
    };
    let (mut facts, mut catalogs) = (section("facts"), section("resources"));
    facts.extend(update.facts.iter().map(|(name, gathered)| (name.clone(), json!(gathered))));
    for (&name, compiled) in &update.compiled {
        let resource = |export: &Export| {
            json!({
                "type": export.kind.to_lowercase(), "title": export.title, "exported": true,
                "parameters": export.parameters, "tags": export.tags, "aliases": [],
                "sourcefile": export.file.as_deref().unwrap_or("null"), "sourceline": export.line.unwrap_or(1),
            })
        };
        let old = catalogs.get(name).and_then(|catalog| catalog["data"]["resources"].as_array()).into_iter().flatten();
        let resources: Vec<Value> =
            old.filter(|old| old["exported"] != true).cloned().chain(compiled.exported.iter().map(resource)).collect();
        let data =
            json!({"name": name, "version": OURS, "transaction-uuid": OURS, "edges": [], "resources": resources});
        catalogs.insert(name.to_owned(), json!({"metadata": {"api_version": 1}, "data": data}));
    }
    files::write(path, yaml::write(&json!({"facts": facts, "resources": catalogs})).as_bytes(), FileMode::Private)
        .map(drop)
}
