//! What Salt's return for one host proves. salt-ssh may exit 0 although a host failed, and it prints a failure as bare
//! text, just as it prints a command's output.

use serde_json::Value;
use tfleet_base::redactor::Redactor;
use tfleet_base::wording::count;
use tfleet_base::{json, wording};
use tfleet_model::outcome::Effect;

use super::changes;
use crate::tool::StepRequest;

pub const NO_STATES: &str = "no state applies to it; see top.sls";
/// A minion's whole result where its top file leads to no state.
const NOTHING_TO_DO: &str = "No states found for this minion";
/// How the top file that we publish tells of an error.
const ERROR_IN_TOP_FILE: &str = "No matching sls found for 'tfleet: ";
pub const DENIED: &str = "Permission denied (";
const SSH_FAILURES: [&str; 3] = ["Permission denied", "ssh: ", "Host key verification failed"];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed(String),
    Failed(String),
    /// No state ran, which is also what a top file that does not render gives.
    NoStates,
    /// A bare value, which is a success only if salt-ssh exits 0.
    Unproved(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    /// One of `state.*`, which returns a map of results when it works.
    State,
    Other,
}

pub fn judge(returned: &Value, function: Function, redactor: &Redactor) -> Verdict {
    if returned["retcode"].as_i64().is_some_and(|code| code != 0) || !returned["_error"].is_null() {
        return Verdict::Failed(one_line(reason_of_failure(returned), redactor));
    }
    let members = json::members(returned).map(|(_, member)| member);
    let states: Vec<&Value> = members.filter(|member| member.get("result").is_some()).collect();
    if let Some(failure) = describe_failed_states(&states, redactor) {
        return Verdict::Failed(failure);
    }
    let is_state = function == Function::State;
    match returned {
        Value::Object(results) if is_state && results.is_empty() => Verdict::NoStates,
        Value::Object(_) if is_state && !states.is_empty() => {
            Verdict::Passed(describe_changes(&states, &pending(returned, redactor)))
        }
        Value::Object(_) if returned["retcode"] == 0 => Verdict::Passed("done".to_owned()),
        Value::Object(_) => Verdict::Unproved(one_line(returned, redactor)),
        Value::Bool(false) => Verdict::Failed("it returned false".to_owned()),
        // A state that does not compile returns a list of errors.
        Value::Array(errors) if is_state && !errors.is_empty() => {
            let errors: Vec<String> = errors.iter().map(json::unquoted).collect();
            Verdict::Failed(one_line(&errors.join(" ").into(), redactor))
        }
        _ if is_state => Verdict::Failed(one_line(returned, redactor)),
        Value::Bool(true) => Verdict::Passed("done".to_owned()),
        Value::String(said) if is_ssh_failure(said) => Verdict::Failed(one_line(returned, redactor)),
        _ => Verdict::Unproved(one_line(returned, redactor)),
    }
}

/// A minion sends a status with each return, so nothing is left unproved.
pub fn judge_minion(returned: &Value, status: i64, function: Function, redactor: &Redactor) -> Verdict {
    if function == Function::Other {
        return match judge(returned, function, redactor) {
            Verdict::Failed(error) if status != 0 || !returned.is_string() => Verdict::Failed(error),
            _ if status != 0 => Verdict::Failed(format!("exit {status}: {}", one_line(returned, redactor))),
            _ => Verdict::Passed("done".to_owned()),
        };
    }
    if returned["no_|-states_|-states_|-None"]["comment"] == NOTHING_TO_DO {
        return Verdict::NoStates;
    }
    if let Some(error) = returned[0].as_str().and_then(|it| it.strip_prefix(ERROR_IN_TOP_FILE)) {
        let error = error.rsplit_once("' in env").map_or(error, |(error, _)| error);
        return Verdict::Failed(one_line(&error.into(), redactor));
    }
    match judge(returned, function, redactor) {
        Verdict::Failed(error) => Verdict::Failed(error),
        _ if status != 0 => Verdict::Failed(format!("exit {status}: {}", one_line(returned, redactor))),
        Verdict::Unproved(_) => Verdict::Passed("done".to_owned()),
        verdict => verdict,
    }
}

/// What a return that is no failure shows of the work. `test: True` in a minion's settings makes a dry run too.
pub fn effect_of(returned: &Value) -> Effect {
    let results: Vec<&Value> = json::members(returned)
        .filter_map(|(_, state)| state.get("result"))
        .collect();
    if results.iter().any(|result| result.is_null()) && !json::members(returned).any(|(_, it)| has_made_changes(it)) {
        return Effect::DryRun;
    }
    Effect::Done
}

/// The ids of the states that a dry run would change. Under `test=True` such a state gives no result.
pub fn pending(returned: &Value, redactor: &Redactor) -> Vec<String> {
    let states = json::members(returned).map(|(_, state)| state);
    let mut pending = Vec::from_iter(states.filter(|state| state.get("result").is_some_and(Value::is_null)));
    pending.sort_by_key(|state| state["__run_num__"].as_u64());
    pending
        .into_iter()
        .map(|state| redactor.text(&changes::id(state)))
        .collect()
}

fn has_made_changes(state: &Value) -> bool {
    state["result"] == true && json::members(&state["changes"]).next().is_some()
}

/// Without any change, nothing in a return says that it is a dry run's.
pub fn for_run(detail: String, request: &StepRequest) -> String {
    if request.is_dry_run {
        detail.replace("states changed", "states would change")
    } else {
        detail
    }
}

fn reason_of_failure(returned: &Value) -> &Value {
    for key in ["stderr", "stdout", "_error", "return"] {
        if !returned[key].is_null() && returned[key] != "" {
            return &returned[key];
        }
    }
    returned
}

fn describe_failed_states(states: &[&Value], redactor: &Redactor) -> Option<String> {
    let failed: Vec<_> = states.iter().filter(|state| state["result"] == false).collect();
    // The later ones often fail only because they require this one.
    let first = failed.iter().min_by_key(|state| state["__run_num__"].as_u64())?;
    let id = one_line(first.get("__id__").unwrap_or(&first["name"]), redactor);
    Some(format!(
        "{} failed: {id}: {}",
        count(failed.len(), "state"),
        one_line(&first["comment"], redactor)
    ))
}

fn describe_changes(states: &[&Value], pending: &[String]) -> String {
    if !pending.is_empty() {
        let ids: Vec<&str> = pending.iter().map(String::as_str).collect();
        return format!(
            "{} would change ({})",
            count(ids.len(), "state"),
            wording::first_few(&ids)
        );
    }
    let changed = states
        .iter()
        .filter(|state| json::members(&state["changes"]).next().is_some())
        .count();
    format!("{} changed", count(changed, "state"))
}

/// Only the first and the last line count, since a command's own output may quote ssh.
fn is_ssh_failure(said: &str) -> bool {
    [said.lines().next(), said.lines().last()]
        .into_iter()
        .flatten()
        .any(|line| {
            // A refusal starts with `user@address: `.
            let message = match line.split_once(": ") {
                Some((login, rest)) if login.contains('@') => rest,
                _ => line,
            };
            SSH_FAILURES.iter().any(|words| message.starts_with(words))
        })
}

/// The secrets go first, since one that has been cut or respaced can no longer be found.
fn one_line(value: &Value, redactor: &Redactor) -> String {
    let said = redactor.text(&json::unquoted(value));
    wording::printable(&wording::one_line(&said)).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tfleet_base::redactor::Redactor;

    use super::*;

    fn verdict(returned: Value, function: Function) -> Verdict {
        judge(&returned, function, &Redactor::default())
    }

    #[test]
    fn a_secret_longer_than_the_detail_is_hidden_whole() {
        let token = "t".repeat(600);
        let returned = json!({"a": {"result": false, "__id__": "login", "comment": format!("bad {token}")}});
        let verdict = judge(&returned, Function::State, &Redactor::new([token.as_str()]));
        assert_eq!(
            verdict,
            Verdict::Failed("1 state failed: login: bad (sensitive)".into())
        );
    }

    #[test]
    fn bare_text_proves_nothing_and_from_a_state_is_a_failure() {
        assert_eq!(
            verdict(json!("ERROR: no python"), Function::Other),
            Verdict::Unproved("ERROR: no python".into())
        );
        assert_eq!(
            verdict(json!(["no such sls"]), Function::State),
            Verdict::Failed("no such sls".into())
        );
    }

    #[test]
    fn a_minions_status_decides_what_its_words_cannot() {
        let judge = |returned, status, function| judge_minion(&returned, status, function, &Redactor::default());
        let done = Verdict::Passed("done".into());
        assert_eq!(judge(json!("ssh: quoted"), 0, Function::Other), done);
        assert_eq!(
            judge(json!("no"), 3, Function::Other),
            Verdict::Failed("exit 3: no".into())
        );
        let states = json!({"a": {"result": true}});
        assert!(matches!(judge(states, 2, Function::State), Verdict::Failed(_)));
        let busy = json!(["The function state.apply is running"]);
        assert!(matches!(judge(busy, 0, Function::State), Verdict::Failed(_)));
    }

    #[test]
    fn a_minion_that_finds_no_top_file_has_failed() {
        let comment = "No Top file or master_tops data matches found.";
        let returned =
            json!({"no_|-states_|-states_|-None": {"result": false, "name": "No States", "comment": comment}});
        let verdict = judge_minion(&returned, 2, Function::State, &Redactor::default());
        assert_eq!(
            verdict,
            Verdict::Failed(format!("1 state failed: No States: {comment}"))
        );
    }

    #[test]
    fn a_dry_run_is_not_reported_as_a_change() {
        let returned =
            json!({"a": {"result": null, "name": "motd", "changes": {"new": 1}}, "b": {"result": true, "changes": {}}});
        assert_eq!(
            verdict(returned, Function::State),
            Verdict::Passed("1 state would change (motd)".into())
        );
    }

    #[test]
    fn a_raw_command_is_judged_by_its_own_status() {
        assert_eq!(
            verdict(json!({"retcode": 0, "stdout": ""}), Function::Other),
            Verdict::Passed("done".into())
        );
        assert_eq!(
            verdict(json!({"retcode": 1, "stderr": "no"}), Function::Other),
            Verdict::Failed("no".into())
        );
    }

    #[test]
    fn a_map_with_no_states_in_it_does_not_prove_a_state_run() {
        assert!(matches!(
            verdict(json!({"comment": "odd"}), Function::State),
            Verdict::Unproved(_)
        ));
    }

    #[test]
    fn only_the_states_with_changes_are_counted() {
        let returned = json!({"a": {"result": true, "changes": {"new": 1}}, "b": {"result": true, "changes": {}}});
        assert_eq!(
            verdict(returned, Function::State),
            Verdict::Passed("1 state changed".into())
        );
    }

    #[test]
    fn an_empty_map_is_no_states_only_for_a_state_function() {
        assert_eq!(verdict(json!({}), Function::State), Verdict::NoStates);
        assert_eq!(verdict(json!({}), Function::Other), Verdict::Unproved("{}".into()));
    }

    #[test]
    fn results_of_states_do_not_prove_another_function() {
        assert!(matches!(
            verdict(json!({"a": {"result": true}}), Function::Other),
            Verdict::Unproved(_)
        ));
    }

    #[test]
    fn a_boolean_is_the_answer_of_any_function_but_a_state() {
        assert_eq!(verdict(json!(true), Function::Other), Verdict::Passed("done".into()));
        assert_eq!(
            verdict(json!(false), Function::Other),
            Verdict::Failed("it returned false".into())
        );
        assert_eq!(verdict(json!(true), Function::State), Verdict::Failed("true".into()));
    }

    #[test]
    fn an_error_fails_the_host_whatever_its_status_and_empty_streams_say_nothing() {
        let returned = json!({"retcode": 0, "stderr": "", "_error": "no python"});
        assert_eq!(verdict(returned, Function::Other), Verdict::Failed("no python".into()));
    }

    #[test]
    fn sshs_own_failure_counts_at_either_end_of_the_text_and_not_in_its_middle() {
        let fails = |said: &str| matches!(verdict(json!(said), Function::Other), Verdict::Failed(_));
        assert!(fails("banner\nme@web: Permission denied (publickey).") && fails("ssh: connect refused\nmore"));
        assert!(!fails("one\nssh: connect refused\ntwo") && !fails("cat: Permission denied"));
    }
}
