//! The output of `terraform show -json`: a tree of modules with one entry for each instance.

use tfleet_base::error::Result;
use tfleet_base::{json, limits};

use super::address::Mode;
use super::instance::{StoredAttributes, StoredMarks};
use super::scan::Scan;
use super::{Instance, Resource, State, StateFormat};

/// Each module is two levels of JSON: an object, in its parent's list.
const MOST_MODULE_DEPTH: usize = limits::NESTING / 2;

/// Reads the member `values`.
pub fn values<'a>(scan: &mut Scan<'a>) -> Result<State<'a>> {
    let mut outputs = None;
    let mut resources = None;
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "outputs" => scan.fill_unless_null(&mut outputs, Scan::outputs)?,
            "root_module" => scan.fill(&mut resources, |scan| module(scan, 0))?,
            _ => scan.json.skip()?,
        }
    }
    Ok(State {
        lineage: None,
        serial: None,
        format: StateFormat::Show,
        resources: resources.unwrap_or_default(),
        outputs: outputs.unwrap_or_default(),
    })
}

/// A module's own resources, and then those of the modules within it.
fn module<'a>(scan: &mut Scan<'a>, depth: usize) -> Result<Vec<Resource<'a>>> {
    if depth > MOST_MODULE_DEPTH {
        return Err(json::too_deep());
    }
    let mut address: Option<String> = None;
    let mut resources = None;
    let mut children = None;
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "address" => scan.fill_parsed(&mut address, "address")?,
            "resources" => scan.fill(&mut resources, |scan| scan.list(resource))?,
            "child_modules" => scan.fill(&mut children, |scan| scan.list(|scan| module(scan, depth + 1)))?,
            _ => scan.json.skip()?,
        }
    }
    let mut resources = resources.unwrap_or_default();
    // The address may come after the resources.
    for resource in &mut resources {
        resource.module = address.clone().unwrap_or_default();
    }
    for child in children.unwrap_or_default() {
        resources.extend(child);
    }
    Ok(resources)
}

fn resource<'a>(scan: &mut Scan<'a>) -> Result<Resource<'a>> {
    let [mode, kind, name, key, attributes, marks, dependencies, deposed, tainted] = scan.json.raw_members([
        "mode",
        "type",
        "name",
        "index",
        "values",
        "sensitive_values",
        "depends_on",
        "deposed_key",
        "tainted",
    ])?;
    let instance = Instance {
        key: scan.json.parse_member("index", key)?,
        is_tainted: scan.flag("tainted", tainted)?,
        is_deposed: scan.is_deposed("deposed_key", deposed)?,
        private: None,
        attributes: attributes.map(StoredAttributes::Nested),
        marks: marks.map(StoredMarks::Tree),
        dependencies,
    };
    let mode: Option<Mode> = scan.json.parse_member("mode", mode)?;
    Ok(Resource {
        module: String::new(),
        mode: mode.unwrap_or_default(),
        kind: scan.json.parse_member("type", kind)?,
        name: scan.json.parse_member("name", name)?,
        provider: None,
        instances: vec![instance],
    })
}
