//! What the states in a return did, or would do, in lines for a person.

use serde_json::Value;
use tfleet_base::clock::Moment;
use tfleet_base::{json, wording};
use tfleet_model::fleet::Host;

use crate::tool::{StepContext, StepRequest};

/// A dry run and `--diff` are there to show them. Otherwise they are for the log.
pub fn report(context: &StepContext, request: &StepRequest, host: &Host, returned: &Value) {
    let mut returned = returned.clone();
    // The secrets go first, since one within JSON within JSON could no longer be found.
    context.redactor().value(&mut returned);
    for state in eventful(&returned) {
        if request.is_dry_run || context.shows_diffs {
            let mut log = context.log(request.step, Some(&host.name));
            log.write_change(Some(&in_brief(state)), &in_full(state));
        } else {
            context.report_task(Moment::now(), &host.name, request.step, &in_brief(state));
        }
    }
}

/// The states that changed something, would under `test=True`, or failed, in the order that they ran.
fn eventful(returned: &Value) -> Vec<&Value> {
    let states = json::members(returned).map(|(_, state)| state);
    let mut states: Vec<&Value> = states
        .filter(|state| state.get("result").is_some_and(|result| *result != true) || has_changes(state))
        .collect();
    states.sort_by_key(|state| state["__run_num__"].as_u64());
    states
}

fn has_changes(state: &Value) -> bool {
    json::members(&state["changes"]).next().is_some()
}

pub fn id(state: &Value) -> String {
    json::unquoted(state.get("__id__").unwrap_or(&state["name"]))
}

fn heading(state: &Value) -> String {
    let verb = match state["result"].as_bool() {
        Some(true) => "changed",
        Some(false) => "failed",
        None => "would change",
    };
    format!("{verb}: {}", id(state))
}

/// Names what changes. Even a comment may quote a command or a line, so only a failure has its comment and its output.
fn in_brief(state: &Value) -> String {
    if state["result"] == false {
        return with_changes(state, |key| matches!(key, "stdout" | "stderr"));
    }
    let keys: Vec<&str> = json::members(&state["changes"]).map(|(key, _)| key.as_str()).collect();
    if keys.is_empty() {
        heading(state)
    } else {
        format!("{} ({})", heading(state), wording::first_few(&keys))
    }
}

fn in_full(state: &Value) -> String {
    with_changes(state, |_| true)
}

fn with_changes(state: &Value, is_wanted: impl Fn(&str) -> bool) -> String {
    let comment = json::unquoted(&state["comment"]);
    let mut text = format!("{}: {}", heading(state), comment.lines().next().unwrap_or_default());
    for (key, change) in json::members(&state["changes"]).filter(|(key, _)| is_wanted(key)) {
        let change = json::unquoted(change);
        if change.contains('\n') {
            text += &format!("\n  {key}:");
            for line in change.lines() {
                text += &format!("\n    {line}");
            }
        } else if !change.is_empty() {
            text += &format!("\n  {key}: {change}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_states_with_work_are_described_in_their_order_and_only_in_full_with_their_diffs() {
        let returned = json!({
            "b": {"__id__": "late", "__run_num__": 2, "result": false, "comment": "no", "changes": {}},
            "c": {"__id__": "quiet", "__run_num__": 1, "result": true, "changes": {}},
            "a": {"__id__": "motd", "__run_num__": 0, "result": null, "comment": "set", "changes": {"diff": "-a\n+b\n"}},
        });
        let described = |form: fn(&Value) -> String| Vec::from_iter(eventful(&returned).into_iter().map(form));
        assert_eq!(described(in_brief), ["would change: motd (diff)", "failed: late: no"]);
        assert_eq!(
            described(in_full),
            ["would change: motd: set\n  diff:\n    -a\n    +b", "failed: late: no"]
        );
    }
}
