//! One Puppet run over SSH: gather facts, settle the fleet, and apply each catalog.

use std::collections::{BTreeMap, BTreeSet};

use super::agent::Agents;
use super::bundle::Bundle;
use super::compiler::Compilers;
use super::{NAME, Session, Settlement};
use crate::base::error::{Error, ErrorKind, Result, bail, error};
use crate::base::parallel::in_parallel;
use crate::base::shell;
use crate::base::stage::Stage;
use crate::exports::Facts;
use crate::fleet::Host;
use crate::tool::Runner;
use crate::tool::events::Outcome;

/// `unfinished` are the hosts that `up` has not finished. Unless they are targets, they publish nothing new.
pub fn apply(
    session: &Session,
    runner: &Runner,
    targets: &[&Host],
    unfinished: &BTreeSet<String>,
) -> Result<Vec<Outcome>> {
    let compilers = Compilers::start(session.project, session.loaded.fleet.hosts.len())?;
    let run = PuppetRun {
        session,
        runner,
        agents: Agents {
            runner,
            plugins: Bundle::of_plugins(&compilers.modules)?,
        },
        targets: targets.iter().map(|host| host.name.to_string()).collect(),
    };
    let mut held: BTreeSet<String> = unfinished.difference(&run.targets).cloned().collect();
    let gathered = run.gather_facts(&held);
    held.extend(gathered.faults.keys().cloned());

    let mut nodes = session.loaded.fleet.sorted();
    nodes.retain(|host| gathered.facts.contains_key(&*host.name) || session.stored_facts(host).is_some());
    let settlement = session.settle(&compilers, &nodes, &gathered.facts, &held)?;
    if let Some(fault) = &settlement.unsettled {
        return Err(error!("{}", session.redactor().text(fault); "nothing was applied").kind(ErrorKind::CheckFailed));
    }
    session.commit_if_intended(&settlement, &gathered.facts)?;
    run.warn_of_other_nodes(&settlement)?;

    let _stage = Stage::start("applying the catalogs");
    Ok(in_parallel(targets, runner.parallelism.hosts(), |host| {
        runner.outcome(&host.name, NAME, run.apply_to(host, &gathered, &settlement))
    }))
}

struct PuppetRun<'a> {
    session: &'a Session<'a>,
    runner: &'a Runner<'a>,
    agents: Agents<'a>,
    targets: BTreeSet<String>,
}

#[derive(Default)]
struct Gathered {
    facts: BTreeMap<String, Facts>,
    faults: BTreeMap<String, Error>,
}

impl PuppetRun<'_> {
    fn is_target(&self, host: &Host) -> bool {
        self.targets.contains(&*host.name)
    }

    /// Another node's exports need its facts too, but those in the store will do.
    fn gather_facts(&self, held: &BTreeSet<String>) -> Gathered {
        let _stage = Stage::start("gathering facts");
        let mut asked = self.session.loaded.fleet.sorted();
        asked.retain(|host| {
            let lacks_facts = self.session.stored_facts(host).is_none();
            self.is_target(host) || (lacks_facts && host.is_reachable() && !held.contains(&*host.name))
        });
        let answers = in_parallel(&asked, self.runner.parallelism.hosts(), |host| {
            if self.is_target(host) {
                self.runner.report_running(host, NAME, "gathering facts");
            }
            self.agents.facts_of(host)
        });
        let mut gathered = Gathered::default();
        for (host, answer) in asked.iter().zip(answers) {
            let name = host.name.to_string();
            match answer {
                Ok(facts) => {
                    gathered.facts.insert(name, facts);
                }
                Err(error) => {
                    if !self.is_target(host) {
                        let error = self.session.redactor().text(&error.to_string());
                        log::warn!("{name} keeps its stored exports, since its facts could not be gathered: {error}");
                    }
                    gathered.faults.insert(name, error);
                }
            }
        }
        gathered
    }

    fn warn_of_other_nodes(&self, settlement: &Settlement) -> Result<()> {
        for (name, fault) in settlement.faults().filter(|(name, _)| !self.targets.contains(*name)) {
            log::warn!(
                "{name} keeps its stored exports. {}",
                self.session.redactor().text(fault)
            );
        }
        let left_behind: Vec<&str> = settlement
            .affected
            .difference(&self.targets)
            .map(String::as_str)
            .collect();
        if !left_behind.is_empty() {
            log::warn!(
                "exports have changed for collectors that this run leaves out; apply them too: \
                `tfleet puppet apply -L {}`",
                shell::quote(&left_behind.join(","))?
            );
        }
        Ok(())
    }

    fn apply_to(&self, host: &Host, gathered: &Gathered, settlement: &Settlement) -> Result<String> {
        if let Some(fault) = gathered.faults.get(&*host.name) {
            return Err(fault.clone());
        }
        match settlement.nodes.get(&*host.name) {
            Some(Ok(compiled)) => {
                self.runner.report_running(host, NAME, "applying");
                let facts = self.session.facts(host, &gathered.facts);
                self.agents
                    .apply(host, compiled.catalog.get(), &facts, self.session.intent)
            }
            Some(Err(fault)) => bail!("{}", fault.trim_start_matches(&format!("{}: ", host.name))),
            None => bail!("it was not compiled"),
        }
    }
}
