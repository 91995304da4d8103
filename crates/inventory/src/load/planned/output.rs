//! The `tfleet` output as it was before a plan.

use serde_json::{Value, json};
use tfleet_model::OUTPUT;
use tfleet_model::plan::Plan;

/// The `tfleet` output as it is stored: its `value`, and whether it is `sensitive`.
pub fn output_before(plan: &Plan) -> Option<Value> {
    stored_output(plan, OUTPUT)
}

pub(super) fn stored_output(plan: &Plan, name: &str) -> Option<Value> {
    match plan.output_changes.get(name) {
        Some(change) if change.before.is_null() => None,
        Some(change) => Some(json!({"value": change.before, "sensitive": change.before_sensitive == true})),
        None => plan.prior_output(name).cloned(),
    }
}
