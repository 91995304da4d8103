//! The salt-ssh step.

use std::collections::HashMap;

use serde_json::Value;

use super::Runner;
use crate::error::{Result, bail, error};
use crate::events::Outcome;
use crate::fleet::Host;
use crate::text::{self, count};

/// Tells the Salt adapter which hosts to serve, since a long list does not fit on a command line.
pub const HOSTS_FILE_VARIABLE: &str = "TFLEET_HOSTS_FILE";

impl Runner<'_> {
    /// salt-ssh may exit 0 although a host failed, so each host's own return is judged.
    pub(super) fn salt(&self, arguments: &[String], hosts: &[&Host]) -> Result<Vec<Outcome>> {
        let mut command = self.project.command("salt-ssh")?;
        command.args(["--out=json", "--out-indent=-1", &format!("--max-procs={}", self.parallel), "*"]).args(arguments);
        command.env(HOSTS_FILE_VARIABLE, self.names_file(hosts)?);
        let (mut returned, redactor) = (HashMap::new(), self.loaded.fleet.redactor());
        let finished = self.local("salt", command, hosts, |line| {
            let Ok(Value::Object(returns)) = serde_json::from_str(line) else { return false };
            for (host, value) in
                returns.iter().filter_map(|(name, value)| Some((self.loaded.fleet.hosts.get(name.as_str())?, value)))
            {
                let result = judge_salt(value, arguments.iter().any(|word| word.starts_with("state.")));
                let result = result.map_err(|error| error!("{}", redactor.text(&error.message)));
                returned.insert(host.name.clone(), Outcome::reported(host, "salt", result, self.report));
            }
            true
        })?;
        let silent = |host| {
            Outcome::reported(
                host,
                "salt",
                Err(error!("salt-ssh gave no result ({})", finished.complaint())),
                self.report,
            )
        };
        Ok(hosts.iter().map(|host| returned.remove(&host.name).unwrap_or_else(|| silent(host))).collect())
    }
}

/// Reads what salt-ssh returned for one host. A state function that worked returns a map of results.
fn judge_salt(returned: &Value, is_state: bool) -> Result<String> {
    let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let one_line = |value: &Value| {
        text::printable(&words(value).split_whitespace().collect::<Vec<_>>().join(" "))
            .chars()
            .take(400)
            .collect::<String>()
    };
    if returned["retcode"].as_i64().is_some_and(|code| code != 0) || !returned["_error"].is_null() {
        let said = ["stderr", "stdout", "_error", "return"]
            .map(|key| &returned[key])
            .into_iter()
            .find(|said| !said.is_null() && *said != "");
        bail!("{}", one_line(said.unwrap_or(returned)));
    }
    let states: Vec<&Value> = returned
        .as_object()
        .into_iter()
        .flat_map(|map| map.values())
        .filter(|state| state.get("result").is_some())
        .collect();
    let failed: Vec<_> = states.iter().filter(|state| state["result"] == false).collect();
    match (failed.first(), returned) {
        (Some(first), _) => bail!(
            "{} failed: {}: {}",
            count(failed.len(), "state"),
            one_line(first.get("__id__").unwrap_or(&first["name"])),
            one_line(&first["comment"])
        ),
        (None, Value::Object(results)) if is_state && results.is_empty() => {
            Ok("no state applies to it; see top.sls".to_owned())
        }
        (None, Value::Object(_)) if is_state => Ok(format!(
            "{} changed",
            count(states.iter().filter(|s| s["changes"].as_object().is_some_and(|c| !c.is_empty())).count(), "state")
        )),
        (None, Value::Bool(false)) => bail!("it returned false"),
        (None, Value::String(said)) if said.starts_with("ssh:") || said.starts_with("Permission denied") => {
            bail!("{}", one_line(returned))
        }
        (None, _) if is_state => bail!("{}", one_line(returned.get(0).unwrap_or(returned))),
        (None, _) => Ok("done".to_owned()),
    }
}
