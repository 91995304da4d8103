//! A plan as `terraform show -json` prints it.

use serde_json::{Value, json};

use super::plan::{Id, Object, Plan, Verb};

impl Plan {
    pub fn shown(&self) -> tfleet_model::plan::Plan {
        let mut shown = tfleet_model::plan::Plan::default();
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
                change.before = attributes(before, before.version.into(), text);
            }
            if let Some(after) = &planned.after {
                change.after = attributes(after, after.version.into(), text);
                change.after_unknown = attributes(after, false.into(), |id| id.is_none().into());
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

fn attributes(object: &Object, version: Value, show: impl Fn(Option<Id>) -> Value) -> Value {
    let triggers = [version].into_iter().chain(object.triggers.iter().copied().map(&show));
    Value::from_iter([
        ("id", show(object.id)),
        ("triggers_replace", triggers.collect()),
        ("input", object.input.iter().copied().map(&show).collect()),
    ])
}
