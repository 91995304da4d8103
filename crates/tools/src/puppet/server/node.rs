//! What tfleet reads and does on an agent's host, over SSH.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::{bail, error, yaml};
use tfleet_model::fleet::Host;

use super::agent::answer_in;
use super::observation::Certificate;
use crate::puppet::agent::{Applied, count_changes, output_from, refuse_failure, run_agent, shipped_job};
use crate::puppet::bundle::Bundle;
use crate::puppet::gathering::refusal_in;
use crate::tool::{StepContext, StepRequest};

macro_rules! script {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../../../adapters/puppet_server/node/", $name)),
        )
    };
}

const TIMEOUT: Duration = Duration::from_mins(3);

/// What is in a host's `ssldir`.
#[derive(Default, Deserialize)]
pub struct Credentials {
    /// Set if its agent goes by another name. Nothing else is then.
    pub calls_itself: Option<String>,
    /// A fingerprint.
    pub key: Option<String>,
    /// That of its certificate.
    pub serial: Option<String>,
    /// The fingerprint of the key of the authority that it trusts.
    pub authority: Option<String>,
    /// In PEM.
    pub request: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Apply,
    /// It changes nothing, on the host or in PuppetDB.
    Check,
    /// It only has the server compile and store a catalog.
    Compile,
}

/// Changes nothing.
pub fn credentials(context: &StepContext, host: &Host) -> Result<Credentials> {
    order(context, host, json!({"command": "show"}))
}

/// The same with a request for what is declared. A host without a key makes one.
pub fn request(context: &StepContext, host: &Host, declared: &Certificate) -> Result<Credentials> {
    order(
        context,
        host,
        json!({"command": "request", "extensions": declared.extensions, "alt_names": declared.alt_names}),
    )
}

/// The host then need not trust whatever answers in the server's name.
pub fn install(context: &StepContext, host: &Host, [ca, crl, certificate]: [&str; 3]) -> Result<()> {
    let files = json!({"command": "install", "ca": ca, "crl": crl, "certificate": certificate});
    order::<Value>(context, host, files).map(drop)
}

fn bundle(files: [(&str, &str); 2]) -> Result<Bundle<'static>> {
    static NO_MODULES: BTreeMap<String, std::path::PathBuf> = BTreeMap::new();
    let mut bundle = Bundle::of_plugins(&NO_MODULES)?;
    for (name, content) in files.into_iter().chain([script!("run.sh")]) {
        bundle.add(name, content)?;
    }
    Ok(bundle)
}

fn order<T: DeserializeOwned>(context: &StepContext, host: &Host, mut order: Value) -> Result<T> {
    if let Some(plugin) = context.loaded.fleet.connection_without_ssh(host) {
        bail!("its connection is {plugin}, not SSH");
    }
    order["name"] = json!(host.name);
    let bundle = bundle([script!("certificate.rb"), ("order.json", &order.to_string())])?;
    let finished = shipped_job(context, host, &bundle, None, &["certificate"])?
        .timeout(TIMEOUT)
        .run()?;
    refuse_failure(context, host, &finished)?;
    answer_in(&finished).unwrap_or_else(|| Err(error!("its host did not show its key")))
}

pub fn run(context: &StepContext, request: &StepRequest, host: &Host, mode: Mode) -> Result<Applied> {
    // The server shows facts to every node's code.
    let mut facts = host.facts_beside_a_tools_own();
    facts.retain(|name, _| !host.facts.get(name).is_some_and(|fact| fact.is_sensitive()));
    let bundle = bundle([script!("dry_run.rb"), ("facts.json", &Value::from(facts).to_string())])?;
    let words = [
        "agent",
        match mode {
            Mode::Apply => "apply",
            Mode::Check => "check",
            Mode::Compile => "compile",
        },
        if context.shows_diffs {
            "--show_diff"
        } else {
            "--no-show_diff"
        },
        &format!("--maxwaitforlock={}s", context.wait.as_secs()),
    ];
    let job = shipped_job(context, host, &bundle, None, &words)?;
    let (finished, log) = run_agent(context, request, host, job, mode != Mode::Apply)?;
    if let Some(refusal) = refusal_in(&String::from_utf8_lossy(&finished.stdout)) {
        return Err(refusal);
    }
    let summary = yaml::parse(&output_from(&finished, "---"))?;
    let cause = log
        .cause()
        .map_or_else(|| context.failure_reason(&finished), str::to_owned);
    Ok(Applied {
        changes: count_changes(&summary, &cause, mode != Mode::Apply)?,
        pending: log.pending.into_iter().collect(),
    })
}
