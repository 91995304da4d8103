//! A saved plan, as `show -json` prints it.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use crate::base::json;
use crate::state::Mode;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub resource_changes: Vec<ResourceChange>,
    pub output_changes: IndexMap<String, ValueChange>,
    action_invocations: Vec<Value>,
    /// Terraform's own word on whether an apply would do anything. Older releases and OpenTofu give none.
    applyable: bool,
    prior_state: Value,
    variables: Value,
    configuration: Value,
}

#[derive(Deserialize)]
pub struct ResourceChange {
    pub address: String,
    pub previous_address: Option<String>,
    #[serde(default)]
    pub module_address: String,
    pub mode: Mode,
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub index: Value,
    /// Set for an old object that `create_before_destroy` left behind.
    pub deposed: Option<String>,
    pub change: ValueChange,
}

impl ResourceChange {
    /// A `moved` block changes only the address.
    fn is_empty(&self) -> bool {
        self.change.is_empty() && self.previous_address.is_none()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ValueChange {
    actions: Vec<String>,
    pub before: Value,
    /// Without what is unknown until apply.
    pub after: Value,
    /// `true` wherever a value is unknown.
    pub after_unknown: Value,
    /// `true` wherever a value is sensitive.
    pub after_sensitive: Value,
    importing: Option<Value>,
}

impl ValueChange {
    pub fn is_replacement(&self) -> bool {
        self.does("create") && self.does("delete")
    }

    pub fn deletes(&self) -> bool {
        self.does("delete")
    }

    fn does(&self, action: &str) -> bool {
        self.actions.iter().any(|own| own == action)
    }

    /// Terraform 0.12 plans to create every output, each time, so the values decide.
    fn leaves_output_alone(&self) -> bool {
        self.is_empty() || self.before == self.after && !holds_unknown(&self.after_unknown)
    }

    /// Whether a `removed` block takes it out of the state, with nothing in its place.
    pub fn is_only_forgotten(&self) -> bool {
        self.actions == ["forget"]
    }

    pub fn is_empty(&self) -> bool {
        self.importing.is_none() && self.actions.iter().all(|action| action == "no-op" || action == "read")
    }
}

/// Whether a part of `after_unknown` marks anything.
pub fn holds_unknown(marks: &Value) -> bool {
    match marks {
        Value::Bool(is_unknown) => *is_unknown,
        Value::Array(list) => list.iter().any(holds_unknown),
        Value::Object(map) => map.values().any(holds_unknown),
        _ => false,
    }
}

impl Plan {
    /// Whether applying it does nothing but record what was refreshed.
    pub fn is_empty(&self) -> bool {
        !self.applyable
            && self.action_invocations.is_empty()
            && self.resource_changes.iter().all(ResourceChange::is_empty)
            && self.output_changes.values().all(ValueChange::leaves_output_alone)
    }

    pub fn managed_changes(&self) -> impl Iterator<Item = &ResourceChange> {
        self.resource_changes
            .iter()
            .filter(|resource| resource.mode == Mode::Managed)
    }

    /// Each resource instance before the plan, after its module's address.
    pub fn prior_resources(&self) -> Vec<(&str, &Value)> {
        let mut resources = Vec::new();
        let mut modules = vec![&self.prior_state["values"]["root_module"]];
        while let Some(module) = modules.pop() {
            let address = module["address"].as_str().unwrap_or_default();
            for resource in json::items(&module["resources"]) {
                resources.push((address, resource));
            }
            modules.extend(json::items(&module["child_modules"]).iter().rev());
        }
        resources
    }

    pub fn prior_output(&self, name: &str) -> Option<&Value> {
        self.prior_state["values"]["outputs"].get(name)
    }

    /// Whether a resource that is created or changed, such as a `local_file`, has a file of this name.
    pub fn writes_file(&self, file: &Path) -> bool {
        let changed = self
            .resource_changes
            .iter()
            .filter(|resource| !resource.change.is_empty());
        let mut written = changed.filter_map(|resource| resource.change.after["filename"].as_str());
        written.any(|path| Path::new(path).file_name() == file.file_name())
    }

    /// Whether a variable is sensitive or ephemeral. A plan leaves the latter out.
    pub fn hides_variable(&self, name: &str) -> bool {
        let declaration = &self.configuration["root_module"]["variables"][name];
        declaration["sensitive"] == true || declaration["ephemeral"] == true || self.variables.get(name).is_none()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_empty(plan: Value) -> bool {
        serde_json::from_value::<Plan>(plan).unwrap().is_empty()
    }

    #[test]
    fn a_plan_that_only_invokes_an_action_is_not_empty() {
        assert!(!is_empty(
            json!({"action_invocations": [{"address": "action.aws_lambda_invoke.migrate"}]})
        ));
    }

    #[test]
    fn a_kind_of_change_that_only_terraform_knows_is_not_empty() {
        assert!(!is_empty(json!({"applyable": true})));
    }

    #[test]
    fn an_output_that_is_created_again_with_its_old_value_is_no_change() {
        let output = |after| json!({"output_changes": {"a": {"actions": ["create"], "before": 1, "after": after}}});
        assert!(is_empty(output(1)));
        assert!(!is_empty(output(2)));
    }
}
