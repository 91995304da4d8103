//! A saved plan, as `show -json` prints it.

use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tfleet_base::error::Result;
use tfleet_base::stage::Stage;
use tfleet_base::{bail, json};

use crate::state::Mode;
use crate::{ResourceAddress, Version};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plan {
    format_version: String,
    terraform_version: String,
    pub resource_changes: Vec<ResourceChange>,
    /// What the refresh found to differ from the stored state.
    pub resource_drift: Vec<ResourceChange>,
    pub output_changes: IndexMap<String, ValueChange>,
    pub action_invocations: Vec<Value>,
    /// Terraform's own word on whether an apply would do anything. Older releases and OpenTofu give none.
    applyable: bool,
    errored: bool,
    planned_values: Option<IgnoredAny>,
    prior_state: Value,
    variables: Value,
    configuration: Value,
}

#[derive(Deserialize)]
pub struct ResourceChange {
    pub address: ResourceAddress,
    pub previous_address: Option<ResourceAddress>,
    pub mode: Mode,
    #[serde(rename = "type")]
    pub kind: String,
    /// Set for an old object that `create_before_destroy` left behind.
    pub deposed: Option<String>,
    pub change: ValueChange,
    #[serde(default)]
    action_reason: String,
}

/// Why a resource is replaced.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Attributes,
    Tainted,
    /// `-replace`.
    Request,
    /// `replace_triggered_by`.
    Trigger,
}

impl ResourceChange {
    /// A `moved` block changes only the address.
    pub fn is_empty(&self) -> bool {
        self.change.is_empty() && self.previous_address.is_none()
    }

    /// The one that it has in the stored state.
    pub fn stored_address(&self) -> &ResourceAddress {
        self.previous_address.as_ref().unwrap_or(&self.address)
    }

    /// Whether it goes because its module has lost the key that it is under.
    pub fn has_lost_its_module(&self) -> bool {
        self.action_reason == "delete_because_no_module"
    }

    pub fn cause(&self) -> Cause {
        match self.action_reason.as_str() {
            "replace_because_tainted" => Cause::Tainted,
            "replace_by_request" => Cause::Request,
            "replace_by_triggers" => Cause::Trigger,
            _ => Cause::Attributes,
        }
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
    pub before_sensitive: Value,
    pub after_sensitive: Value,
    /// The paths of the values that cannot be changed in place.
    pub replace_paths: Vec<Value>,
    importing: Option<Value>,
}

impl ValueChange {
    pub fn is_replacement(&self) -> bool {
        self.creates() && (self.deletes() || self.forgets())
    }

    pub fn deletes(&self) -> bool {
        self.does("delete")
    }

    pub fn creates(&self) -> bool {
        self.does("create")
    }

    pub fn updates(&self) -> bool {
        self.does("update")
    }

    pub fn forgets(&self) -> bool {
        self.does("forget")
    }

    /// Whether it is created or imported, with nothing before it.
    pub fn only_arrives(&self) -> bool {
        (self.creates() || self.imports()) && !self.deletes() && !self.forgets()
    }

    /// Whether it is destroyed or forgotten, with nothing in its place.
    pub fn only_leaves(&self) -> bool {
        (self.deletes() || self.forgets()) && !self.creates()
    }

    pub fn imports(&self) -> bool {
        self.importing.is_some()
    }

    /// The attributes that are known to get another value.
    pub fn changed_attributes(&self) -> impl Iterator<Item = &str> {
        let changed = json::members(&self.after).filter(|(name, value)| self.before[name] != **value);
        changed.map(|(name, _)| name.as_str())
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

fn add_marked(value: &Value, marks: &Value, texts: &mut Vec<String>) {
    if *marks == true {
        texts.extend(json::leaves(value).into_iter().map(json::unquoted));
    }
    for (key, marks) in json::members(marks) {
        add_marked(&value[key], marks, texts);
    }
    for (index, marks) in json::items(marks).iter().enumerate() {
        add_marked(&value[index], marks, texts);
    }
}

impl Plan {
    pub fn parse(text: &str) -> Result<Self> {
        let _stage = Stage::start("reading the plan");
        let mut plan: Self = json::parse(text)?;
        // OpenTofu lists that it opens each, which changes nothing.
        plan.resource_changes
            .retain(|resource| resource.mode != Mode::Ephemeral);
        if plan.planned_values.is_none() && plan.resource_changes.is_empty() && plan.output_changes.is_empty() {
            bail!("this is JSON, but not a plan"; "give a saved plan, or what `terraform show -json PLAN` prints");
        }
        if !plan.format_version.starts_with("0.") && !plan.format_version.starts_with("1.") {
            bail!("the plan's `format_version` is neither 0.x nor 1.x"; "upgrade tfleet");
        }
        if plan.errored {
            bail!("Terraform failed while it made this plan, so the plan is incomplete"; "fix that, and plan again");
        }
        Ok(plan)
    }

    /// Whether applying it does nothing but record what was refreshed.
    pub fn is_empty(&self) -> bool {
        !self.applyable
            && self.action_invocations.is_empty()
            && self.resource_changes.iter().all(ResourceChange::is_empty)
            && self.output_changes.values().all(ValueChange::leaves_output_alone)
    }

    pub fn changed_outputs(&self) -> impl Iterator<Item = &str> {
        let changed = self.output_changes.iter().filter(|(_, it)| !it.leaves_output_alone());
        changed.map(|(name, _)| name.as_str())
    }

    /// Before Terraform 0.14, a plan has each output as new. A plan to destroy has the outputs that today's code gives.
    pub fn has_stored_outputs(&self) -> bool {
        let ends_something =
            self.managed_changes().next().is_some() || self.output_changes.values().any(ValueChange::deletes);
        let may_be_destroy = ends_something && self.managed_changes().all(|resource| resource.change.only_leaves());
        !may_be_destroy && Version::parse(&self.terraform_version).is_none_or(|version| version >= Version(0, 14, 0))
    }

    pub fn managed_changes(&self) -> impl Iterator<Item = &ResourceChange> {
        self.resource_changes
            .iter()
            .filter(|resource| resource.mode == Mode::Managed)
    }

    /// Each resource instance as the refresh found it, at the address that it has after any move.
    pub fn prior_resources(&self) -> Vec<&Value> {
        let mut resources = Vec::new();
        let mut modules = vec![&self.prior_state["values"]["root_module"]];
        while let Some(module) = modules.pop() {
            let instances = json::items(&module["resources"]).iter();
            resources.extend(
                instances.filter(|resource| resource.get("deposed_key").is_none() && resource["mode"] != "ephemeral"),
            );
            modules.extend(json::items(&module["child_modules"]).iter().rev());
        }
        resources
    }

    /// Those of the managed objects that are in use, and not deposed.
    pub fn current_changes(&self) -> impl Iterator<Item = &ResourceChange> {
        self.managed_changes().filter(|resource| resource.deposed.is_none())
    }

    /// What the stored state has of an object, even if the refresh did not find that.
    pub fn stored_attributes<'a>(&'a self, object: &'a ResourceChange) -> &'a Value {
        let is_its = |drift: &&ResourceChange| drift.address == object.address && drift.deposed.is_none();
        match &object.change.before {
            Value::Null => &self.resource_drift.iter().find(is_its).unwrap_or(object).change.before,
            refreshed => refreshed,
        }
    }

    /// Those that it has before or after.
    pub fn output_names(&self) -> impl Iterator<Item = &String> {
        let prior = json::members(&self.prior_state["values"]["outputs"]).map(|(name, _)| name);
        let unplanned = prior.filter(|name| !self.output_changes.contains_key(*name));
        self.output_changes.keys().chain(unplanned)
    }

    pub fn prior_output(&self, name: &str) -> Option<&Value> {
        self.prior_state["values"]["outputs"].get(name)
    }

    /// Whether a resource that is created or changed, such as a `local_file`, has a file of this name.
    pub fn writes_file(&self, file: &Path) -> bool {
        self.writers_of(file).next().is_some()
    }

    /// The attributes that those resources will have.
    pub fn writers_of(&self, file: &Path) -> impl Iterator<Item = &Value> {
        let changed = self.managed_changes().filter(|resource| !resource.change.is_empty());
        changed.map(|resource| &resource.change.after).filter(move |after| {
            let written = after["filename"].as_str().map(Path::new);
            written.is_some_and(|path| path.file_name() == file.file_name())
        })
    }

    /// As a `.tfvars.json` file has them.
    pub fn variables(&self) -> Map<String, Value> {
        let given = json::members(&self.variables);
        given
            .map(|(name, variable)| (name.clone(), variable["value"].clone()))
            .collect()
    }

    /// The texts that Terraform marks sensitive somewhere. It prints them wherever a provider has dropped the mark.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        for (_, variable) in json::members(&self.variables).filter(|(name, _)| self.hides_variable(name)) {
            add_marked(&variable["value"], &true.into(), &mut secrets);
        }
        for change in self.resource_changes.iter().map(|it| &it.change) {
            add_marked(&change.before, &change.before_sensitive, &mut secrets);
            add_marked(&change.after, &change.after_sensitive, &mut secrets);
        }
        secrets
    }

    /// Null if it has none.
    pub fn default_of(&self, variable: &str) -> &Value {
        &self.configuration["root_module"]["variables"][variable]["default"]
    }

    /// Those that a `provider` block names.
    pub fn variables_of_providers(&self) -> std::collections::BTreeSet<&str> {
        let (mut names, mut pending) = (
            std::collections::BTreeSet::new(),
            vec![&self.configuration["provider_config"]],
        );
        while let Some(value) = pending.pop() {
            let references = json::items(&value["references"]).iter().filter_map(Value::as_str);
            names.extend(references.filter_map(|it| it.strip_prefix("var.")?.split(['.', '[']).next()));
            pending.extend(json::members(value).map(|(_, member)| member).chain(json::items(value)));
        }
        names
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

    #[test]
    fn an_object_that_is_made_anew_and_forgotten_is_replaced() {
        for (actions, is_replaced) in [
            (json!(["create", "forget"]), true),
            (json!(["forget", "create"]), true),
            (json!(["forget"]), false),
        ] {
            let change: ValueChange = serde_json::from_value(json!({"actions": actions})).unwrap();
            assert_eq!(change.is_replacement(), is_replaced, "{actions}");
        }
    }

    #[test]
    fn a_sensitive_number_is_a_secret_as_a_text_is() {
        let plan = json!({
            "variables": {"pin": {"value": 482_913}, "port": {"value": 8080}},
            "configuration": {"root_module": {"variables": {"pin": {"sensitive": true}}}},
        });
        assert_eq!(serde_json::from_value::<Plan>(plan).unwrap().secrets(), ["482913"]);
    }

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
