//! Which hosts a plan brings, changes, replaces and removes, by their names alone. It serves where a fleet cannot be
//! read, and so cannot be compared.

use std::collections::BTreeMap;

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_config::Project;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::schema::{Role, Subject};
use tfleet_inventory::declare::{cloud, schema};
use tfleet_model::OUTPUT;
use tfleet_model::plan::{Plan, ResourceChange, ValueChange};
use tfleet_tools::tool::diff::{FleetDiff, HostAction, HostDiff};

/// What a plan does to the declarations of one name, of which there may be several.
#[derive(Default)]
struct NameDiff {
    exists_before: bool,
    exists_after: bool,
    is_changed: bool,
    is_replaced: bool,
    /// A `removed` block takes its machine out of the state, and leaves it running.
    is_forgotten: bool,
}

impl NameDiff {
    fn action(&self) -> Option<HostAction> {
        if !self.exists_before {
            Some(HostAction::Create)
        } else if !self.exists_after {
            Some(HostAction::Destroy)
        } else if self.is_replaced {
            Some(HostAction::Replace)
        } else if self.is_changed {
            Some(HostAction::Change)
        } else {
            None
        }
    }
}

type NameDiffs = BTreeMap<String, NameDiff>;

pub fn outline(project: &Project, plan: &Plan) -> Result<FleetDiff> {
    let output = plan.output_changes.get(OUTPUT);
    let declares_hosts = output.is_some() || plan.managed_changes().any(declares_host);
    let discovers = project.always_discovers() || !declares_hosts;
    let table = MachineTypes::new(&project.settings().discovery)?;

    let mut diffs = NameDiffs::new();
    for resource in plan.managed_changes() {
        if declares_host(resource) || (discovers && table.types.contains_key(&resource.kind)) {
            add_resource(&mut diffs, resource, &table);
        }
    }
    if let Some(output) = output {
        add_output(&mut diffs, output);
    }

    let mut outline = FleetDiff {
        terraform: super::totals(plan),
        ..FleetDiff::default()
    };
    for (name, diff) in diffs {
        if let Some(action) = diff.action() {
            let mut host = HostDiff::new(action);
            host.loses_machine &= !diff.is_forgotten;
            outline.hosts.insert(name.into(), host);
        }
    }
    Ok(outline)
}

fn declares_host(resource: &ResourceChange) -> bool {
    schema::resource_type(&resource.kind).is_some_and(|schema| schema.subject == Subject::Host)
}

/// A resource may give one name before the plan and another after it.
fn add_resource(diffs: &mut NameDiffs, resource: &ResourceChange, table: &MachineTypes) {
    let change = &resource.change;
    if !change.before.is_null() {
        let diff = diffs.entry(name_of(resource, &change.before, table)).or_default();
        diff.exists_before = true;
        diff.is_forgotten |= change.is_only_forgotten();
        diff.is_changed |= !change.is_empty();
    }
    if !change.after.is_null() {
        let diff = diffs.entry(name_of(resource, &change.after, table)).or_default();
        diff.exists_after = true;
        diff.is_changed |= !change.is_empty();
        diff.is_replaced |= change.is_replacement();
    }
}

fn add_output(diffs: &mut NameDiffs, output: &ValueChange) {
    let old = &output.before["hosts"];
    let new = &output.after["hosts"];
    let unknown = &output.after_unknown["hosts"];
    let is_all_unknown = output.after_unknown == true || unknown == true;
    for (name, _) in [old, new, unknown].into_iter().flat_map(json::members) {
        let diff = diffs.entry(name.clone()).or_default();
        diff.exists_before |= old.get(name).is_some();
        diff.exists_after |= is_all_unknown || new.get(name).is_some() || unknown.get(name).is_some();
        diff.is_changed |= old.get(name) != new.get(name);
    }
}

/// The host's name on one side of a change. Where that is unknown until the apply, the address stands in.
fn name_of(resource: &ResourceChange, attributes: &Value, table: &MachineTypes) -> String {
    let name = if let Some(schema) = schema::resource_type(&resource.kind) {
        let mut names = schema.with_role(Role::Name);
        names.find_map(|name| attributes[name.name].as_str()).map(str::to_owned)
    } else {
        cloud::likely_name(table, &resource.address, attributes)
    };
    name.unwrap_or_else(|| resource.address.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn actions(output: Value) -> Vec<(String, Option<HostAction>)> {
        let mut diffs = NameDiffs::new();
        add_output(&mut diffs, &serde_json::from_value(output).unwrap());
        diffs.into_iter().map(|(name, diff)| (name, diff.action())).collect()
    }

    #[test]
    fn the_outputs_hosts_are_compared_by_name() {
        let output = json!({
            "before": {"hosts": {"gone": {}, "moved": {"port": 1}, "same": {}}},
            "after": {"hosts": {"moved": {"port": 2}, "same": {}}},
            "after_unknown": {"hosts": {"new": true}},
        });
        let expected = [
            ("gone", Some(HostAction::Destroy)),
            ("moved", Some(HostAction::Change)),
            ("new", Some(HostAction::Create)),
            ("same", None),
        ];
        assert_eq!(
            actions(output),
            expected.map(|(name, action)| (name.to_owned(), action))
        );
    }

    #[test]
    fn an_output_that_is_unknown_destroys_no_host() {
        let output = json!({"before": {"hosts": {"web": {}}}, "after_unknown": true});
        assert_eq!(actions(output), [("web".to_owned(), Some(HostAction::Change))]);
    }
}
