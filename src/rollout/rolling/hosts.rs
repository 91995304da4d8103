//! The work on hosts between the applies of a rolling update. Each piece fails if any host does.

use std::collections::{BTreeSet, HashMap};

use tfleet_base::error;
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_process as process;
use tfleet_tools::ssh::{Connector, SharedConnections};
use tfleet_tools::tool::StepContext;
use tfleet_tools::tool::events::{Effect, Event, Outcome, Results, Status};

use crate::rollout::batches::RolloutPolicy;
use crate::rollout::configure::{Configure, Subject};
use crate::rollout::drain::Drain;
use crate::rollout::new_machines;
use crate::rollout::receipt::{HostState, Receipts, vars_of};
use crate::rollout::receipt_cache::ReceiptCache;
use crate::rollout::scope::{Portion, Scope, TIME_TO_ANSWER};
use crate::rollout::up::{Proposal, Up};

const APPLY_STEP: &str = "apply";

pub struct Hosts<'a> {
    up: &'a Up<'a>,
    proposal: &'a Proposal<'a>,
    policy: &'a RolloutPolicy,
    before: &'a Loaded,
    /// The fleet as the latest apply left it.
    reloaded: Option<Loaded>,
    probe: &'a HostSurvey<'a>,
    pub results: Results,
}

/// What one apply did to the fleet.
#[derive(Default)]
pub struct Turnover {
    pub arrivals: BTreeSet<String>,
    pub with_other_vars: BTreeSet<String>,
}

/// How the hosts that go stood before the rollout.
pub struct HostSurvey<'a> {
    pub states: HashMap<&'a str, HostState>,
    /// Those that did not answer.
    unreachable: BTreeSet<String>,
}

pub fn probe<'a>(up: &Up, proposal: &'a Proposal, before: &Loaded) -> Result<HostSurvey<'a>> {
    let (project, leaving) = (up.options.project, proposal.diff.leaving());
    let hosts: Vec<&Host> = leaving
        .iter()
        .filter_map(|&name| before.fleet.hosts.get(name))
        .collect();
    Connector::new(project, &before.fleet).update_known_hosts()?;
    let shared = SharedConnections::to_jump_hosts(project, hosts.len());
    let context = StepContext::new(project, before, up.options.parallelism, up.options.report).sharing(shared.as_ref());
    let receipts = Receipts::new(&context, ReceiptCache::open(project, &proposal.change.workplace.state)?)?;
    let unreachable = receipts.probe(&hosts, TIME_TO_ANSWER)?;
    let mut states = HashMap::new();
    for host in hosts {
        let state = match receipts.recorded_state(host) {
            HostState::Unfinished => HostState::Unfinished,
            _ if unreachable.contains_key(&*host.name) => HostState::Unreachable,
            recorded => recorded,
        };
        states.extend(leaving.get(&*host.name).map(|&name| (name, state)));
    }
    Ok(HostSurvey {
        states,
        unreachable: unreachable.into_keys().collect(),
    })
}

impl<'a> Hosts<'a> {
    pub fn new(
        up: &'a Up,
        proposal: &'a Proposal,
        policy: &'a RolloutPolicy,
        before: &'a Loaded,
        probe: &'a HostSurvey,
    ) -> Self {
        Self {
            up,
            proposal,
            policy,
            before,
            reloaded: None,
            probe,
            results: Results::default(),
        }
    }

    /// Whether an earlier run drained a host that is still to go, or left it failing its checks.
    pub fn is_any_out_of_service(&self) -> bool {
        self.probe.states.values().any(|state| *state == HostState::Unfinished)
    }

    pub fn is_unreachable(&self, host: &str) -> bool {
        self.probe.unreachable.contains(host)
    }

    pub fn loaded(&self) -> &Loaded {
        self.reloaded.as_ref().unwrap_or(self.before)
    }

    pub fn reload(&mut self) -> Result<Turnover> {
        let now = new_machines::load_applied_fleet(self.up, self.proposal)?;
        let then = &self.loaded().fleet;
        let mut turnover = Turnover::default();
        for host in now.fleet.hosts.values() {
            let Some(old) = then.hosts.get(&host.name) else {
                turnover.arrivals.insert(host.name.to_string());
                continue;
            };
            if has_other_vars((then, old), (&now.fleet, host)) {
                turnover.with_other_vars.insert(host.name.to_string());
            }
        }
        self.reloaded = Some(now);
        Ok(turnover)
    }

    pub fn drain(&mut self, leaving: &BTreeSet<&str>) -> Result<()> {
        let (state, steps) = (
            &self.proposal.change.workplace.state,
            &self.proposal.steps.before_destroy,
        );
        let Some(drain) = Drain::of_hosts(&self.up.options, state, Some(self.loaded()), leaving.clone(), steps)? else {
            return Ok(());
        };
        let results = drain.work()?;
        let hint = drain.hint_for_silent_hosts(&results);
        self.take(results).map_err(|error| match hint {
            Some(hint) => error.hint(hint),
            None => error,
        })
    }

    pub fn fail_in_apply(&mut self, hosts: &BTreeSet<&str>, error: &Error) {
        self.results.extend(hosts.iter().map(|&host| Outcome {
            host: host.to_owned(),
            step: APPLY_STEP.to_owned(),
            status: Status::Failed,
            detail: error.message.clone(),
            collection: None,
            effect: Effect::Nothing,
        }));
    }

    /// They serve nobody yet, so all are taken at once.
    pub fn configure_arrivals(&mut self, hosts: BTreeSet<String>) -> Result<()> {
        let portion = Portion {
            hosts,
            spared: BTreeSet::new(),
        };
        self.configure(Scope::All, &RolloutPolicy::default(), &portion)
    }

    pub fn finish_unfinished(&mut self, pending: &BTreeSet<&str>) -> Result<()> {
        let mut hosts = self.names();
        hosts.retain(|name| !pending.contains(name.as_str()));
        let portion = Portion {
            hosts,
            spared: BTreeSet::new(),
        };
        self.configure(Scope::Changed, self.policy, &portion)
    }

    /// A `pending` host gets the new code with its new machine, unless it must follow another host sooner.
    pub fn reconfigure(&mut self, pending: &BTreeSet<&str>, with_other_vars: &BTreeSet<String>) -> Result<()> {
        let spared = pending.iter().filter(|&&name| !with_other_vars.contains(name));
        let portion = Portion {
            hosts: self.names(),
            spared: spared.map(|&name| name.to_owned()).collect(),
        };
        self.configure(Scope::Outdated, self.policy, &portion)
    }

    fn names(&self) -> BTreeSet<String> {
        self.loaded().fleet.host_names().map(str::to_owned).collect()
    }

    fn configure(&mut self, scope: Scope, policy: &RolloutPolicy, portion: &Portion) -> Result<()> {
        let loaded = self.loaded();
        // The target was checked against the whole plan, and may match nothing until a later stage.
        let selected = match loaded.select(self.up.configure.target) {
            Err(error) if error.kind == ErrorKind::NoMatch => Vec::new(),
            selected => selected?,
        };
        if !selected.iter().any(|host| portion.hosts.contains(&*host.name)) {
            return Ok(());
        }
        // The only batches that the user is told of are those of machines.
        let report = |event: Event| {
            if !matches!(event, Event::Batch { .. }) {
                (self.up.options.report)(event);
            }
        };
        let configure = Configure {
            scope,
            policy: policy.clone(),
            report: &report,
            ..self.up.configure.clone()
        };
        let subject = Subject {
            loaded,
            steps: self.proposal.steps,
            chosen: self.proposal.chosen,
            cache: ReceiptCache::open(configure.project, &self.proposal.change.workplace.state)?,
            arrivals: if scope == Scope::All {
                portion.hosts.clone()
            } else {
                BTreeSet::new()
            },
            portion: Some(portion),
        };
        let results = configure.work_on(subject, || Ok(()))?;
        self.take(results)
    }

    fn take(&mut self, results: Results) -> Result<()> {
        self.results.absorb(results);
        process::stop_if_interrupted()?;
        match self.results.failed().next() {
            Some(host) => Err(error!("{host} failed").kind(ErrorKind::HostFailed)),
            None => Ok(()),
        }
    }
}

fn has_other_vars(then: (&Fleet, &Host), now: (&Fleet, &Host)) -> bool {
    let [then, now] = [then, now].map(|(fleet, host)| vars_of(fleet, host).into_iter().map(|it| (&it.key, &it.value)));
    !then.eq(now)
}
