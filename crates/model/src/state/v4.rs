//! State format 4, from Terraform 0.12 on: a list of resources, each with its instances.

use tfleet_base::error::Result;

use super::instance::{StoredAttributes, StoredMarks};
use super::scan::Scan;
use super::{Instance, Resource};

pub fn resource<'a>(scan: &mut Scan<'a>) -> Result<Resource<'a>> {
    let mut module = None;
    let mut mode = None;
    let mut kind = None;
    let mut name = None;
    let mut provider = None;
    let mut instances = None;
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "module" => scan.fill_parsed(&mut module, "module")?,
            "mode" => scan.fill(&mut mode, |scan| scan.json.parse("mode"))?,
            "type" => scan.fill_parsed(&mut kind, "type")?,
            "name" => scan.fill_parsed(&mut name, "name")?,
            "provider" => provider = Some(scan.json.raw()?),
            // Terraform takes a key in any letter case, so skipping this one would hide hosts that it has.
            _ if key.eq_ignore_ascii_case("instances") => scan.fill(&mut instances, |scan| scan.list(instance))?,
            _ => scan.json.skip()?,
        }
    }
    Ok(Resource {
        module: module.unwrap_or_default(),
        mode: mode.unwrap_or_default(),
        kind: kind.ok_or_else(|| scan.json.missing("type"))?,
        name: name.ok_or_else(|| scan.json.missing("name"))?,
        provider,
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
        is_deposed: scan.is_deposed("deposed", deposed)?,
        private,
        // A resource from before 0.12 stays flat until its provider upgrades it.
        attributes: nested
            .map(StoredAttributes::Nested)
            .or(flat.map(StoredAttributes::Flat)),
        marks: marks.map(StoredMarks::Paths),
        dependencies,
    })
}
