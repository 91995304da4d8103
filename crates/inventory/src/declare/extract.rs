//! A state cut down to what the fleet needs, for its cache.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tfleet_base::error::Result;
use tfleet_base::parallel::map_each;
use tfleet_model::OUTPUT;
use tfleet_model::state::{Instance, Key, Mode, Resource, State};

use super::cloud::{MachineTypes, Needed, missed};
use super::written::WritableSources;
use super::{ansible_inventory, outputs, schema};

/// Raised whenever an extract gains a part, so that a cache which lacks it is fetched anew.
pub const EDITION: &str = "5";

#[derive(Serialize)]
pub struct Extract<'a> {
    version: u64,
    lineage: Option<&'a str>,
    serial: Option<u64>,
    outputs: IndexMap<&'a str, KeptOutput<'a>>,
    resources: Vec<KeptResource<'a>>,
}

#[derive(Serialize)]
struct KeptOutput<'a> {
    sensitive: bool,
    value: &'a RawValue,
}

#[derive(Serialize)]
struct KeptResource<'a> {
    module: &'a str,
    mode: Mode,
    #[serde(rename = "type")]
    kind: &'a str,
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    provider: Option<&'a RawValue>,
    instances: Vec<KeptInstance<'a>>,
}

#[derive(Serialize)]
struct KeptInstance<'a> {
    index_key: Option<&'a Key>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'static str>,
    attributes: Cow<'a, RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sensitive_attributes: Option<Box<Value>>,
}

/// A format 4 state with the logical resources, the sources that it writes, the `tfleet` output, and the outputs that
/// `wanted_outputs` match. With a `table`, it also has the attributes that discovery reads.
pub fn of<'a>(
    state: &'a State,
    table: Option<&MachineTypes>,
    wanted_outputs: &[&String],
    writable: &WritableSources,
) -> Result<Extract<'a>> {
    let mut extract = Extract {
        version: 4,
        lineage: state.lineage.as_deref(),
        serial: state.serial,
        outputs: IndexMap::new(),
        resources: Vec::new(),
    };
    for (name, output) in &state.outputs {
        if name == OUTPUT || outputs::is_chosen(name, wanted_outputs) {
            let value = serde_json::from_str(output.json())?;
            extract.outputs.insert(
                name,
                KeptOutput {
                    sensitive: output.sensitive,
                    value,
                },
            );
        }
    }
    let needed = needed_by_type(state, table)?;
    for resource in &state.resources {
        let needed = needed.get(resource.qualified_type().as_str());
        let is_logical = resource.mode == Mode::Managed && schema::resource_type(&resource.kind).is_some();
        let mut instances = Vec::new();
        for instance in resource.current() {
            if is_logical || needed.is_some() || writable.written_by(resource, instance)?.is_some() {
                instances.push(instance);
            }
        }
        if is_logical || needed.is_some() || !instances.is_empty() {
            extract.resources.push(KeptResource {
                module: &resource.module,
                mode: resource.mode,
                kind: &resource.kind,
                name: &resource.name,
                provider: resource.provider.map(serde_json::from_str).transpose()?,
                instances: map_each(instances, |instance| kept_instance(instance, needed))?,
            });
        }
    }
    Ok(extract)
}

/// Without `needed`, every attribute is kept.
fn kept_instance<'a>(instance: &'a Instance, needed: Option<&Needed>) -> Result<KeptInstance<'a>> {
    let (attributes, marks) = match (needed, instance.json()?) {
        (Some(needed), _) => {
            let (whole, mut marks) = needed.read(instance)?;
            let pruned = needed.prune(&whole);
            marks.follow_pruning(&whole, &pruned);
            (Cow::Owned(to_raw_value(&pruned)?), marks)
        }
        (None, Cow::Borrowed(json)) => (Cow::Borrowed(serde_json::from_str(json)?), instance.marks()?),
        (None, Cow::Owned(json)) => (Cow::Owned(RawValue::from_string(json)?), instance.marks()?),
    };
    Ok(KeptInstance {
        index_key: instance.key.as_ref(),
        status: instance.is_tainted.then_some("tainted"),
        attributes,
        sensitive_attributes: (!marks.is_empty()).then(|| marks.to_paths().into()),
    })
}

/// Besides the machines, enough stays of what discovery misses that a read from the cache can give the same notes.
fn needed_by_type(state: &State, table: Option<&MachineTypes>) -> Result<HashMap<String, Needed>> {
    let of_table = table.into_iter().flat_map(MachineTypes::needed);
    let mut needed: HashMap<String, Needed> = of_table.map(|(kind, it)| (kind.into(), it)).collect();
    let inventories = needed.entry(ansible_inventory::TYPE.to_owned()).or_default();
    inventories.add(ansible_inventory::GROUPS);
    let Some(table) = table else { return Ok(needed) };
    for kind in state.resources.iter().map(Resource::qualified_type) {
        if missed::is_group(&kind) || (kind.starts_with("data.") && table.left_out.contains(&kind)) {
            needed.entry(kind).or_default();
        }
    }
    for lookalike in missed::lookalikes(state, table)? {
        let own = needed.entry(lookalike.kind.to_owned()).or_default();
        if let Some(path) = &lookalike.address_path {
            own.add(path);
        }
    }
    Ok(needed)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tfleet_config::settings::Discovery;
    use tfleet_model::state::{
        Content, {self},
    };

    use super::*;

    /// When this fails, raise the edition too: users hold caches of the earlier shape, under an unchanged revision.
    #[test]
    fn an_extract_has_the_parts_of_its_edition() {
        let host = json!({"mode": "managed", "type": "tfleet_host", "name": "web", "provider": "p",
            "instances": [{"attributes": {"name": "web", "port": null}}]});
        let whole = json!({"version": 4, "lineage": "l", "serial": 7, "terraform_version": "1.9.0",
            "outputs": {"other": {"value": 1}}, "resources": [host]})
        .to_string();
        let Content::State(state) = state::read(&whole).unwrap() else {
            panic!("not a state")
        };
        let table = MachineTypes::new(&Discovery::default()).unwrap();
        let kept = of(&state, Some(&table), &[], &WritableSources::default()).unwrap();
        let kept: Value = serde_json::to_value(&kept).unwrap();

        let instance = json!({"index_key": null, "attributes": {"name": "web", "port": null}});
        let host = json!({"module": "", "mode": "managed", "type": "tfleet_host", "name": "web", "provider": "p",
            "instances": [instance]});
        let expected = json!({"version": 4, "lineage": "l", "serial": 7, "outputs": {}, "resources": [host]});
        assert_eq!((EDITION, kept), ("5", expected));
    }
}
