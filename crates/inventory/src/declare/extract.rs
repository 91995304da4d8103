//! A state cut down to what the fleet needs, for its copy.

use std::collections::HashMap;
use std::io::Write;

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::parallel::{batches, stream};
use tfleet_model::state::{Instance, Mode, Resource, State};

use super::cloud::{MachineTypes, Needed, missed};
use super::{OUTPUT, ansible_inventory, outputs, schema};

/// Raised whenever an extract gains a part, so that a copy which lacks it is fetched anew.
pub const EDITION: &str = "4";

const USUAL_INSTANCE_BYTES: usize = 256;

/// Writes a format 4 state with the logical resources, the `tfleet` output, and the outputs that `wanted_outputs` match.
/// With a `table`, it also has the attributes that discovery reads.
pub fn write(
    state: &State,
    table: Option<&MachineTypes>,
    wanted_outputs: &[&String],
    out: &mut (impl Write + Send),
) -> Result<()> {
    let (lineage, serial) = (json!(state.lineage), json!(state.serial));
    write!(
        out,
        r#"{{"version":4,"lineage":{lineage},"serial":{serial},"outputs":{{"#
    )?;
    let is_kept = |name: &str| name == OUTPUT || outputs::is_chosen(name, wanted_outputs);
    for (position, (name, output)) in state.outputs.iter().filter(|(name, _)| is_kept(name)).enumerate() {
        let (name, sensitive, value) = (json!(name), output.sensitive, output.json());
        write!(
            out,
            r#"{}{name}:{{"sensitive":{sensitive},"value":{value}}}"#,
            comma(position)
        )?;
    }
    out.write_all(br#"},"resources":["#)?;
    let needed = needed_by_type(state, table)?;
    let mut written = 0;
    for resource in &state.resources {
        let needed = needed.get(resource.qualified_type().as_str());
        let is_logical = resource.mode == Mode::Managed && schema::resource_type(&resource.kind).is_some();
        if is_logical || needed.is_some() {
            out.write_all(comma(written).as_bytes())?;
            write_resource(out, resource, needed)?;
            written += 1;
        }
    }
    Ok(out.write_all(b"]}")?)
}

fn comma(position: usize) -> &'static str {
    if position == 0 { "" } else { "," }
}

fn write_resource(out: &mut (impl Write + Send), resource: &Resource, needed: Option<&Needed>) -> Result<()> {
    let [module, kind, name] = [&resource.module, &resource.kind, &resource.name].map(|text| json!(text));
    let mode = json!(resource.mode);
    write!(out, r#"{{"module":{module},"mode":{mode},"type":{kind},"name":{name},"#)?;
    if let Some(provider) = resource.provider {
        write!(out, r#""provider":{provider},"#)?;
    }
    out.write_all(br#""instances":["#)?;
    let write_batch = |instances: Vec<(usize, &Instance)>| {
        let mut batch = Vec::with_capacity(USUAL_INSTANCE_BYTES * instances.len());
        for (position, instance) in instances {
            batch.extend(comma(position).as_bytes());
            write_instance(&mut batch, instance, needed)?;
        }
        Ok(batch)
    };
    let batches = batches(resource.current().enumerate());
    stream(batches, write_batch, |batch| Ok(out.write_all(&batch)?))?;
    Ok(out.write_all(b"]}")?)
}

/// Besides the machines, enough stays of what discovery misses that a read from the copy can give the same notes.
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

/// Without `needed`, every attribute is kept.
fn write_instance(out: &mut Vec<u8>, instance: &Instance, needed: Option<&Needed>) -> Result<()> {
    let mut marks = instance.marks()?;
    out.extend(br#"{"index_key":"#);
    serde_json::to_writer(&mut *out, &instance.key)?;
    if instance.is_tainted {
        out.extend(br#","status":"tainted""#);
    }
    out.extend(br#","attributes":"#);
    match needed {
        Some(needed) => {
            let whole = needed.read(instance)?;
            let pruned = needed.prune(&whole);
            marks.follow_pruning(&whole, &pruned);
            serde_json::to_writer(&mut *out, &pruned)?;
        }
        None => json::append_unindented(out, instance.json()?.as_bytes()),
    }
    if !marks.is_empty() {
        write!(out, r#","sensitive_attributes":{}"#, marks.to_paths())?;
    }
    out.push(b'}');
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tfleet_config::settings::Discovery;
    use tfleet_model::state::{
        Content, {self},
    };

    use super::*;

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
        let mut kept = Vec::new();
        write(&state, Some(&table), &[], &mut kept).unwrap();
        let kept: Value = serde_json::from_slice(&kept).unwrap();

        let instance = json!({"index_key": null, "attributes": {"name": "web", "port": null}});
        let host = json!({"module": "", "mode": "managed", "type": "tfleet_host", "name": "web", "provider": "p",
            "instances": [instance]});
        let expected = json!({"version": 4, "lineage": "l", "serial": 7, "outputs": {}, "resources": [host]});
        assert_eq!((EDITION, kept), ("4", expected));
    }
}
