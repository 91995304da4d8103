//! Checks each link between the project and its agents, and changes nothing.

use serde_json::json;
use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, error};
use tfleet_model::fleet;

use super::PuppetServer;
use crate::tool::{Finding, StepContext};

const SYNC: &str = "run `tfleet puppet sync`";

pub fn examine(context: &StepContext) -> Vec<Finding> {
    let mut findings = Vec::new();
    if context.project.settings().puppet.server.is_some()
        && let Err(error) = examine_server(context, &mut findings)
    {
        findings.push(Finding::new("Puppet server", Err(error)));
    }
    findings
}

/// An error is a link without which the later ones cannot be checked.
fn examine_server(context: &StepContext, findings: &mut Vec<Finding>) -> Result<()> {
    const CERTIFICATES: &str = "certificates";
    let server = PuppetServer::of(context)?;
    let (code, observation) = server.code_and_observation()?;
    if !observation.is_wired || observation.needs_reload {
        bail!("its settings lack this tfleet's classifier, or have changed since the last sync"; "{SYNC}");
    }
    if let Some(obstacle) = server.ask::<Option<String>>("obstacle", json!({}))? {
        bail!("{}: {obstacle}", server.label(); "start puppetserver and its PuppetDB there");
    }
    let place = server.host.map_or("this computer", |host| &host.name);
    findings.push(Finding::new(
        "Puppet server",
        Ok(format!("Puppet {} on {place}", observation.version)),
    ));

    let identity = server.identify(&observation.fleets)?;
    let plan = server.plan_certificates(&observation, &identity, &[], false)?;
    let digest = server
        .release(&code, &identity, &observation, &plan.withheld)?
        .manifest
        .digest;
    let published = match observation.fleets.get(&identity.name) {
        Some(it) if it.manifest.digest == digest => Ok(format!("current, as `{}`", identity.name)),
        Some(_) => Err(error!("the server has other vars or code than the project"; "{SYNC}")),
        None => Err(error!("the server does not have this fleet"; "{SYNC}")),
    };
    findings.push(Finding::new("published fleet", published));

    let mut faults = Vec::from_iter(plan.errors.iter().map(|(name, error)| error.clone().at(name)));
    for (names, fault, fix) in [
        (fleet::names(&plan.install), "not signed or installed yet", SYNC),
        (plan.to_retire(), "left from machines that are gone", SYNC),
        (plan.absent.clone(), "not asked for yet", "run `tfleet configure`"),
    ] {
        if !names.is_empty() {
            faults.push(error!("{fault}: {}", first_few(&names); "{fix}"));
        }
    }
    if faults.is_empty() {
        findings.push(Finding::new(
            CERTIFICATES,
            Ok(format!("{} signed", server.members.len())),
        ));
    }
    findings.extend(faults.into_iter().map(|fault| Finding::new(CERTIFICATES, Err(fault))));
    findings.extend(
        plan.warnings
            .iter()
            .map(|warning| Finding::note(CERTIFICATES, error!("{warning}"))),
    );
    Ok(())
}
