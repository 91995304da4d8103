//! A catalog cut down to what it does to a node.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::redactor::Redactor;
use tfleet_base::{digest, files, json, limits};
use tfleet_model::fleet::{Export, Fleet};

use crate::puppet::Compiled;
use crate::puppet::bundle::module_source;

/// They only hold other resources.
const CONTAINERS: [&str; 3] = ["Class", "Node", "Stage"];
/// The parameter that holds a file's text.
pub const CONTENT: &str = "content";
const DECLARED_BY_TERRAFORM: &str = "Terraform";

/// By reference. `from` is set on what was collected.
#[derive(Default)]
pub struct Catalog(pub BTreeMap<String, Export>);

#[derive(Deserialize)]
struct Listing {
    resources: Vec<CatalogResource>,
}

#[derive(Deserialize)]
struct CatalogResource {
    #[serde(rename = "type")]
    kind: String,
    title: String,
    #[serde(default)]
    parameters: Map<String, Value>,
    #[serde(default)]
    sensitive_parameters: Vec<String>,
}

impl Catalog {
    /// `modules` has each module's folder.
    pub fn of(compiled: &Compiled, modules: &BTreeMap<String, PathBuf>) -> Result<Self> {
        let mut resources = BTreeMap::new();
        let listing: Listing = json::parse(compiled.catalog.get())?;
        for mut resource in listing.resources {
            if CONTAINERS.contains(&resource.kind.as_str()) {
                continue;
            }
            if let Some(content) = content_of_source(&resource.parameters, modules) {
                resource.parameters.insert(CONTENT.to_owned(), content.into());
            }
            if resource
                .parameters
                .get("show_diff")
                .is_some_and(|shows| *shows == false)
            {
                resource.sensitive_parameters.push(CONTENT.to_owned());
            }
            let resource = Export {
                kind: resource.kind,
                title: resource.title,
                parameters: resource.parameters,
                sensitive: resource.sensitive_parameters,
                ..Export::default()
            };
            resources.insert(resource.reference(), resource);
        }
        for export in compiled.collected.iter().map(|collected| &collected.resource) {
            if let Some(resource) = resources.get_mut(&export.reference()) {
                resource.from = Some(export.from.as_deref().unwrap_or(DECLARED_BY_TERRAFORM).to_owned());
                resource.sensitive.extend(export.sensitive.iter().cloned());
                resource.has_sensitive_title = export.has_sensitive_title;
            }
        }
        Ok(Self(resources))
    }

    pub fn mark_secrets(&mut self, node: &str, fleet: &Fleet, redactor: &Redactor) {
        for resource in self.0.values_mut() {
            // The fleet looks for the secrets of the host that a resource is from.
            let exporter = resource.from.take();
            resource.from = Some(exporter.as_deref().unwrap_or(node).to_owned());
            fleet.mark_secrets(resource, redactor);
            resource.from = exporter;
        }
    }
}

/// The text of a module's file that a resource copies. A folder, or a file that is large or no text, gives its digest.
fn content_of_source(parameters: &Map<String, Value>, modules: &BTreeMap<String, PathBuf>) -> Option<String> {
    let path = json::one_or_many(parameters.get("source")?).iter().find_map(|source| {
        let (module, path) = module_source(source.as_str()?)?;
        Some(modules.get(module)?.join("files").join(path)).filter(|path| path.exists())
    })?;
    let text = files::read(&path, limits::MIB)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    text.or_else(|| listing_of(&path))
}

fn listing_of(path: &Path) -> Option<String> {
    let mut listing = String::new();
    for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().flatten() {
        if entry.path().is_file() {
            let digest = digest::of_stream(std::io::BufReader::new(std::fs::File::open(entry.path()).ok()?)).ok()?;
            let name = entry.path().strip_prefix(path.parent()?).ok()?;
            listing += &format!("{} (digest {digest})\n", name.display());
        }
    }
    Some(listing)
}
