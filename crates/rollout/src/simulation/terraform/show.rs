//! A plan as `terraform show -json` prints it.

use serde_json::{Value, json};

use super::plan::{Id, Object, Plan, Verb};

impl Plan {
    /// With what the state says of each object's dependencies.
    pub fn shown_with_state(&self) -> tfleet_model::plan::Plan {
        let (graph, mut resources) = (self.code.graph(), Vec::new());
        for &instance in self.instances.keys() {
            let ancestors = Value::from_iter(graph.ancestors(&self.code.blocks[instance.0].address()));
            resources.push(json!({"address": self.code.address(instance), "depends_on": ancestors}));
        }
        let state = json!({"prior_state": {"values": {"root_module": {"resources": resources}}}});
        self.added_to(serde_json::from_value(state).unwrap())
    }

    pub fn shown(&self) -> tfleet_model::plan::Plan {
        self.added_to(tfleet_model::plan::Plan::default())
    }

    fn added_to(&self, mut shown: tfleet_model::plan::Plan) -> tfleet_model::plan::Plan {
        for (&instance, planned) in &self.instances {
            let is_tainted = planned.before.as_ref().is_some_and(|it| it.is_tainted) && planned.after.is_some();
            let change = json!({
                "address": self.code.address(instance),
                "mode": "managed",
                "type": self.code.blocks[instance.0].kind.name(),
                "action_reason": if is_tainted { "replace_because_tainted" } else { "" },
                "change": {"actions": Vec::from_iter(planned.verbs().iter().map(action))},
            });
            shown.resource_changes.push(serde_json::from_value(change).unwrap());

            let change = &mut shown.resource_changes.last_mut().unwrap().change;
            if change.is_replacement() {
                change.replace_paths.push(json!(["triggers_replace"]));
            }
            let text = |id: Option<Id>| id.map(|id| format!("id-{id}")).into();
            if let Some(before) = &planned.before {
                change.before = attributes(before, Value::from, text);
            }
            if let Some(after) = &planned.after {
                change.after = attributes(after, Value::from, text);
                change.after_unknown = attributes(after, |_| false.into(), |id| id.is_none().into());
            }
        }
        shown
    }
}

fn action(verb: &Verb) -> &'static str {
    match verb {
        Verb::Create => "create",
        Verb::Update => "update",
        Verb::Delete => "delete",
    }
}

fn attributes(object: &Object, number: impl Fn(u32) -> Value, show: impl Fn(Option<Id>) -> Value) -> Value {
    let list = |first, ids: &[Option<Id>]| {
        [number(first)]
            .into_iter()
            .chain(ids.iter().copied().map(&show))
            .collect()
    };
    Value::from_iter([
        ("id", show(object.id)),
        ("triggers_replace", list(object.version, &object.triggers)),
        ("input", list(object.size, &object.input)),
    ])
}
