//! The state before and after a plan, each in the form that `show -json` gives a state.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::unknowns;
use crate::base::error::Result;
use crate::declare::{OUTPUT, schema};
use crate::fleet::unknown::Markers;
use crate::state::address::Address;
use crate::state::{Key, Mode};
use crate::terraform::plan::{Plan, holds_unknown};

/// One resource instance.
#[derive(Serialize)]
struct Object<'a> {
    values: Cow<'a, Value>,
    sensitive_values: &'a Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    depends_on: &'a Value,
    tainted: bool,
}

impl<'a> Object<'a> {
    fn new(values: Cow<'a, Value>, sensitive_values: &'a Value) -> Self {
        Self {
            values,
            sensitive_values,
            depends_on: &Value::Null,
            tainted: false,
        }
    }
}

/// By address.
type Objects<'a> = IndexMap<&'a str, Option<Object<'a>>>;

/// The state as it is stored. The plan's prior state is that with the refresh, the moves and the imports done.
pub fn before(plan: &Plan) -> Result<String> {
    let mut objects = prior_objects(plan);
    for drift in plan.resource_drift.iter().filter(|drift| drift.deposed.is_none()) {
        let stored = Cow::Borrowed(&drift.change.before);
        match objects.entry(&drift.address).or_default() {
            _ if stored.is_null() => {}
            Some(refreshed) => refreshed.values = stored,
            vanished => *vanished = Some(Object::new(stored, &drift.change.before_sensitive)),
        }
    }
    // All leave before any arrives, since one may move to where another was.
    let mut moved = Vec::new();
    for resource in plan.current_changes() {
        if resource.change.imports() {
            objects.insert(&resource.address, None);
        } else if let Some(previous) = &resource.previous_address {
            moved.push((previous.as_str(), objects.insert(&resource.address, None).flatten()));
        }
    }
    objects.extend(moved);
    as_state(objects, output_before(plan))
}

/// A plan with `-target` has changes for only some resources, so the prior state gives the rest.
pub fn after(plan: &Plan) -> Result<String> {
    let mut markers = Markers::default();
    let mut objects = prior_objects(plan);
    for resource in plan.resource_changes.iter().filter(|it| it.deposed.is_none()) {
        let change = &resource.change;
        let mut values = Cow::Borrowed(&change.after);
        if holds_unknown(&change.after_unknown) {
            unknowns::mark(values.to_mut(), &change.after_unknown, &mut markers);
            if let Some(schema) = schema::resource_type(&resource.kind).filter(|_| resource.mode == Mode::Managed) {
                unknowns::shape_declaration(values.to_mut(), schema, &mut markers);
            }
        }
        let stays = values.is_object() && !change.is_only_forgotten();
        objects.insert(
            &resource.address,
            stays.then(|| Object::new(values, &change.after_sensitive)),
        );
    }
    let output = match plan.output_changes.get(OUTPUT) {
        Some(change) => unknowns::document(plan, change, &mut markers)
            .map(|value| json!({"value": value, "sensitive": change.after_sensitive == true})),
        None => plan.prior_output(OUTPUT).cloned(),
    };
    as_state(objects, output)
}

/// The `tfleet` output as it is stored: its `value`, and whether it is `sensitive`.
pub fn output_before(plan: &Plan) -> Option<Value> {
    match plan.output_changes.get(OUTPUT) {
        Some(change) if change.before.is_null() => None,
        Some(change) => Some(json!({"value": change.before, "sensitive": change.before_sensitive == true})),
        None => plan.prior_output(OUTPUT).cloned(),
    }
}

fn prior_objects(plan: &Plan) -> Objects<'_> {
    let mut objects = Objects::new();
    for resource in plan.prior_resources() {
        let object = Object {
            depends_on: &resource["depends_on"],
            tainted: resource["tainted"] == true,
            ..Object::new(Cow::Borrowed(&resource["values"]), &resource["sensitive_values"])
        };
        if let Some(address) = resource["address"].as_str() {
            objects.insert(address, Some(object));
        }
    }
    objects
}

#[derive(Serialize)]
struct Module<'a> {
    address: String,
    resources: [Resource<'a>; 1],
}

#[derive(Serialize)]
struct Resource<'a> {
    mode: Mode,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    index: Option<Key>,
    #[serde(flatten)]
    object: Object<'a>,
}

/// Each instance is in a module entry of its own, which keeps them in order.
fn as_state(objects: Objects, output: Option<Value>) -> Result<String> {
    let mut modules = Vec::new();
    for (address, object) in objects {
        let address: Address = address.parse()?;
        let module = address.module_path();
        let (Some(object), Some(part)) = (object, address.resource) else {
            continue;
        };
        let resource = Resource {
            mode: part.mode,
            kind: part.kind,
            name: part.instance.name,
            index: part.instance.key,
            object,
        };
        modules.push(Module {
            address: module,
            resources: [resource],
        });
    }
    let outputs = output.map_or(json!({}), |output| json!({OUTPUT: output}));
    let modules = serde_json::to_string(&modules)?;
    Ok(format!(
        r#"{{"format_version":"1.0","values":{{"outputs":{outputs},"root_module":{{"child_modules":{modules}}}}}}}"#
    ))
}
