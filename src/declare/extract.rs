//! A state cut down to what the fleet needs, for the last good copy.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::cloud::{MachineTypes, Needed, missed};
use super::{OUTPUT, ansible_inventory, outputs, schema};
use crate::base::error::Result;
use crate::base::parallel::map_each;
use crate::state::{Instance, Key, Mode, Resource, State};

/// Raised whenever an extract gains a part, so that a copy which lacks it is fetched anew.
pub const EDITION: &str = "4";

#[derive(Serialize)]
struct KeptState<'a> {
    version: u8,
    lineage: Option<&'a str>,
    serial: Option<u64>,
    outputs: Map<String, Value>,
    resources: Vec<KeptResource<'a>>,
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
    status: Option<&'static str>,
    attributes: Value,
    sensitive_attributes: Value,
}

/// A format 4 state with the logical resources, the attributes that discovery reads, the `tfleet` output, and those
/// that `wanted_outputs` match.
pub fn extract(state: &State, table: &MachineTypes, wanted_outputs: &[&String]) -> Result<String> {
    let needed = needed_by_type(state, table)?;
    let mut resources = Vec::new();
    for resource in &state.resources {
        let needed = needed.get(resource.qualified_type().as_str());
        let is_logical = resource.mode == Mode::Managed && schema::resource_type(&resource.kind).is_some();
        if is_logical || needed.is_some() {
            let Resource {
                module,
                mode,
                kind,
                name,
                ..
            } = resource;
            let instances = map_each(resource.current(), |instance| keep(instance, needed))?;
            resources.push(KeptResource {
                module,
                mode: *mode,
                kind,
                name,
                provider: resource.provider.map(serde_json::from_str).transpose()?,
                instances,
            });
        }
    }
    let mut outputs = Map::new();
    for (name, output) in &state.outputs {
        if name == OUTPUT || outputs::is_chosen(name, wanted_outputs) {
            let kept = json!({"value": output.value()?, "sensitive": output.sensitive});
            outputs.insert(name.clone(), kept);
        }
    }
    Ok(serde_json::to_string(&KeptState {
        version: 4,
        lineage: state.lineage.as_deref(),
        serial: state.serial,
        outputs,
        resources,
    })?)
}

/// Besides the machines, enough stays of what discovery misses that a read from the copy can give the same notes.
fn needed_by_type(state: &State, table: &MachineTypes) -> Result<HashMap<String, Needed>> {
    let mut needed: HashMap<String, Needed> = table.needed().into_iter().map(|(kind, it)| (kind.into(), it)).collect();
    let inventories = needed.entry(ansible_inventory::TYPE.to_owned()).or_default();
    inventories.add(ansible_inventory::GROUPS);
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

/// Without `needed`, every attribute that is set is kept.
fn keep<'a>(instance: &'a Instance, needed: Option<&Needed>) -> Result<KeptInstance<'a>> {
    let mut marks = instance.marks()?;
    let attributes = match needed {
        Some(needed) => {
            let whole = needed.read(instance)?;
            let pruned = needed.prune(&whole);
            marks.follow_pruning(&whole, &pruned);
            pruned
        }
        None => instance
            .attributes()?
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .collect(),
    };
    Ok(KeptInstance {
        index_key: instance.key.as_ref(),
        status: instance.is_tainted.then_some("tainted"),
        attributes,
        sensitive_attributes: marks.to_paths(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::settings::Discovery;
    use crate::state::{self, Content};

    /// When this fails, raise the edition too: users hold copies of the earlier shape, under an unchanged revision.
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
        let kept: Value = serde_json::from_str(&extract(&state, &table, &[]).unwrap()).unwrap();

        let instance =
            json!({"index_key": null, "status": null, "attributes": {"name": "web"}, "sensitive_attributes": []});
        let host = json!({"module": "", "mode": "managed", "type": "tfleet_host", "name": "web", "provider": "p",
            "instances": [instance]});
        let expected = json!({"version": 4, "lineage": "l", "serial": 7, "outputs": {}, "resources": [host]});
        assert_eq!((EDITION, kept), ("4", expected));
    }
}
