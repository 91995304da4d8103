//! Runs Facter and `puppet apply` on a host, from a bundle that is sent over SSH.

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::wording::count;
use tfleet_base::{bail, digest, shell, yaml};
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;
use tfleet_process::{Finished, Job};

use super::agent_log::AgentLog;
use super::bundle::Bundle;
use super::gathering::HostReport;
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
    /// How many resources changed, or would.
    pub changes: usize,
    /// The resources that a dry run would change.
    pub pending: Vec<String>,
}

impl Applied {
    pub fn into_outcome(result: Result<Self>, context: &StepContext, request: &StepRequest, host: &Host) -> Outcome {
        let verb = if request.is_dry_run { "would change" } else { "changed" };
        let pending = result
            .iter()
            .flat_map(|it| &it.pending)
            .map(|it| context.redactor().text(it))
            .collect();
        let detail = result.map(|it| format!("{} {verb}", count(it.changes, "resource")));
        Outcome {
            pending,
            ..context.outcome(&host.name, request.step, detail)
        }
    }
}

impl Agents<'_> {
    pub fn report_of(&self, host: &Host) -> Result<HostReport> {
        let settings = &self.context.project.settings().puppet;
        let mut bundle = self.plugins.clone();
        let blocked = settings.block_facts();
        if !blocked.is_empty() {
            bundle.add("facter.conf", &json!({"facts": {"blocklist": blocked}}).to_string())?;
        }
        bundle.add("run.sh", include_str!("../../../../adapters/puppet/facts.sh"))?;
        let step_timeout = self.request.timeout.filter(|&timeout| timeout < settings.timeout());
        let job = shipped_job(self.context, host, &bundle, None, &[])?;
        let finished = job.timeout(step_timeout.unwrap_or(settings.timeout())).run()?;
        if finished.timed_out() && step_timeout.is_some() {
            bail!("{}, while its facts were gathered", self.request.timed_out());
        }
        if finished.timed_out() {
            bail!("Facter gave no answer within {}", humantime::format_duration(settings.timeout());
                "look for a fact that hangs, or raise `timeout` under [puppet]");
        }
        refuse_failure(self.context, host, &finished)?;
        HostReport::parse(&String::from_utf8_lossy(&finished.stdout), host)
    }

    pub fn apply(&self, host: &Host, catalog: &str, facts: &Facts) -> Result<Applied> {
        let is_dry_run = self.request.is_dry_run;
        let dir = remote_dir()?;
        let mut bundle = self.plugins.clone();
        bundle.add_catalog(catalog, &dir)?;
        bundle.add(
            "data/facts/tfleet.json",
            &json!({"name": "tfleet", "values": facts}).to_string(),
        )?;
        bundle.add("run.sh", include_str!("../../../../adapters/puppet/apply.sh"))?;
        let lock_name = digest::fingerprint(&*host.name);
        let mode = if is_dry_run { "--noop" } else { "--no-noop" };
        let diffs = if self.context.shows_diffs {
            "--show_diff"
        } else {
            "--no-show_diff"
        };
        let job = shipped_job(self.context, host, &bundle, Some(dir), &[&lock_name, mode, diffs])?;
        let (finished, log) = run_agent(self.context, self.request, host, job, is_dry_run)?;
        let summary = yaml::parse(&output_from(&finished, "---"))?;
        Ok(Applied {
            changes: count_changes(&summary, log.cause().unwrap_or("see the log above"), is_dry_run)?,
            pending: log.pending.into_iter().collect(),
        })
    }
}

/// The job that runs a bundle's script. `dir` is the folder for it, if the bundle names that.
pub fn shipped_job(
    context: &StepContext,
    host: &Host,
    bundle: &Bundle,
    dir: Option<String>,
    arguments: &[&str],
) -> Result<Job> {
    let mut words = Vec::new();
    if host.roster.get("sudo").is_some_and(|sudo| sudo.value == true) {
        words.extend(["sudo", "-n"]);
    }
    let script = format!(": {}; {UNPACK_AND_RUN}", context.mark(host).unwrap_or_default());
    let dir = dir.map_or_else(remote_dir, Ok)?;
    words.extend(["sh", "-c", &script, "sh", &dir]);
    words.extend(arguments);
    Ok(Job::new(context.connector().command(host, &shell::for_login_shell(words)?)?).input(bundle.gzipped()?))
}

/// Shows Puppet's log as it comes.
pub fn run_agent(
    context: &StepContext,
    request: &StepRequest,
    host: &Host,
    job: Job,
    is_dry_run: bool,
) -> Result<(Finished, AgentLog)> {
    let (mut shown, mut log) = (context.log(request.step, Some(&host.name)), AgentLog::new(is_dry_run));
    let finished = job.timeout(request.timeout).run_showing_stderr(|text| {
        for line in text.lines() {
            shown.write_change(log.read(line).as_deref(), line);
        }
    })?;
    if finished.timed_out() {
        return Err(request.timed_out());
    }
    refuse_failure(context, host, &finished)?;
    Ok((finished, log))
}

pub fn refuse_failure(context: &StepContext, host: &Host, finished: &Finished) -> Result<()> {
    match finished.code() {
        Some(0) => Ok(()),
        Some(COMMAND_NOT_FOUND) => bail!("{}", finished.failure_reason(); "install Puppet's agent on the host"),
        _ => bail!("{}", context.connector().explain_failure(host, finished)),
    }
}

fn remote_dir() -> Result<String> {
    Ok(format!("/tmp/tfleet-{}", digest::random_token()?))
}

/// Stdout from where our own output starts, since a login script may print first.
pub fn output_from(finished: &Finished, start: &str) -> String {
    let printed = String::from_utf8_lossy(&finished.stdout);
    printed[printed.find(start).unwrap_or(0)..].to_owned()
}

/// Reads Puppet's summary of the run. With `--catalog`, its exit status says nothing of what happened.
pub fn count_changes(summary: &Value, cause: &str, is_dry_run: bool) -> Result<usize> {
    let resources = |name: &str| summary["resources"][name].as_u64().unwrap_or(0) as usize;
    let failed = resources("failed") + resources("failed_to_restart");
    if failed > 0 {
        bail!("{} failed: {cause}", count(failed, "resource"));
    }
    // An empty catalog and a rejected one both count no resource. Only the first has a time of application.
    if summary["time"]["catalog_application"].is_null() {
        bail!("the catalog was not applied: {cause}");
    }
    Ok(resources(if is_dry_run { "out_of_sync" } else { "changed" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(resources: Value, is_dry_run: bool) -> Result<usize> {
        count_changes(
            &json!({"resources": resources, "time": {"catalog_application": 0.1}}),
            "why",
            is_dry_run,
        )
    }

    #[test]
    fn a_service_that_did_not_restart_is_a_failure_too() {
        let error = applied(json!({"failed": 1, "failed_to_restart": 2}), false).unwrap_err();
        assert_eq!(error.message, "3 resources failed: why");
    }

    #[test]
    fn a_rejected_catalog_is_not_a_run_with_no_changes() {
        let error = count_changes(&json!({"resources": {}}), "why", false).unwrap_err();
        assert_eq!(error.message, "the catalog was not applied: why");
    }

    #[test]
    fn a_dry_run_counts_what_is_out_of_sync() {
        let resources = json!({"changed": 1, "out_of_sync": 2});
        assert_eq!(
            [true, false].map(|is_dry_run| applied(resources.clone(), is_dry_run).unwrap()),
            [2, 1]
        );
    }
}
