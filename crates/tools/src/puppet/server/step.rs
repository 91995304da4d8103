//! A `puppet` step on the hosts that are agents.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, error, limits};
use tfleet_model::fleet::{self, Host};
use tfleet_model::outcome::Outcome;
use tfleet_model::reads::{BuiltFrom, EVERY, PeerReads, Reads};
use tfleet_process as process;

use super::node::{self, Mode};
use super::sync::Occasion;
use super::{PuppetServer, agent};
use crate::puppet::agent::Applied;
use crate::tool::StepRequest;

/// What the server and its PuppetDB know of the fleet's nodes.
#[derive(Deserialize)]
struct Survey {
    nodes: BTreeMap<String, SurveyedNode>,
    /// A digest of all exports. `None` if no code collects any.
    exports: Option<String>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct SurveyedNode {
    classified_at: Option<f64>,
    has_catalog: bool,
    /// Its stored catalog is of the code and the vars that are published now.
    is_current: bool,
    exports: bool,
    may_collect: bool,
}

impl Survey {
    fn of(&self, host: &Host) -> SurveyedNode {
        self.nodes.get(&*host.name).copied().unwrap_or_default()
    }
}

struct AgentRun<'a> {
    server: &'a PuppetServer<'a>,
    request: &'a StepRequest<'a>,
    results: BTreeMap<&'a str, Result<Applied>>,
}

pub fn run(server: &PuppetServer, request: &StepRequest) -> Result<Vec<Outcome>> {
    let mut run = AgentRun {
        server,
        request,
        results: BTreeMap::new(),
    };
    let survey = if request.is_dry_run {
        run.preview().map(|()| None)?
    } else {
        Some(run.apply()?)
    };
    let of_collector = survey.as_ref().map(|survey| Arc::new(run.reads_of_collector(survey)));
    let of_any_agent = Arc::new(BuiltFrom {
        reads: Reads {
            peers: run.reads_of_server(),
            ..Reads::default()
        },
        items: None,
    });
    let mut outcomes = Vec::new();
    for host in request.hosts {
        let Some(result) = run.results.remove(&*host.name) else {
            continue;
        };
        let mut outcome = Applied::into_outcome(result, server.context, request, host);
        outcome.built_from = match &survey {
            Some(survey) if survey.of(host).may_collect => of_collector.clone(),
            Some(_) => Some(of_any_agent.clone()),
            None => None,
        };
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

impl<'a> AgentRun<'a> {
    /// Returns the last survey.
    fn apply(&mut self) -> Result<Survey> {
        let synced = self.server.sync(Occasion::Step(self.request))?;
        let mut hosts = Vec::new();
        for &host in self.request.hosts {
            match synced.errors.get(&*host.name) {
                Some(error) => drop(self.results.insert(&host.name, Err(error.clone()))),
                None => hosts.push(host),
            }
        }
        let survey = |awaited: &[&Host]| -> Result<Survey> {
            self.server.ask(
                "survey",
                json!({"fleet": synced.fleet, "awaited": fleet::names(awaited)}),
            )
        };
        let mut now = survey(&[])?;
        let (restored, lost) = self.restore_exports(&now)?;
        if !restored.is_empty() {
            now = survey(&restored)?;
        }
        // Only a catalog shows whether a node exports or collects.
        let unknown = Vec::from_iter(hosts.iter().copied().filter(|host| !now.of(host).has_catalog));
        if now.exports.is_some() && (hosts.len() > 1 || !lost.is_empty()) && !unknown.is_empty() {
            let compiled = self
                .run_agents(&unknown, Mode::Compile)?
                .into_iter()
                .filter(|(_, result)| result.is_ok());
            now = survey(&Vec::from_iter(compiled.map(|(host, _)| host)))?;
        }

        let has_much_to_lose = |host: &mut &Host| {
            let may_collect = now.of(host).may_collect || !now.of(host).has_catalog;
            !lost.is_empty() && may_collect && self.request.others.once_configured.contains(&host.name)
        };
        for host in Vec::from_iter(hosts.extract_if(.., has_much_to_lose)) {
            let error = error!("it would lose what it collects from {}, which PuppetDB lacks and which could not be compiled", first_few(&lost);
                "run this again once that can be configured");
            self.results.insert(&host.name, Err(error));
        }

        // Each collector, with the exports as they were when its last run began.
        let mut collected: Vec<(&Host, Option<String>)> = Vec::new();
        for _ in 0..limits::PUPPET_ROUNDS {
            let wave = next_wave(&mut hosts, &mut collected, &now);
            if wave.is_empty() {
                return Ok(now);
            }
            let results = self.run_agents(&wave, Mode::Apply)?;
            let after = survey(&Vec::from_iter(
                results
                    .iter()
                    .filter(|(_, result)| result.is_ok())
                    .map(|(host, _)| *host),
            ))?;
            for (host, result) in results {
                let was_classified = after.of(host).classified_at > now.of(host).classified_at;
                self.record(host, result, was_classified);
                // One that failed may have lacked an export, and has no catalog to show that it collects.
                if after.of(host).may_collect || !after.of(host).is_current {
                    collected.push((host, now.exports.clone()));
                }
            }
            now = after;
        }
        bail!("no fixed point: after {} rounds the exports still change", limits::PUPPET_ROUNDS;
            "look for an export with a value that is another on every run")
    }

    /// A new server's PuppetDB lacks the exports of agents that are in service. Each gets its certificate and has its
    /// catalog stored, which changes nothing else on it. Returns those that now have one, and those that still do not.
    fn restore_exports(&self, now: &Survey) -> Result<(Vec<&'a Host>, Vec<&'a str>)> {
        let request = self.request;
        let mut missing = request.all_hosts.to_vec();
        missing.retain(|host| {
            let is_in_request = request.hosts.iter().any(|own| own.name == host.name);
            let is_agent = self.server.has_member(&host.name) && request.others.once_configured.contains(&host.name);
            now.exports.is_some() && is_agent && !is_in_request && !now.of(host).has_catalog
        });
        if missing.is_empty() {
            return Ok(Default::default());
        }
        let synced = self.server.sync(Occasion::Step(&StepRequest {
            hosts: &missing,
            ..*request
        }))?;
        let (context, mut restored, mut lost) = (self.server.context, Vec::new(), Vec::new());
        let results = in_parallel(&missing, context.parallelism.hosts(), |host| {
            match synced.errors.get(&*host.name) {
                Some(error) => Err(error.clone()),
                None => node::run(context, request, host, Mode::Compile),
            }
        });
        process::stop_if_interrupted()?;
        for (host, result) in missing.into_iter().zip(results) {
            match result {
                Ok(_) => restored.push(host),
                Err(error) => {
                    log::warn!(
                        "PuppetDB has no exports of {}: {}",
                        host.name,
                        context.redactor().text(&error.message)
                    );
                    lost.push(&*host.name);
                }
            }
        }
        Ok((restored, lost))
    }

    /// An agent trusts one certificate authority, which ends with the server's machine.
    fn reads_of_server(&self) -> PeerReads {
        PeerReads {
            machines: self.server.host.iter().map(|host| host.name.clone()).collect(),
            ..PeerReads::default()
        }
    }

    fn record(&mut self, host: &'a Host, result: Result<Applied>, was_classified: bool) {
        let earlier = self
            .results
            .remove(&*host.name)
            .and_then(Result::ok)
            .map_or(0, |it| it.changes);
        let result = result.and_then(|applied| {
            if !was_classified {
                bail!("its catalog was not compiled with the fleet's data";
                    "check that `server` in its puppet.conf names {}, and restart puppetserver", self.server.label());
            }
            Ok(Applied {
                changes: earlier + applied.changes,
                ..applied
            })
        });
        self.results.insert(&host.name, result);
    }

    /// Publishes nothing, and changes no certificate.
    fn preview(&mut self) -> Result<()> {
        let server = self.server;
        let (code, observation) = server.code_and_observation()?;
        let identity = server.identify(&observation.fleets)?;
        let Some(published) = observation
            .fleets
            .get(&identity.name)
            .filter(|_| !observation.needs_reload)
        else {
            bail!("{} does not serve this project yet", server.label(); "run `tfleet puppet sync` first");
        };
        let mut plan = server.plan_certificates(&observation, &identity, self.request.hosts, false)?;
        for host in &plan.install {
            plan.errors.insert(
                &host.name,
                error!("it does not have its certificate yet"; "run `tfleet configure` for it"),
            );
        }
        let mut hosts = Vec::new();
        for &host in self.request.hosts {
            match plan.errors.remove(&*host.name) {
                Some(error) => drop(self.results.insert(&host.name, Err(error))),
                None => hosts.push(host),
            }
        }
        let release = server.release(&code, &identity, &observation, &plan.withheld)?;
        let is_published = published.manifest.digest == release.manifest.digest;
        for hosts in hosts.chunks(server.context.parallelism.hosts()) {
            if !is_published {
                let (listing, files) = release.to_send(&observation);
                let preview = json!({"fleet": identity.name, "release": listing, "sources": release.environments, "nodes": fleet::names(hosts)});
                agent::ask::<Value>(server, "open_preview", preview, &files)?;
            }
            let results = self.run_agents(hosts, Mode::Check);
            if !is_published {
                let mut closed = Ok(());
                process::despite_interrupt(|| closed = server.ask("close_preview", json!({"fleet": identity.name})));
                closed?;
            }
            self.results
                .extend(results?.into_iter().map(|(host, result)| (&*host.name, result)));
        }
        Ok(())
    }

    fn run_agents(&self, hosts: &[&'a Host], mode: Mode) -> Result<Vec<(&'a Host, Result<Applied>)>> {
        let (context, request) = (self.server.context, self.request);
        let results = in_parallel(hosts, context.parallelism.hosts(), |&host| {
            context.report_running(
                host,
                request.step,
                if mode == Mode::Compile {
                    "compiling"
                } else {
                    "running the agent"
                },
            );
            (host, node::run(context, request, host, mode))
        });
        process::stop_if_interrupted()?;
        Ok(results)
    }

    /// Anything about any agent may change what it exports.
    fn reads_of_collector(&self, survey: &Survey) -> BuiltFrom {
        let mut agents = self.request.all_hosts.to_vec();
        agents.retain(|host| self.server.has_member(&host.name));
        let all = PeerReads::of_all(agents.iter().map(|host| &host.name));
        let peers = PeerReads {
            machines: &all.addresses | &self.reads_of_server().machines,
            vars: BTreeMap::from([(EVERY.to_owned(), all.addresses.clone())]),
            ..all
        };
        let lacking = agents
            .iter()
            .filter(|host| !survey.of(host).is_current)
            .map(|host| host.name.clone());
        BuiltFrom {
            reads: Reads {
                peers,
                lacking: lacking.collect(),
                ..Reads::default()
            },
            items: None,
        }
    }
}

/// First the nodes that collect nothing, then those that export too, then the other collectors. After those, the
/// collectors for which an export has changed since.
fn next_wave<'a>(
    waiting: &mut Vec<&'a Host>,
    collected: &mut Vec<(&'a Host, Option<String>)>,
    now: &Survey,
) -> Vec<&'a Host> {
    let rank = |host: &Host| {
        (
            now.of(host).may_collect,
            now.of(host).may_collect && !now.of(host).exports,
        )
    };
    match waiting.iter().map(|host| rank(host)).min() {
        Some(first) => waiting.extract_if(.., |host| rank(host) == first).collect(),
        None => collected
            .extract_if(.., |(_, exports)| *exports != now.exports)
            .map(|(host, _)| host)
            .collect(),
    }
}
