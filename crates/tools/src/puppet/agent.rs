//! Runs Facter and `puppet apply` on a host, from a bundle that is sent over SSH.

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::wording::count;
use tfleet_base::{bail, digest, json, shell, yaml};
use tfleet_model::fleet::Host;
use tfleet_process::{Finished, Job};

use super::Intent;
use super::agent_log::AgentLog;
use super::bundle::Bundle;
use crate::exports::Facts;
use crate::tool::{StepContext, StepRequest};

/// Unpacks a bundle in the new folder `$1`, runs its script there, and removes it.
const UNPACK_AND_RUN: &str = concat!(
    r#"PATH="$PATH:/opt/puppetlabs/bin"; dir=$1; shift; mkdir -m 700 "$dir" || exit; "#,
    r#"trap 'rm -rf "$dir"' EXIT; trap 'exit 1' HUP INT TERM PIPE; cd "$dir" && tar -xzf - && sh run.sh "$@""#,
);
const COMMAND_NOT_FOUND: i32 = 127;

pub struct Agents<'a> {
    pub context: &'a StepContext<'a>,
    pub request: &'a StepRequest<'a>,
    pub plugins: Bundle<'a>,
}

pub struct Applied {
    /// What changed, in words.
    pub detail: String,
    /// The resources that a dry run would change.
    pub pending: Vec<String>,
}

impl Agents<'_> {
    pub fn facts_of(&self, host: &Host) -> Result<Facts> {
        let settings = &self.context.project.settings().puppet;
        let mut bundle = self.plugins.clone();
        let blocked = settings.block_facts();
        if !blocked.is_empty() {
            bundle.add("facter.conf", &json!({"facts": {"blocklist": blocked}}).to_string())?;
        }
        bundle.add("run.sh", include_str!("../../../../adapters/puppet/facts.sh"))?;
        let step_timeout = self.request.timeout.filter(|&timeout| timeout < settings.timeout());
        let job = self.job(host, &bundle, &[&remote_dir()?])?;
        let finished = job.timeout(step_timeout.unwrap_or(settings.timeout())).run()?;
        if finished.timed_out() && step_timeout.is_some() {
            bail!("{}, while its facts were gathered", self.request.timed_out());
        }
        if finished.timed_out() {
            bail!("Facter gave no answer within {}", humantime::format_duration(settings.timeout());
                "look for a fact that hangs, or raise `timeout` under [puppet]");
        }
        self.refuse_failure(host, &finished)?;
        let mut facts: Facts = json::parse(&output_from(&finished, "{\n"))?;
        // An agent adds this one itself.
        if let Some(version) = facts.get("puppetversion") {
            facts.insert("clientversion".to_owned(), version.clone());
        }
        Ok(facts)
    }

    pub fn apply(&self, host: &Host, catalog: &str, facts: &Facts, intent: Intent) -> Result<Applied> {
        let dir = remote_dir()?;
        let mut bundle = self.plugins.clone();
        bundle.add_catalog(catalog, &dir)?;
        bundle.add(
            "data/facts/tfleet.json",
            &json!({"name": "tfleet", "values": facts}).to_string(),
        )?;
        bundle.add("run.sh", include_str!("../../../../adapters/puppet/apply.sh"))?;
        let lock_name = digest::fingerprint(&*host.name);
        let mode = if intent == Intent::DryRun {
            "--noop"
        } else {
            "--no-noop"
        };
        let diffs = if self.context.shows_diffs {
            "--show_diff"
        } else {
            "--no-show_diff"
        };
        let job = self.job(host, &bundle, &[&dir, &lock_name, mode, diffs])?;
        let mut shown = self.context.log(self.request.step, Some(&host.name));
        let mut log = AgentLog::new(intent == Intent::DryRun);
        let finished = job.timeout(self.request.timeout).run_showing_stderr(|text| {
            for line in text.lines() {
                shown.write_change(log.read(line).as_deref(), line);
            }
        })?;
        if finished.timed_out() {
            return Err(self.request.timed_out());
        }
        self.refuse_failure(host, &finished)?;
        let summary = yaml::parse(&output_from(&finished, "---"))?;
        Ok(Applied {
            detail: judge(&summary, log.cause().unwrap_or("see the log above"), intent)?,
            pending: log.pending.into_iter().collect(),
        })
    }

    fn job(&self, host: &Host, bundle: &Bundle, arguments: &[&str]) -> Result<Job> {
        let mut words = Vec::new();
        if host.roster.get("sudo").is_some_and(|sudo| sudo.value == true) {
            words.extend(["sudo", "-n"]);
        }
        let script = format!(": {}; {UNPACK_AND_RUN}", self.context.mark(host).unwrap_or_default());
        words.extend(["sh", "-c", &script, "sh"]);
        words.extend(arguments);
        Ok(Job::new(
            self.context
                .connector()
                .command(host, &shell::for_login_shell(words)?)?,
        )
        .input(bundle.gzipped()?))
    }

    fn refuse_failure(&self, host: &Host, finished: &Finished) -> Result<()> {
        match finished.code() {
            Some(0) => Ok(()),
            Some(COMMAND_NOT_FOUND) => bail!("{}", finished.failure_reason(); "install Puppet's agent on the host"),
            _ => bail!("{}", self.context.connector().explain_failure(host, finished)),
        }
    }
}

fn remote_dir() -> Result<String> {
    Ok(format!("/tmp/tfleet-{}", digest::random_token()?))
}

/// Stdout from where our own output starts, since a login script may print first.
fn output_from(finished: &Finished, start: &str) -> String {
    let printed = String::from_utf8_lossy(&finished.stdout);
    printed[printed.find(start).unwrap_or(0)..].to_owned()
}

/// Reads Puppet's summary of the run. With `--catalog`, its exit status says nothing of what happened.
fn judge(summary: &Value, cause: &str, intent: Intent) -> Result<String> {
    let resources = |name: &str| summary["resources"][name].as_u64().unwrap_or(0) as usize;
    let failed = resources("failed") + resources("failed_to_restart");
    if failed > 0 {
        bail!("{} failed: {cause}", count(failed, "resource"));
    }
    // An empty catalog and a rejected one both count no resource. Only the first has a time of application.
    if summary["time"]["catalog_application"].is_null() {
        bail!("the catalog was not applied: {cause}");
    }
    if intent == Intent::DryRun {
        return Ok(format!("{} would change", count(resources("out_of_sync"), "resource")));
    }
    Ok(format!("{} changed", count(resources("changed"), "resource")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(resources: Value, intent: Intent) -> Result<String> {
        judge(
            &json!({"resources": resources, "time": {"catalog_application": 0.1}}),
            "why",
            intent,
        )
    }

    #[test]
    fn a_service_that_did_not_restart_is_a_failure_too() {
        let error = applied(json!({"failed": 1, "failed_to_restart": 2}), Intent::Apply).unwrap_err();
        assert_eq!(error.message, "3 resources failed: why");
    }

    #[test]
    fn a_rejected_catalog_is_not_a_run_with_no_changes() {
        let error = judge(&json!({"resources": {}}), "why", Intent::Apply).unwrap_err();
        assert_eq!(error.message, "the catalog was not applied: why");
    }

    #[test]
    fn a_dry_run_counts_what_is_out_of_sync() {
        let resources = json!({"changed": 1, "out_of_sync": 2});
        assert_eq!(
            applied(resources.clone(), Intent::DryRun).unwrap(),
            "2 resources would change"
        );
        assert_eq!(applied(resources, Intent::Apply).unwrap(), "1 resource changed");
    }
}
