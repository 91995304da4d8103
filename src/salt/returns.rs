//! What salt-ssh's return for one host proves. It may exit 0 although a host failed, and it prints a failure as bare
//! text, just as it prints a command's output.

use serde_json::Value;

use crate::base::redactor::Redactor;
use crate::base::wording::count;
use crate::base::{json, wording};

pub const DENIED: &str = "Permission denied (";
const SSH_COMPLAINTS: [&str; 3] = ["Permission denied", "ssh: ", "Host key verification failed"];
const LONGEST_DETAIL: usize = 400;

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
    let brief = |value: &Value| one_line(value, redactor);
    if returned["retcode"].as_i64().is_some_and(|code| code != 0) || !returned["_error"].is_null() {
        let mut said = ["stderr", "stdout", "_error", "return"].into_iter().map(|key| &returned[key]);
        return Verdict::Failed(brief(said.find(|said| !said.is_null() && *said != "").unwrap_or(returned)));
    }
    let members = returned.as_object().into_iter().flat_map(|map| map.values());
    let states: Vec<&Value> = members.filter(|state| state.get("result").is_some()).collect();
    let failed: Vec<_> = states.iter().filter(|state| state["result"] == false).collect();
    if let Some(first) = failed.first() {
        let id = brief(first.get("__id__").unwrap_or(&first["name"]));
        return Verdict::Failed(format!("{} failed: {id}: {}", count(failed.len(), "state"), brief(&first["comment"])));
    }
    match (returned, function) {
        (Value::Object(results), Function::State) if results.is_empty() => Verdict::NoStates,
        (Value::Object(_), Function::State) if !states.is_empty() => {
            // Under `test=True` a state that has work to do gives no result.
            let pending = states.iter().filter(|state| state["result"].is_null()).count();
            if pending > 0 {
                return Verdict::Passed(format!("{} would change", count(pending, "state")));
            }
            let changed = states.iter().filter(|state| state["changes"].as_object().is_some_and(|it| !it.is_empty()));
            Verdict::Passed(format!("{} changed", count(changed.count(), "state")))
        }
        (Value::Object(_), _) if returned["retcode"] == 0 => Verdict::Passed("done".to_owned()),
        (Value::Object(_), _) => Verdict::Unproved(brief(returned)),
        (Value::Bool(false), _) => Verdict::Failed("it returned false".to_owned()),
        (_, Function::State) => Verdict::Failed(brief(returned.get(0).unwrap_or(returned))),
        (Value::Bool(true), _) => Verdict::Passed("done".to_owned()),
        (Value::String(said), _) if is_ssh_complaint(said) => Verdict::Failed(brief(returned)),
        _ => Verdict::Unproved(brief(returned)),
    }
}

fn is_ssh_complaint(said: &str) -> bool {
    said.lines().take(1).chain(said.lines().last()).any(|line| {
        // A refusal starts with `user@address: `.
        let after_login = line.split_once(": ").filter(|(login, _)| login.contains('@')).map_or(line, |(_, rest)| rest);
        SSH_COMPLAINTS.iter().any(|words| after_login.starts_with(words))
    })
}

/// The secrets go first, since one that has been cut or respaced can no longer be found.
fn one_line(value: &Value, redactor: &Redactor) -> String {
    let said = redactor.text(&json::unquoted(value));
    let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
    wording::printable(&words).chars().take(LONGEST_DETAIL).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::redactor::Redactor;

    fn verdict(returned: Value, function: Function) -> Verdict {
        judge(&returned, function, &Redactor::new([]))
    }

    #[test]
    fn a_secret_longer_than_the_detail_is_hidden_whole() {
        let token = "t".repeat(600);
        let returned = json!({"a": {"result": false, "__id__": "login", "comment": format!("bad {token}")}});
        let verdict = judge(&returned, Function::State, &Redactor::new([token.as_str()]));
        assert_eq!(verdict, Verdict::Failed("1 state failed: login: bad (sensitive)".into()));
    }

    #[test]
    fn bare_text_proves_nothing_and_from_a_state_is_a_failure() {
        assert_eq!(verdict(json!("ERROR: no python"), Function::Other), Verdict::Unproved("ERROR: no python".into()));
        assert_eq!(verdict(json!(["no such sls"]), Function::State), Verdict::Failed("no such sls".into()));
    }

    #[test]
    fn a_dry_run_is_not_reported_as_a_change() {
        let returned = json!({"a": {"result": null, "changes": {"new": 1}}, "b": {"result": true, "changes": {}}});
        assert_eq!(verdict(returned, Function::State), Verdict::Passed("1 state would change".into()));
    }

    #[test]
    fn a_raw_command_is_judged_by_its_own_status() {
        assert_eq!(verdict(json!({"retcode": 0, "stdout": ""}), Function::Other), Verdict::Passed("done".into()));
        assert_eq!(verdict(json!({"retcode": 1, "stderr": "no"}), Function::Other), Verdict::Failed("no".into()));
    }

    #[test]
    fn a_map_with_no_states_in_it_does_not_prove_a_state_run() {
        assert!(matches!(verdict(json!({"comment": "odd"}), Function::State), Verdict::Unproved(_)));
    }
}
