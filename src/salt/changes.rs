//! What the states in a return did, or would do, in lines for a person.

use serde_json::Value;

use crate::base::clock::Moment;
use crate::base::json;
use crate::base::process::Stream;
use crate::fleet::Host;
use crate::tool::{Runner, Work};

/// A dry run is there to show them. Otherwise they are for the log.
pub fn report(runner: &Runner, work: &Work, host: &Host, returned: &Value) {
    let mut returned = returned.clone();
    // The secrets go first, since one within JSON within JSON could no longer be found.
    runner.redactor().value(&mut returned);
    for text in eventful(&returned).into_iter().map(describe) {
        if work.is_dry_run {
            runner.log(work.step, Some(&host.name)).write(Stream::Out, &text);
        } else {
            runner.report_task(Moment::now(), &host.name, work.step, &text);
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

/// A heading, and then each of its changes.
fn describe(state: &Value) -> String {
    let verb = match state["result"].as_bool() {
        Some(true) => "changed",
        Some(false) => "failed",
        None => "would change",
    };
    let comment = json::unquoted(&state["comment"]);
    let mut text = format!(
        "{verb}: {}: {}\n",
        id(state),
        comment.lines().next().unwrap_or_default()
    );
    for (key, change) in json::members(&state["changes"]) {
        let change = json::unquoted(change);
        if change.contains('\n') {
            text += &format!("  {key}:\n");
            for line in change.lines() {
                text += &format!("    {line}\n");
            }
        } else if !change.is_empty() {
            text += &format!("  {key}: {change}\n");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_states_with_work_are_described_in_their_order_and_with_their_diffs() {
        let returned = json!({
            "b": {"__id__": "late", "__run_num__": 2, "result": false, "comment": "no", "changes": {}},
            "c": {"__id__": "quiet", "__run_num__": 1, "result": true, "changes": {}},
            "a": {"__id__": "motd", "__run_num__": 0, "result": null, "comment": "set", "changes": {"diff": "-a\n+b\n"}},
        });
        let described: String = eventful(&returned).into_iter().map(describe).collect();
        assert_eq!(
            described,
            "would change: motd: set\n  diff:\n    -a\n    +b\nfailed: late: no\n"
        );
    }
}
