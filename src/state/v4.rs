//! State format 4, from Terraform 0.12 on: a list of resources, each with its instances.

use super::instance::{StoredAttributes, StoredMarks, is_deposed_key};
use super::scan::Scan;
use super::{Instance, Resource};
use crate::base::error::Result;

pub fn resource<'a>(scan: &mut Scan<'a>) -> Result<Resource<'a>> {
    let mut module = None;
    let mut mode = None;
    let mut kind = None;
    let mut name = None;
    let mut instances = None;
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "module" => scan.fill_parsed(&mut module, "module")?,
            "mode" => scan.fill_parsed(&mut mode, "mode")?,
            "type" => scan.fill_parsed(&mut kind, "type")?,
            "name" => scan.fill_parsed(&mut name, "name")?,
            "instances" => scan.fill(&mut instances, |scan| scan.list(instance))?,
            _ => scan.json.skip()?,
        }
    }
    Ok(Resource {
        module: module.unwrap_or_default(),
        mode: mode.unwrap_or_default(),
        kind: kind.ok_or_else(|| scan.json.missing("type"))?,
        name: name.ok_or_else(|| scan.json.missing("name"))?,
        instances: instances.unwrap_or_default(),
    })
}

fn instance<'a>(scan: &mut Scan<'a>) -> Result<Instance<'a>> {
    let [key, status, deposed, private, nested, flat, marks, dependencies] = scan.json.raw_members([
        "index_key",
        "status",
        "deposed",
        "private",
        "attributes",
        "attributes_flat",
        "sensitive_attributes",
        "dependencies",
    ])?;
    Ok(Instance {
        key: scan.json.parse_member("index_key", key)?,
        is_tainted: status == Some(r#""tainted""#),
        is_deposed: is_deposed_key(deposed),
        private,
        // A resource from before 0.12 stays flat until its provider upgrades it.
        attributes: nested
            .map(StoredAttributes::Nested)
            .or(flat.map(StoredAttributes::Flat)),
        marks: marks.map(StoredMarks::Paths),
        dependencies,
    })
}
