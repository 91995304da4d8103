//! Asks hosts for their facts, and for what their agents say of themselves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::stage::Stage;
use tfleet_base::{error, json};
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;

use super::agent::Agents;
use super::bundle::Bundle;
use super::compiler::Compilers;
use super::node::FOLDERS_FACT;
use super::{Session, Settlement, inputs};
use crate::exports::Facts;
use crate::tool::{StepContext, StepRequest};

pub struct HostReport {
    pub facts: Facts,
    /// Set if someone has disabled its agent.
    pub refusal: Option<Error>,
}

impl HostReport {
    pub fn parse(printed: &str, host: &Host) -> Result<Self> {
        // A login script may print first.
        let (head, facts) = printed.split_at(printed.find("{\n").unwrap_or(0));
        let mut facts: Facts = json::parse(facts)?;
        // An agent adds this one itself.
        if let Some(version) = facts.get("puppetversion") {
            facts.insert("clientversion".to_owned(), version.clone());
        }
        let settings = head
            .lines()
            .filter_map(|line| line.strip_prefix("tfleet-setting: ")?.split_once(" = "));
        facts.insert(
            FOLDERS_FACT.to_owned(),
            settings.filter(|(name, _)| name.ends_with("dir")).collect(),
        );
        inputs::note_machine(&mut facts, host);
        Ok(Self {
            facts,
            refusal: refusal_in(head),
        })
    }
}

/// That of a disabled agent, if a script has printed its lock file.
pub fn refusal_in(printed: &str) -> Option<Error> {
    let lock = printed.lines().find_map(|line| line.strip_prefix("tfleet-disabled:"))?;
    let lock: Value = json::parse(lock).unwrap_or(json!({}));
    let reason = lock["disabled_message"].as_str().unwrap_or("reason not specified");
    Some(error!("its Puppet agent is disabled: {reason}"; "run `puppet agent --enable` there"))
}

/// `tfleet puppet facts`.
pub fn store_facts(session: &Session, context: &StepContext, request: &StepRequest) -> Result<Vec<Outcome>> {
    // Modules bring facts of their own.
    let compilers = Compilers::start(session.project, 1)?;
    let agents = Agents {
        context,
        request,
        plugins: Bundle::of_plugins(&compilers.modules)?,
    };
    let _stage = Stage::start("gathering facts");
    let reports = in_parallel(request.hosts, context.parallelism.hosts(), |host| {
        context.report_running(host, request.step, "gathering facts");
        agents.report_of(host)
    });
    let (mut gathered, mut results) = (BTreeMap::new(), Vec::new());
    for (host, report) in request.hosts.iter().zip(reports) {
        let stored = report.map(|report| gathered.insert(host.name.to_string(), report.facts));
        results.push((host, stored.map(|_| "its facts are stored".to_owned())));
    }
    session.commit_if_intended(&Settlement::default(), &gathered)?;
    Ok(results
        .into_iter()
        .map(|(host, result)| context.outcome(&host.name, request.step, result))
        .collect())
}
