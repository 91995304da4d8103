//! One Puppet run over SSH: gather facts, settle the fleet, and apply each catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::stage::Stage;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, error, shell};
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Collection, Effect, Outcome};
use tfleet_model::reads::BuiltFrom;
use tfleet_model::{HostName, fleet};

use super::agent::{Agents, Applied};
use super::bundle::Bundle;
use super::compiler::Compilers;
use super::gathering::HostReport;
use super::inputs::CatalogInputs;
use super::{Session, Settlement};
use crate::exports::Facts;
use crate::tool::{StepContext, StepRequest};

/// The hosts that are unfinished publish nothing new, unless they are among those to apply.
/// `command` is the one that a warning suggests for the hosts that are left out.
pub fn apply(session: &Session, context: &StepContext, request: &StepRequest, command: &str) -> Result<Vec<Outcome>> {
    let compilers = Compilers::start(session.project, session.loaded.fleet.hosts.len())?;
    let run = PuppetRun {
        session,
        context,
        agents: Agents {
            context,
            request,
            plugins: Bundle::of_plugins(&compilers.modules)?,
        },
        targets: request.hosts.iter().map(|host| host.name.clone()).collect(),
    };
    let mut held = run.held_nodes();
    let gathered = run.gather_facts(&held);
    held.extend(gathered.errors.keys().cloned());

    let mut nodes = session.nodes();
    nodes.retain(|host| gathered.facts.contains_key(&*host.name) || session.stored_facts(host).is_some());
    let settlement = session.settle(&compilers, &nodes, &gathered.facts, &held)?;
    context.redactor().learn(&settlement.secrets);
    if let Some(error) = &settlement.unsettled {
        return Err(error!("{}", session.redactor().text(error); "nothing was applied").kind(ErrorKind::CheckFailed));
    }
    session.commit_if_intended(&settlement, &gathered.facts)?;
    run.warn_of_other_nodes(&settlement, command)?;

    let is_compiled = |name: &&str| settlement.nodes.get(*name).is_some_and(Result::is_ok);
    let left_out = session
        .nodes()
        .into_iter()
        .map(|host| &*host.name)
        .filter(|name| !is_compiled(name));
    let left_out: Arc<BTreeSet<HostName>> = Arc::new(left_out.map(HostName::from).collect());

    run.warn_of_unknown_exports(&settlement);
    let is_idle = |host: &Host| match settlement.nodes.get(&*host.name) {
        Some(Ok(compiled)) => !compiled.has_resources() && compiled.exported.is_empty(),
        _ => false,
    };
    if !request.all_hosts.is_empty() && request.all_hosts.iter().all(|host| is_idle(host)) {
        bail!("no host's catalog has a resource"; "give a `node` of the manifests a class or a resource");
    }

    // The server's own host need not be a node.
    let is_no_node = |host: &Host| match settlement.nodes.get(&*host.name) {
        Some(Err(error)) => !session.left_to_server.is_empty() && error.contains("Could not find node statement"),
        _ => false,
    };

    let _stage = Stage::start("applying the catalogs");
    let catalogs = CatalogInputs::new(session, &compilers);
    Ok(in_parallel(request.hosts, context.parallelism.hosts(), |host| {
        if is_no_node(host) {
            return context.skipped(
                &host.name,
                request.step,
                "it is no agent, and no `node` of the manifests is for it",
            );
        }
        // Its files are read before they are sent, so one that changes meanwhile leaves the host outdated.
        let items = settlement
            .nodes
            .get(&*host.name)
            .and_then(|it| it.as_ref().ok())
            .map(|it| catalogs.of(it));
        let applied = run.apply_to(host, &gathered, &settlement);
        let mut outcome = Applied::into_outcome(applied, context, request, host);
        outcome.built_from = Some(Arc::new(BuiltFrom {
            items,
            ..BuiltFrom::default()
        }));
        if is_idle(host) {
            outcome = outcome.with_effect(Effect::Nothing);
        }
        if let Some(Ok(compiled)) = settlement.nodes.get(&*host.name)
            && compiled.has_collectors
        {
            outcome.collection = Some(Collection {
                exports: compiled.collected_exports(),
                left_out: Arc::clone(&left_out),
            });
        }
        outcome
    }))
}

struct PuppetRun<'a> {
    session: &'a Session<'a>,
    context: &'a StepContext<'a>,
    agents: Agents<'a>,
    targets: BTreeSet<HostName>,
}

#[derive(Default)]
struct Gathered {
    facts: BTreeMap<String, Facts>,
    errors: BTreeMap<HostName, Error>,
}

impl PuppetRun<'_> {
    fn is_target(&self, host: &Host) -> bool {
        self.targets.contains(&*host.name)
    }

    /// A fresh clone has no stored exports to keep. A host that may be in service must not drop out of its
    /// collectors for that, so it is compiled after all.
    fn held_nodes(&self) -> BTreeSet<HostName> {
        let others = self.agents.request.others;
        let mut held: BTreeSet<HostName> = others.unfinished.difference(&self.targets).cloned().collect();
        for host in self.session.loaded.fleet.hosts.values() {
            if others.once_configured.contains(&*host.name) && !self.session.stored.has_exports_of(&host.name) {
                held.remove(&*host.name);
            }
        }
        held
    }

    /// Another node's exports need its facts too, but those in the store will do.
    fn gather_facts(&self, held: &BTreeSet<HostName>) -> Gathered {
        let _stage = Stage::start("gathering facts");
        let mut asked = self.session.nodes();
        asked.retain(|host| {
            let lacks_facts = self.session.stored_facts(host).is_none();
            let can_be_asked = host.is_reachable() && self.session.loaded.fleet.uses_ssh(host);
            self.is_target(host) || (lacks_facts && can_be_asked && !held.contains(&*host.name))
        });
        let answers = in_parallel(&asked, self.context.parallelism.hosts(), |host| {
            if self.is_target(host) {
                self.context
                    .report_running(host, self.agents.request.step, "gathering facts");
            }
            match self.agents.report_of(host)? {
                HostReport {
                    refusal: Some(refusal), ..
                } if self.is_target(host) => Err(refusal),
                report => Ok(report.facts),
            }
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
                        log::warn!("{name} is not compiled, since its facts could not be gathered: {error}");
                    }
                    gathered.errors.insert(host.name.clone(), error);
                }
            }
        }
        gathered
    }

    fn warn_of_other_nodes(&self, settlement: &Settlement, command: &str) -> Result<()> {
        for (name, error) in settlement.errors().filter(|(name, _)| !self.targets.contains(*name)) {
            log::warn!(
                "{name} keeps its stored exports. {}",
                self.session.redactor().text(error)
            );
        }
        let left_behind: Vec<&str> = settlement
            .affected
            .difference(&self.targets)
            .filter(|name| !self.agents.request.others.within_reach.contains(*name))
            .map(HostName::as_str)
            .collect();
        if !left_behind.is_empty() {
            log::warn!(
                "exports have changed for collectors that this run leaves out; apply them too: \
                `tfleet {command} -L {}`",
                shell::quote(&left_behind.join(","))?
            );
        }
        Ok(())
    }

    fn warn_of_unknown_exports(&self, settlement: &Settlement) {
        let others = self.agents.request.others;
        let mut unknown = self.session.nodes();
        unknown.retain(|host| {
            let is_passed_over = others.unfinished.contains(&*host.name) && !others.within_reach.contains(&*host.name);
            is_passed_over
                && !settlement.nodes.contains_key(&*host.name)
                && !self.session.stored.has_exports_of(&host.name)
        });
        let mut compiled = settlement.compiled();
        if !unknown.is_empty() && compiled.any(|(name, node)| node.has_collectors && self.targets.contains(name)) {
            let names = first_few(&fleet::names(&unknown));
            log::warn!("collectors get nothing from hosts that are unfinished and have no stored exports: {names}");
        }
    }

    /// Exports that are merely unknown would be taken for withdrawn, and their host would drop out of its pool.
    fn refuse_to_purge(&self, collector: &Host, gathered: &Gathered, settlement: &Settlement) -> Result<()> {
        let exporters: Vec<&HostName> = match self.agents.request.others.collected_from.get(&collector.name) {
            Some(exporters) => exporters.iter().collect(),
            None => gathered
                .errors
                .keys()
                .filter(|name| !self.targets.contains(*name))
                .collect(),
        };
        let is_unknown = |name: &&str| {
            self.session.loaded.fleet.has_host(name)
                && !self.session.stored.has_exports_of(name)
                && !settlement.nodes.get(*name).is_some_and(Result::is_ok)
        };
        let unknown = Vec::from_iter(exporters.into_iter().map(HostName::as_str).filter(is_unknown));
        if !unknown.is_empty() {
            let names = first_few(&unknown);
            bail!("it would lose what it collects from {names}, whose exports are not stored and could not be compiled";
                "run this again once that can be configured");
        }
        Ok(())
    }

    fn apply_to(&self, host: &Host, gathered: &Gathered, settlement: &Settlement) -> Result<Applied> {
        if let Some(error) = gathered.errors.get(&*host.name) {
            return Err(error.clone());
        }
        match settlement.nodes.get(&*host.name) {
            Some(Ok(compiled)) => {
                if compiled.has_collectors {
                    self.refuse_to_purge(host, gathered, settlement)?;
                }
                self.context.report_running(host, self.agents.request.step, "applying");
                let facts = self.session.facts(host, &gathered.facts);
                self.agents.apply(host, compiled.catalog.get(), &facts)
            }
            Some(Err(error)) => bail!("{}", error.trim_start_matches(&format!("{}: ", host.name))),
            None => bail!("it was not compiled"),
        }
    }
}
