//! The salt-ssh step. It may exit 0 although a host failed, so each host's own return is judged.

use std::collections::HashMap;

use serde_json::Value;

use super::Runner;
use crate::error::{Error, Result, bail, error};
use crate::events::{Outcome, Status};
use crate::fleet::{Field, Host};
use crate::process::Job;
use crate::text::{self, count};

/// Tells the Salt adapter which hosts to serve, since a long list does not fit on a command line.
pub const HOSTS_FILE_VARIABLE: &str = "TFLEET_HOSTS_FILE";
const DENIED: &str = "Permission denied";
/// When ssh fails, salt-ssh returns its complaint as bare text, just as it returns a command's output.
const SSH_COMPLAINTS: [&str; 3] = [DENIED, "ssh: ", "Host key verification failed"];

impl Runner<'_> {
    pub(super) fn salt(&self, arguments: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command("salt-ssh")?;
        command.args(["--out=json", "--out-indent=-1", &format!("--max-procs={}", self.parallel), "*"]).args(arguments);
        command.env(HOSTS_FILE_VARIABLE, self.names_file(hosts)?);
        // Where a login is denied it offers to deploy its key, and with no answer it would abandon every host.
        let job = Job::new(command).input("n\n".repeat(hosts.len()));

        let (fleet, is_state) = (&self.loaded.fleet, arguments.iter().any(|word| word.starts_with("state.")));
        let (mut returned, redactor) = (HashMap::new(), fleet.redactor());
        let finished = self.local("salt", job, hosts, |line| {
            let Ok(Value::Object(returns)) = serde_json::from_str(line.trim_start_matches("[Y/n] ")) else {
                return line.ends_with("deploy the salt-ssh key? (password required):");
            };
            for (host, value) in returns.iter().filter_map(|(name, it)| Some((fleet.hosts.get(name.as_str())?, it))) {
                let result = judge(value, is_state).map_err(|error| advise(host, redactor.text(&error.message)));
                returned.insert(host.name.clone(), Outcome::reported(host, "salt", result, self.report));
            }
            true
        })?;
        // Any other fault that it returns as bare text shows only in its exit status.
        let is_ok = |host: &&Host| returned.get(&host.name).is_some_and(|outcome| outcome.status == Status::Ok);
        if !is_state && !finished.success() && hosts.iter().all(is_ok) {
            bail!("salt-ssh failed with {}", finished.complaint(); "run it by hand to see what each host returns");
        }
        let silence = error!("salt-ssh gave no result ({})", finished.complaint());
        let silent = |host| Outcome::reported(host, "salt", Err(silence.clone()), self.report);
        Ok(hosts.iter().map(|host| returned.remove(&host.name).unwrap_or_else(|| silent(host))).collect())
    }
}

/// `wait` may get in with a key that salt-ssh never offers.
fn advise(host: &Host, fault: String) -> Error {
    let logins = [Field::IdentityFile, Field::PrivateKey, Field::Password];
    match fault.contains(DENIED) && logins.iter().all(|&field| host.field(field).is_none()) {
        true => error!("{fault}"; "salt-ssh does not try the key files in ~/.ssh; set `priv` or `identity_file`"),
        false => Error::new(fault),
    }
}

/// Reads what salt-ssh returned for one host. A state function that worked returns a map of results.
fn judge(returned: &Value, is_state: bool) -> Result<String> {
    if returned["retcode"].as_i64().is_some_and(|code| code != 0) || !returned["_error"].is_null() {
        let mut said = ["stderr", "stdout", "_error", "return"].into_iter().map(|key| &returned[key]);
        bail!("{}", one_line(said.find(|said| !said.is_null() && *said != "").unwrap_or(returned)));
    }
    let members = returned.as_object().into_iter().flat_map(|map| map.values());
    let states: Vec<&Value> = members.filter(|state| state.get("result").is_some()).collect();
    let failed: Vec<_> = states.iter().filter(|state| state["result"] == false).collect();
    if let Some(first) = failed.first() {
        let id = first.get("__id__").unwrap_or(&first["name"]);
        bail!("{} failed: {}: {}", count(failed.len(), "state"), one_line(id), one_line(&first["comment"]));
    }
    match returned {
        Value::Object(results) if is_state && results.is_empty() => Ok("no state applies to it; see top.sls".into()),
        Value::Object(_) if is_state => {
            let changed = states.iter().filter(|state| state["changes"].as_object().is_some_and(|it| !it.is_empty()));
            Ok(format!("{} changed", count(changed.count(), "state")))
        }
        Value::Bool(false) => bail!("it returned false"),
        Value::String(said) if said.lines().take(1).chain(said.lines().last()).any(is_ssh_complaint) => {
            bail!("{}", one_line(returned))
        }
        _ if is_state => bail!("{}", one_line(returned.get(0).unwrap_or(returned))),
        _ => Ok("done".to_owned()),
    }
}

/// A refusal starts with `user@address: `.
fn is_ssh_complaint(line: &str) -> bool {
    let after_login = line.split_once(": ").filter(|(login, _)| login.contains('@')).map_or(line, |(_, rest)| rest);
    SSH_COMPLAINTS.iter().any(|words| after_login.starts_with(words))
}

fn one_line(value: &Value) -> String {
    let words = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    text::printable(&words.split_whitespace().collect::<Vec<_>>().join(" ")).chars().take(400).collect()
}
