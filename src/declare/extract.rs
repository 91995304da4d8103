//! A state cut down to what the fleet needs, for the last good copy.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::cloud::{MachineTypes, Needed};
use super::{OUTPUT, schema};
use crate::base::error::Result;
use crate::base::parallel::map_each;
use crate::state::{Instance, Key, Mode, Resource, State};

/// Raised whenever an extract gains a part, so that a copy which lacks it is fetched anew.
pub const EDITION: &str = "2";

#[derive(Serialize)]
struct KeptState<'a> {
    version: u8,
    lineage: Option<&'a str>,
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
    instances: Vec<KeptInstance<'a>>,
}

#[derive(Serialize)]
struct KeptInstance<'a> {
    index_key: Option<&'a Key>,
    status: Option<&'static str>,
    attributes: Value,
    sensitive_attributes: Value,
}

/// A format 4 state with the logical resources, the `tfleet` output, and the attributes that discovery reads.
pub fn extract(state: &State, table: &MachineTypes) -> Result<String> {
    let needed = table.needed();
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
                instances,
            });
        }
    }
    let mut outputs = Map::new();
    if let Some(output) = state.outputs.get(OUTPUT) {
        outputs.insert(
            OUTPUT.to_owned(),
            json!({"value": output.value()?, "sensitive": output.sensitive}),
        );
    }
    Ok(serde_json::to_string(&KeptState {
        version: 4,
        lineage: state.lineage.as_deref(),
        outputs,
        resources,
    })?)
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
