//! State formats 1 to 3, up to Terraform 0.11: a list of modules whose resources have flat attributes.

use indexmap::IndexMap;
use tfleet_base::bail;
use tfleet_base::error::Result;

use super::address::Mode;
use super::instance::StoredAttributes;
use super::scan::Scan;
use super::{Instance, Key, Output, Resource, State, StateFormat};

pub struct LegacyModule<'a> {
    /// From `root` down.
    path: Vec<String>,
    outputs: IndexMap<String, Output<'a>>,
    /// By an address such as `aws_instance.web.0`. An entry may have no object.
    instances: IndexMap<String, Option<Instance<'a>>>,
}

impl LegacyModule<'_> {
    pub fn has_resources(&self) -> bool {
        !self.instances.is_empty()
    }
}

pub fn module<'a>(scan: &mut Scan<'a>) -> Result<LegacyModule<'a>> {
    let mut path = None;
    let mut outputs = None;
    let mut instances = None;
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "path" => scan.fill_parsed(&mut path, "path")?,
            "outputs" => scan.fill_unless_null(&mut outputs, |scan| scan.map(output))?,
            "resources" => scan.fill_unless_null(&mut instances, |scan| scan.map(entry))?,
            _ => scan.json.skip()?,
        }
    }
    Ok(LegacyModule {
        path: path.ok_or_else(|| scan.json.missing("path"))?,
        outputs: outputs.unwrap_or_default(),
        instances: instances.unwrap_or_default(),
    })
}

fn output<'a>(scan: &mut Scan<'a>) -> Result<Output<'a>> {
    if scan.json.is_at_object()? {
        return scan.output();
    }
    // Format 1 has the bare string.
    Ok(Output {
        json: Some(scan.json.raw()?),
        sensitive: false,
    })
}

/// The primary object, or else the first of those that format 1 has moved to `tainted`.
fn entry<'a>(scan: &mut Scan<'a>) -> Result<Option<Instance<'a>>> {
    let mut primary = None;
    let mut tainted = None;
    scan.json.start_object();
    while let Some(key) = scan.json.next_key()? {
        match key {
            "primary" => scan.fill_unless_null(&mut primary, object)?,
            "tainted" => scan.fill_unless_null(&mut tainted, |scan| scan.list(object))?,
            _ => scan.json.skip()?,
        }
    }
    let first_tainted = tainted.unwrap_or_default().into_iter().next();
    Ok(primary.or(first_tainted.map(|object| Instance {
        is_tainted: true,
        ..object
    })))
}

fn object<'a>(scan: &mut Scan<'a>) -> Result<Instance<'a>> {
    let [attributes, tainted] = scan.json.raw_members(["attributes", "tainted"])?;
    Ok(Instance {
        attributes: attributes.map(StoredAttributes::Flat),
        is_tainted: scan.flag("tainted", tainted)?,
        ..Instance::default()
    })
}

pub fn convert(modules: Vec<LegacyModule<'_>>) -> Result<State<'_>> {
    let mut state = State {
        format: StateFormat::Legacy,
        ..State::default()
    };
    for module in modules {
        let steps: Vec<String> = module
            .path
            .iter()
            .skip(1)
            .map(|name| format!("module.{name}"))
            .collect();
        if steps.is_empty() {
            state.outputs.extend(module.outputs);
        }
        for (address, instance) in module.instances {
            if let Some(instance) = instance {
                state.resources.push(resource(steps.join("."), &address, instance)?);
            }
        }
    }
    Ok(state)
}

fn resource<'a>(module: String, address: &str, mut instance: Instance<'a>) -> Result<Resource<'a>> {
    let (mode, rest) = match address.strip_prefix("data.") {
        Some(rest) => (Mode::Data, rest),
        None => (Mode::Managed, address),
    };
    let mut parts = rest.splitn(3, '.');
    let (Some(kind), Some(name)) = (parts.next(), parts.next()) else {
        bail!("`{address}` is not a resource's address"; "restore the state from a backup")
    };
    instance.key = parts.next().map(|key| match key.parse() {
        Ok(index) => Key::Index(index),
        Err(_) => Key::Name(key.into()),
    });
    Ok(Resource {
        module,
        mode,
        kind: kind.to_owned(),
        name: name.to_owned(),
        provider: None,
        instances: vec![instance],
    })
}
