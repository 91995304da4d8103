//! A state cut down to what the fleet needs, for the last good copy.

use serde_json::{Map, Value, json};

use super::cloud::{self, Table, path};
use super::{OUTPUT, schema};
use crate::error::Result;
use crate::state::{Mode, State};

/// A format 4 state with the logical resources, the `tfleet` output, and the attributes that discovery reads.
pub fn extract(state: &State, table: &Table) -> Result<String> {
    let needed = table.needed();
    let mut resources = Vec::new();
    for resource in &state.resources {
        let is_logical = resource.mode == Mode::Managed && schema::resource_type(&resource.kind).is_some();
        let paths = needed.get(cloud::qualified_type(resource).as_str());
        if !is_logical && paths.is_none() {
            continue;
        }
        let mut instances = Vec::new();
        for (_, instance) in resource.current() {
            let mut attributes = instance.attributes()?;
            attributes.retain(|_, value| !value.is_null());
            let attributes = Value::from(attributes);
            instances.push(json!({
                "index_key": instance.key,
                "status": instance.is_tainted().then_some("tainted"),
                "attributes": paths.map(|paths| path::prune(&attributes, paths)).unwrap_or(attributes),
                "sensitive_attributes": instance.marks()?.to_paths(),
            }));
        }
        resources.push(json!({
            "module": resource.module, "mode": resource.mode, "type": resource.kind, "name": resource.name, "instances": instances,
        }));
    }
    let mut outputs = Map::new();
    if let Some(output) = state.outputs.get(OUTPUT) {
        outputs.insert(OUTPUT.to_owned(), json!({"value": output.value()?, "sensitive": output.sensitive}));
    }
    Ok(json!({"version": 4, "outputs": outputs, "resources": resources}).to_string())
}
