//! A `salt` step on the hosts that are minions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::parallel::in_parallel;
use tfleet_base::{bail, clock, error};
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Effect, Outcome};
use tfleet_model::reads::{BuiltFrom, Reads};
use tfleet_process as process;

use super::agent::{MineReport, Reply, Request};
use super::connection::Master;
use super::manifest::Manifest;
use super::minion;
use super::observation::Observation;
use super::public_key::PublicKey;
use super::release::Purpose;
use super::sync::{Occasion, TIME_TO_ANSWER};
use crate::salt::arguments::Call;
use crate::salt::returns::Verdict;
use crate::salt::{changes, mine, returns};
use crate::tool::{Parallelism, StepRequest};

/// For a master that an earlier step has just started, and for a minion that has lost touch with one. Salt's defaults
/// let that take ten seconds to reconnect, and twenty to sign in again.
const TIME_TO_RETURN: Duration = Duration::from_mins(1);
/// How often a new minion that does not answer is looked at.
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
const NO_ANSWER: &str = "its minion does not answer";

#[derive(Deserialize)]
struct Ended {
    /// Why nothing was run.
    restart: Option<String>,
}

/// What the minions are to be served from.
struct Served<'a> {
    fleet: String,
    manifest: Manifest,
    /// The files that a dry run brings along, and their content.
    preview: Option<(Value, Vec<&'a [u8]>)>,
}

struct MinionRun<'a> {
    master: &'a Master<'a>,
    step_request: &'a StepRequest<'a>,
    call: &'a Call,
    /// The hosts that have no outcome yet, and how long each may take to answer.
    awaited: HashMap<&'a str, (&'a Host, Duration)>,
    silent: Vec<&'a Host>,
    /// The minions that have never answered, each with the time of waiting after which it is next looked at.
    newcomers: HashMap<String, Duration>,
    /// The other minions, and their seconds to answer, if the states read the mine.
    mine_peers: Option<BTreeMap<&'a str, u64>>,
    /// Salt's id of the latest job.
    job: Option<String>,
    outcomes: Vec<Outcome>,
}

pub fn run(master: &Master, call: &Call, step_request: &StepRequest) -> Result<Vec<Outcome>> {
    let context = master.context;
    for host in step_request.hosts {
        context.report_running(host, step_request.step, "");
    }
    let usual = TIME_TO_RETURN.min(context.wait);
    let mut run = MinionRun {
        master,
        step_request,
        call,
        awaited: step_request
            .hosts
            .iter()
            .map(|&host| (&*host.name, (host, usual)))
            .collect(),
        silent: Vec::new(),
        newcomers: HashMap::new(),
        mine_peers: None,
        job: None,
        outcomes: Vec::new(),
    };
    let ended = run.wait_for_master().and_then(|()| {
        if step_request.is_dry_run {
            run.preview()
        } else {
            run.apply()
        }
    });
    if process::interrupted() && run.job.is_some() && !run.awaited.is_empty() {
        log::warn!("the minions go on with the job; {}", run.how_to_end_job());
    }
    process::stop_if_interrupted()?;
    run.conclude(ended)
}

impl MinionRun<'_> {
    fn wait_for_master(&self) -> Result<()> {
        let (start, limit) = (Instant::now(), TIME_TO_RETURN.min(self.master.context.wait));
        while !self.master.agent().is_running()? {
            let reason = format!("{} is not running", self.master.label());
            if start.elapsed() >= limit {
                bail!("{reason}"; "start salt-master there");
            }
            for host in self.step_request.hosts {
                self.master
                    .context
                    .report_waiting(&host.name, self.step_request.step, &reason, start.elapsed(), limit);
            }
            process::sleep_until(Instant::now() + Duration::from_secs(1));
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<()> {
        let mut synced = self.master.sync(Occasion::Step(self.step_request))?;
        for (name, error) in std::mem::take(&mut synced.keys.errors) {
            self.record(name, Err(error));
        }
        for name in synced.keys.accept.keys() {
            if let Some((_, patience)) = self.awaited.get_mut(name) {
                *patience = self.master.context.wait;
            }
        }
        if synced.manifest.reads_mine && self.call.kind() == returns::Function::State {
            let others = self.master.members.iter().map(|host| &*host.name);
            let joined = others.filter(|name| !self.awaited.contains_key(name) && synced.has_key(name));
            self.mine_peers = Some(joined.map(|name| (name, TIME_TO_ANSWER.as_secs())).collect());
        }
        let served = Served {
            fleet: synced.fleet,
            manifest: synced.manifest,
            preview: None,
        };
        let Some(reason) = self.run_job(&served)? else {
            return Ok(());
        };
        if !self.master.agent().restart(&served.fleet, self.master.context.wait)? {
            return Err(self.master.needs_restart(&reason));
        }
        log::info!("restarted {}, since {reason}", self.master.label());
        self.wait_for_master()?;
        self.run_without_restart(&served)
    }

    /// Publishes nothing, and changes no key.
    fn preview(&mut self) -> Result<()> {
        let (content, observation) = self.master.content_and_observation()?;
        let identity = self.master.identify(&observation.fleets)?;
        if !observation.has_loaded_wiring {
            bail!("{} does not serve this project yet", self.master.label(); "run `tfleet salt sync` first");
        }
        let mut keys = self
            .master
            .plan_keys(&observation, &identity, Some(self.step_request))?;
        for name in keys.accept.keys().chain(&keys.replaced) {
            self.record(
                name,
                Err(error!("the master does not have its key yet"; "run `tfleet salt sync` first")),
            );
        }
        for (name, error) in std::mem::take(&mut keys.errors) {
            self.record(name, Err(error));
        }
        let current = content
            .release(&identity, &observation, &keys.withheld, Purpose::Publish)?
            .manifest;
        let published = observation.manifest_of(&identity.name);
        let is_published = published.is_some_and(|it| it.digest == current.digest);
        if published.and_then(|it| it.modules_digest.as_ref()) != current.modules_digest.as_ref() {
            log::warn!("the project's Salt modules have changed, and a dry run uses those that the minions have");
        }
        if !is_published && observation.caches_pillars {
            bail!("with `pillar_cache` on, a dry run can show only what is published"; "run `tfleet salt sync` first");
        }
        if is_published {
            return self.run_without_restart(&Served {
                fleet: identity.name,
                manifest: current,
                preview: None,
            });
        }
        let preview = content.release(&identity, &observation, &keys.withheld, Purpose::Preview)?;
        self.run_without_restart(&Served {
            fleet: identity.name,
            manifest: preview.manifest.clone(),
            preview: Some(preview.to_send(&observation)),
        })
    }

    fn run_without_restart(&mut self, served: &Served) -> Result<()> {
        match self.run_job(served)? {
            Some(reason) => Err(self.master.needs_restart(&reason)),
            None => Ok(()),
        }
    }

    /// Returns why the master must first be restarted, if it must.
    fn run_job(&mut self, served: &Served) -> Result<Option<String>> {
        if self.awaited.is_empty() {
            return Ok(None);
        }
        let patience = self.awaited.iter().map(|(&name, (_, time))| (name, time.as_secs_f64()));
        let environments = Some(&served.manifest.environments).filter(|it| !it.is_empty());
        let (preview, files) = served.preview.clone().unwrap_or_default();
        let arguments = json!({
            "fleet": served.fleet,
            "digest": served.manifest.digest,
            "preview": preview,
            "is_dry_run": self.step_request.is_dry_run,
            "patience": BTreeMap::from_iter(patience),
            "mine_peers": self.mine_peers,
            "function": self.call.function,
            "arguments": self.call.arguments(self.step_request.is_dry_run),
            "environments": environments.filter(|_| self.call.takes_environment()),
            "uses_masters_states": environments.is_none(),
            "busy_seconds": self.master.context.wait.as_secs_f64(),
            "job_seconds": self.step_request.timeout.map(|timeout| timeout.as_secs_f64()),
            // The default is meant for SSH. A master is there to reach all at once.
            "at_once": match self.master.context.parallelism {
                Parallelism::Default(_) => None,
                given => Some(given.hosts()),
            },
        });
        let request = Request {
            files,
            ..Request::new("run", arguments)
        };
        let master = self.master;
        let ended: Ended = master.agent().converse(request, None, |reply| self.hear(reply))?;
        Ok(ended.restart)
    }

    fn hear(&mut self, reply: Reply) {
        let context = self.master.context;
        match reply {
            Reply::NeverAnswered(names) => {
                self.newcomers = names.into_iter().map(|it| (it, BETWEEN_LOOKS / 2)).collect()
            }
            Reply::Mine(report) => self.note_mine(&report),
            Reply::Waiting { names, seconds } => {
                self.revive_newcomers(&names, Duration::from_secs_f64(seconds));
                for (host, limit) in names.iter().filter_map(|name| self.awaited.get(name.as_str())) {
                    context.report_waiting(
                        &host.name,
                        self.step_request.step,
                        NO_ANSWER,
                        Duration::from_secs_f64(seconds),
                        *limit,
                    );
                }
            }
            Reply::Busy { jobs, seconds } => {
                for (name, job) in jobs {
                    let (reason, waited) = (
                        format!("its minion still runs the job {job}"),
                        Duration::from_secs_f64(seconds),
                    );
                    if waited < context.wait {
                        context.report_waiting(&name, self.step_request.step, &reason, waited, context.wait);
                    } else {
                        self.record(&name, Err(Error::new(reason).hint(self.how_to_end(&job))));
                    }
                }
            }
            Reply::Silent(names) => {
                let hosts = names.iter().filter_map(|name| self.awaited.get(name.as_str()));
                self.silent.extend(hosts.map(|(host, _)| host));
            }
            Reply::NotRefreshed(errors) => {
                for (name, error) in errors {
                    self.record(&name, Err(Error::new(error)));
                }
            }
            Reply::Job(id) => self.job = Some(id),
            Reply::TimedOut(names) => {
                let hint = format!("the job may still be running; {}", self.how_to_end_job());
                for name in names {
                    self.record(&name, Err(self.step_request.timed_out().hint(&hint)));
                }
            }
            Reply::Return { name, value, status } => {
                if let Some((host, _)) = self.awaited.get(name.as_str()) {
                    changes::report(context, self.step_request, host, &value);
                    let (result, effect) = self.judge(&value, status);
                    self.record_with_effect(&name, result, effect);
                    if let Some(outcome) = self.outcomes.last_mut() {
                        outcome.pending = returns::pending(&value, context.redactor());
                    }
                }
            }
            Reply::Alive(()) | Reply::Refusal { .. } | Reply::Done(_) => {}
        }
    }

    /// A minion ends itself if it is denied, which it may have been just before an earlier run accepted its key.
    fn revive_newcomers(&mut self, names: &[String], waited: Duration) {
        let (context, mut due) = (self.master.context, Vec::new());
        for name in names {
            if let Some(next_look) = self.newcomers.get_mut(name).filter(|it| **it <= waited) {
                *next_look = waited + BETWEEN_LOOKS;
                due.extend(self.awaited.get(name.as_str()).map(|(host, _)| *host));
            }
        }
        in_parallel(&due, context.parallelism.hosts(), |host| {
            match minion::revive(context, host) {
                Ok(true) => log::info!(
                    "started the minion on {}, which had stopped before it joined",
                    host.name
                ),
                Ok(false) => {}
                Err(error) => log::debug!("the minion on {} cannot be looked at: {error}", host.name),
            }
        });
    }

    /// Which of the minions read the mine cannot be seen from here, so each follows all that fill it.
    fn note_mine(&mut self, report: &MineReport) {
        let lacking = self
            .step_request
            .all_hosts
            .iter()
            .map(|host| &host.name)
            .filter(|name| {
                self.master.has_member(name) && (!report.heard.contains(*name) || report.late.contains(*name))
            });
        let reads = Reads {
            peers: mine::peer_reads(&self.master.context.loaded.fleet, &report.fillers),
            lacking: lacking.cloned().collect(),
            ..Reads::default()
        };
        let built_from = Arc::new(BuiltFrom { reads, items: None });
        for outcome in &mut self.outcomes {
            outcome.built_from = Some(Arc::clone(&built_from));
        }
    }

    /// tfleet does not end it, since a state that is cut off, such as an upgrade, may leave a host broken.
    fn how_to_end_job(&self) -> String {
        self.how_to_end(self.job.as_deref().unwrap_or_default())
    }

    fn how_to_end(&self, job: &str) -> String {
        let arguments = format!("'*' saltutil.term_job {job}");
        format!("{} on the master ends it", self.master.command_line("salt", &arguments))
    }

    fn judge(&self, value: &Value, status: i64) -> (Result<String>, Effect) {
        match returns::judge_minion(value, status, self.call.kind(), self.master.context.redactor()) {
            Verdict::Passed(detail) => (
                Ok(returns::for_run(detail, self.step_request)),
                returns::effect_of(value),
            ),
            Verdict::NoStates => (Ok(returns::NO_STATES.to_owned()), Effect::Nothing),
            Verdict::Failed(error) | Verdict::Unproved(error) => (Err(Error::new(error)), Effect::Done),
        }
    }

    fn record(&mut self, name: &str, result: Result<String>) {
        self.record_with_effect(name, result, Effect::Done);
    }

    fn record_with_effect(&mut self, name: &str, result: Result<String>, effect: Effect) {
        if self.awaited.remove(name).is_some() {
            let outcome = self.master.context.outcome(name, self.step_request.step, result);
            self.outcomes.push(outcome.with_effect(effect));
        }
    }

    fn conclude(mut self, ended: Result<()>) -> Result<Vec<Outcome>> {
        if !self.silent.is_empty() {
            let observation = self.master.agent().observation().ok();
            let errors = in_parallel(&self.silent, self.master.context.parallelism.hosts(), |&host| {
                (host, self.explain_silence(host, observation.as_ref()))
            });
            for (host, error) in errors {
                self.record(&host.name, Err(error));
            }
        }
        let error = ended
            .err()
            .unwrap_or_else(|| error!("its minion took the job and did not return"; "see the minion's log"));
        for host in self.step_request.hosts {
            self.record(&host.name, Err(error.clone()));
        }
        Ok(self.outcomes)
    }

    /// The keys on its host often show why.
    fn explain_silence(&self, host: &Host, observation: Option<&Observation>) -> Error {
        let waited = self.awaited.get(&*host.name).map(|(_, time)| *time).unwrap_or_default();
        let silence = format!("its minion did not answer within {}", clock::in_seconds(waited));
        let keys = minion::read_keys(self.master.context, host).unwrap_or_default();
        let is_other = |own: &Option<PublicKey>, held: Option<&String>| {
            own.as_ref().zip(held).is_some_and(|(own, held)| !own.is(held))
        };
        let Some(observation) = observation else {
            return Error::new(silence);
        };
        let is_its_key = |key: &String| keys.own.as_ref().is_some_and(|own| own.is(key));
        let held = observation.keys.pending.iter().chain(&observation.keys.accepted);
        if let Some((name, _)) = held
            .filter(|(name, _)| **name != *host.name)
            .find(|(_, key)| is_its_key(key))
        {
            return error!("{silence}, since it calls itself `{name}`"; "set `id: {}` in the minion's settings", host.name);
        }
        if is_other(&keys.own, observation.keys.accepted.get(&*host.name)) {
            return error!("{silence}, since its key is not the one that the master has accepted";
                "`tfleet salt sync` says what to do");
        }
        if is_other(&keys.master, observation.own_key.as_ref()) {
            return error!("{silence}, since it trusts another master's key";
                "if you know why, remove minion_master.pub from its pki folder, and restart it");
        }
        error!("{silence}"; "check that salt-minion runs there, and that its `master` setting leads to this master")
    }
}
