//! Which changes to a machine, or to what it holds, may interrupt its service.
use serde_json::Value;
use tfleet_base::json;

use crate::plan::{ResourceChange, holds_unknown};

/// The attributes that only describe or protect an object, in the providers of the machines that discovery knows. They
/// count at any depth, as in a disk's own tags.
const HARMLESS: [&str; 30] = [
    "all_tags",
    "allow_stopping_for_update",
    "annotations",
    "backups",
    "comment",
    "defined_tags",
    "delete_on_termination",
    "delete_protection",
    "deletion_protection",
    "description",
    "disable_api_stop",
    "disable_api_termination",
    "effective_annotations",
    "effective_labels",
    "freeform_tags",
    "instance_initiated_shutdown_behavior",
    "label_fingerprint",
    "labels",
    "notes",
    "protected",
    "protection",
    "rebuild_protection",
    "system_tags",
    "tags",
    "tags_all",
    "tags_fingerprint",
    "terraform_labels",
    "timeouts",
    "user_data_replace_on_change",
    "volume_tags",
];

impl ResourceChange {
    /// Whether it ends the object, or changes more than what is known to be harmless.
    pub fn may_interrupt(&self) -> bool {
        self.change.deletes() || (self.change.updates() && !self.interrupting_attributes().is_empty())
    }

    /// Those of an update that are not known to be harmless.
    pub fn interrupting_attributes(&self) -> Vec<&str> {
        let change = &self.change;
        let mut names = changed_members(&change.before, &change.after, &change.after_unknown);
        // It only repeats `input`, and is unknown whenever any part of that changes.
        names.retain(|&name| !(self.kind == "terraform_data" && name == "output"));
        names
    }
}

fn changed_members<'a>(before: &'a Value, after: &'a Value, unknown: &'a Value) -> Vec<&'a str> {
    let all = [before, after, unknown].into_iter().flat_map(json::members);
    let mut names = Vec::from_iter(all.map(|(name, _)| name.as_str()));
    names.sort_unstable();
    names.dedup();
    names.retain(|&name| !HARMLESS.contains(&name) && differs(&before[name], &after[name], &unknown[name]));
    names
}

fn differs(before: &Value, after: &Value, unknown: &Value) -> bool {
    match (before, after) {
        _ if *unknown == true => true,
        (Value::Object(_), Value::Object(_)) => !changed_members(before, after, unknown).is_empty(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).any(|index| differs(&old[index], &new[index], &unknown[index]))
        }
        _ => before != after || holds_unknown(unknown),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_interrupts_unless_all_that_it_changes_is_known_to_be_harmless() {
        let before = json!({"size": "s", "ip": "a", "tags": {"a": 1}, "disk": [{"gb": 8, "tags": null}]});
        for (edit, unknown, expected) in [
            (json!({"tags": {"a": 2}, "tags_all": {"a": 2}}), json!({}), ""),
            (
                json!({"disk": [{"gb": 8, "tags": {"b": 1}}]}),
                json!({"tags_all": true}),
                "",
            ),
            (json!({"size": "m", "tags": null}), json!({}), "size"),
            (json!({"disk": [{"gb": 9, "tags": null}]}), json!({}), "disk"),
            (json!({"disk": []}), json!({}), "disk"),
            (json!({"ip": null}), json!({"ip": true}), "ip"),
            (json!({"new": 1}), json!({"disk": [{"iops": true}]}), "disk new"),
        ] {
            let mut after = before.clone();
            after.as_object_mut().unwrap().extend(edit.as_object().unwrap().clone());
            let change = json!({"actions": ["update"], "before": before, "after": after, "after_unknown": unknown});
            let planned = json!({"address": "a.b", "mode": "managed", "type": "a", "change": change});
            let planned: ResourceChange = serde_json::from_value(planned).unwrap();
            assert_eq!(planned.interrupting_attributes().join(" "), expected, "{edit}");
            assert_eq!(planned.may_interrupt(), !expected.is_empty());
        }
    }
}
