//! Checks each link between the project and its minions, and changes nothing.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::wording::{count, first_few};
use tfleet_base::{bail, error};

use super::agent::Request;
use super::connection::{Master, as_names};
use super::key_plan::KeyPlan;
use super::observation::Observation;
use super::release::Purpose;
use crate::tool::{Finding, StepContext};

const SYNC: &str = "run `tfleet salt sync`";
const SECONDS_TO_ANSWER: u64 = 10;

#[derive(Deserialize)]
struct Pinged {
    restart: Option<String>,
    silent: Vec<String>,
}

pub fn examine(context: &StepContext) -> Vec<Finding> {
    let mut findings = Vec::new();
    if context.project.settings().salt.master.is_some()
        && let Err(error) = examine_master(context, &mut findings)
    {
        findings.push(Finding::new("Salt master", Err(error)));
    }
    findings
}

/// An error is a link without which the later ones cannot be checked.
fn examine_master(context: &StepContext, findings: &mut Vec<Finding>) -> Result<()> {
    let master = Master::of(context)?;
    let (content, observation) = master.content_and_observation()?;
    let place = master.host.map_or("this computer", |host| &host.name);
    findings.push(Finding::new(
        "Salt master",
        Ok(format!("Salt {} on {place}", observation.version)),
    ));
    findings.push(Finding::new("master's settings", settings(&observation)));
    if observation.accepts_anyone {
        let warning = error!("the master accepts any machine under any free name, and gives it that host's pillar";
            "turn `auto_accept` and `open_mode` off; tfleet accepts the right keys");
        findings.push(Finding::note("master's settings", warning));
    }
    if let Some(folder) = &observation.open_job_cache {
        let warning = error!("every user of the master can read the returns in its job cache, whose diffs may show secrets";
            "run `chmod o= {folder}` there");
        findings.push(Finding::note("master's settings", warning));
    }

    let identity = master.identify(&observation.fleets)?;
    let keys = master.plan_keys(&observation, &identity, None)?;
    let manifest = content
        .release(&identity, &observation, &keys.withheld, Purpose::Publish)?
        .manifest;
    let published = match observation.manifest_of(&identity.name) {
        Some(published) if published.digest == manifest.digest => Ok(format!("current, as `{}`", identity.name)),
        Some(_) => Err(error!("the master has other pillars, groups or files than the project"; "{SYNC}")),
        None => Err(error!("the master does not have this fleet"; "{SYNC}")),
    };
    findings.push(Finding::new("published fleet", published));

    let has_key = |name: &&str| keys.keeps_key_of(name, &observation);
    let joined: Vec<&str> = master.members.iter().map(|host| &*host.name).filter(has_key).collect();
    findings.extend(key_findings(&keys, joined.len()));
    if !observation.is_running {
        bail!("{} is not running", master.label(); "start salt-master there");
    }
    let patience: BTreeMap<&str, u64> = joined.iter().map(|&name| (name, SECONDS_TO_ANSWER)).collect();
    let arguments = json!({"fleet": identity.name, "patience": patience, "uses_masters_states": true});
    let pinged: Pinged = master.agent().ask(Request::new("ping", arguments))?;
    if let Some(reason) = pinged.restart.filter(|_| observation.is_wired) {
        findings.push(Finding::new("running master", Err(master.needs_restart(&reason))));
    }
    findings.push(Finding::new("minions", answers(joined.len(), &pinged.silent)));
    Ok(())
}

fn settings(observation: &Observation) -> Result<String> {
    if !observation.is_wired {
        bail!("they lack this tfleet's modules, or have changed since the last sync"; "{SYNC}");
    }
    Ok("current".to_owned())
}

fn key_findings(keys: &KeyPlan, joined: usize) -> Vec<Finding> {
    const SUBJECT: &str = "minions' keys";
    let mut findings = Vec::new();
    for (name, error) in &keys.errors {
        findings.push(Finding::new(SUBJECT, Err(error.clone().at(name))));
    }
    let waiting: Vec<&str> = keys.accept.keys().copied().collect();
    let obsolete = keys.to_delete();
    let start = "start salt-minion there, or narrow `minions` under [salt.master]";
    for (names, error, fix) in [
        (&waiting, "not accepted yet", SYNC),
        (&obsolete, "left from machines that are gone", SYNC),
        (&keys.absent, "not offered to the master", start),
    ] {
        if !names.is_empty() {
            findings.push(Finding::new(
                SUBJECT,
                Err(error!("{error}: {}", first_few(names); "{fix}")),
            ));
        }
    }
    for warning in &keys.warnings {
        findings.push(Finding::note(SUBJECT, error!("{warning}")));
    }
    if joined > 0 {
        findings.push(Finding::new(SUBJECT, Ok(format!("{joined} accepted"))));
    }
    findings
}

fn answers(asked: usize, silent: &[String]) -> Result<String> {
    if !silent.is_empty() {
        bail!("no answer from {}", first_few(&as_names(silent));
            "check that salt-minion runs there, and that its `master` setting leads to this master");
    }
    Ok(format!("{} answered", count(asked, "minion")))
}
