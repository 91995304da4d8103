//! The state before and after a plan, each in the form that `show -json` gives a state.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_config::tfcode::{CONTENT_KEYS, LOCAL_FILE_TYPES};
use tfleet_model::OUTPUT;
use tfleet_model::fleet::unknown::Markers;
use tfleet_model::plan::{Plan, holds_unknown};
use tfleet_model::state::address::Address;
use tfleet_model::state::{Key, Mode};

use super::markers;
use super::output::stored_output;
use crate::declare::schema;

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
    let outputs = plan
        .output_names()
        .filter_map(|name| Some((name.clone(), stored_output(plan, name)?)));
    as_state(objects, outputs.collect())
}

/// A plan with `-target` has changes for only some resources, so the prior state gives the rest.
pub fn after(plan: &Plan) -> Result<String> {
    let mut markers = Markers::default();
    let objects = objects_after(plan, |_| true, &mut markers);
    let outputs = plan
        .output_names()
        .filter_map(|name| Some((name.clone(), output_after(plan, name, &mut markers)?)));
    as_state(objects, outputs.collect())
}

/// Between two stages of a rollout, which keeps the hosts of the output right by itself.
pub fn between(plan: &Plan, applied: &HashSet<&str>) -> Result<String> {
    let objects = objects_after(plan, |address| applied.contains(address), &mut Markers::default());
    let outputs = plan
        .output_names()
        .filter_map(|name| Some((name.clone(), stored_output(plan, name)?)));
    as_state(objects, outputs.collect())
}

fn objects_after<'a>(plan: &'a Plan, is_applied: impl Fn(&str) -> bool, markers: &mut Markers) -> Objects<'a> {
    let mut objects = prior_objects(plan);
    for resource in plan
        .resource_changes
        .iter()
        .filter(|it| it.deposed.is_none() && is_applied(&it.address))
    {
        let change = &resource.change;
        let mut values = Cow::Borrowed(&change.after);
        if holds_unknown(&change.after_unknown) {
            markers::mark(values.to_mut(), &change.after_unknown, markers);
            if let Some(schema) = schema::resource_type(&resource.kind).filter(|_| resource.mode == Mode::Managed) {
                markers::shape_declaration(values.to_mut(), schema, markers);
            }
        }
        // Its present text is the best that is known of the next.
        for key in CONTENT_KEYS
            .iter()
            .filter(|_| LOCAL_FILE_TYPES.contains(&&*resource.kind))
        {
            let present = &plan.stored_attributes(resource)[key];
            if change.after_unknown[key] == true && present.is_string() {
                values.to_mut()[key] = present.clone();
            }
        }
        let stays = values.is_object() && !change.is_only_forgotten();
        objects.insert(
            &resource.address,
            stays.then(|| Object::new(values, &change.after_sensitive)),
        );
    }
    objects
}

fn output_after(plan: &Plan, name: &str, markers: &mut Markers) -> Option<Value> {
    let Some(change) = plan.output_changes.get(name) else {
        return plan.prior_output(name).cloned();
    };
    let mut value = change.after.clone();
    if name == OUTPUT {
        value = markers::document(plan, change, markers)?;
    } else {
        markers::mark(&mut value, &change.after_unknown, markers);
    }
    (!value.is_null()).then(|| json!({"value": value, "sensitive": change.after_sensitive == true}))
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
    resources: [SnapshotResource<'a>; 1],
}

#[derive(Serialize)]
struct SnapshotResource<'a> {
    mode: Mode,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    index: Option<Key>,
    #[serde(flatten)]
    object: Object<'a>,
}

/// Each instance is in a module entry of its own, which keeps them in order.
fn as_state(objects: Objects, outputs: Map<String, Value>) -> Result<String> {
    let mut modules = Vec::new();
    for (address, object) in objects {
        let address: Address = address.parse()?;
        let module = address.module_path();
        let (Some(object), Some(part)) = (object, address.resource) else {
            continue;
        };
        let resource = SnapshotResource {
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
    let outputs = Value::from(outputs);
    let modules = serde_json::to_string(&modules)?;
    Ok(format!(
        r#"{{"format_version":"1.0","values":{{"outputs":{outputs},"root_module":{{"child_modules":{modules}}}}}}}"#
    ))
}
