//! Waits until hosts accept a real login.
//!
//! Tries take turns, so that dead hosts do not use up the time of those behind them. Each host's deadline starts
//! with its own first try.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tfleet_base::error::{Error, Result};
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_base::stage::Stage;
use tfleet_base::wording::count;
use tfleet_base::{bail, error};
use tfleet_model::fleet;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;
use tfleet_process as process;
use tfleet_process::Finished;
use tfleet_tools::ssh;
use tfleet_tools::ssh::login;
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{Probe, StepContext};

use crate::receipt::Receipts;
use crate::steps::step::WAIT_STEP;
use crate::world::readiness;
use crate::world::readiness::Obstacle;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Less would not be a fair try.
pub const SHORTEST_TRY: Duration = Duration::from_secs(2);
/// From version 9.8, sshd counts five seconds against an address for each refused login, and turns it away once
/// fifteen have added up.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(6);

pub use super::readiness::Readiness;

struct Waiting<'a> {
    host: &'a Host,
    first_try: Option<Instant>,
    pause: Duration,
    last_error: Option<String>,
    was_refused: bool,
}

/// The hosts between two tries, by when the next is due and then by their place in the list.
type Queue<'a> = BTreeMap<(Instant, usize), Waiting<'a>>;

struct Wait<'a> {
    context: &'a StepContext<'a>,
    readiness: Readiness,
    receipts: Option<&'a Receipts<'a>>,
    queue: Mutex<Queue<'a>>,
}

enum LoginTry {
    Ready,
    Again(Instant),
}

/// One outcome for each host.
pub fn wait(context: &StepContext, hosts: &[&Host], readiness: Readiness, receipts: Option<&Receipts>) -> Vec<Outcome> {
    if hosts.is_empty() {
        return Vec::new();
    }
    let _stage = Stage::start(format!("waiting for {}", count(hosts.len(), "host")));
    (context.report)(Event::Step {
        step: WAIT_STEP,
        hosts: &fleet::names(hosts),
    });
    let start = Instant::now();
    let mut outcomes = Vec::new();
    let mut queue = Queue::new();
    for (position, &host) in hosts.iter().enumerate() {
        if let Some(skipped) = context.skipped_without_ssh(host, WAIT_STEP) {
            outcomes.push(skipped);
            continue;
        }
        let waiting = Waiting {
            host,
            first_try: None,
            pause: FIRST_PAUSE,
            last_error: None,
            was_refused: false,
        };
        queue.insert((start, position), waiting);
    }
    let wait = Wait {
        context,
        readiness,
        receipts,
        queue: Mutex::new(queue),
    };
    let workers = context.parallelism.hosts().min(hosts.len());
    outcomes.extend(in_parallel(0..workers, workers, |_| wait.work_off()).concat());
    outcomes
}

impl Wait<'_> {
    fn work_off(&self) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        loop {
            let Some(((due, position), mut waiting)) = lock(&self.queue).pop_first() else {
                return outcomes;
            };
            process::sleep_until(due);
            if waiting.first_try.is_none() {
                self.context.report_running(waiting.host, WAIT_STEP, "");
            }
            let result = match self.try_login(&mut waiting, due) {
                Ok(LoginTry::Again(due)) => {
                    lock(&self.queue).insert((due, position), waiting);
                    continue;
                }
                Ok(LoginTry::Ready) => Ok("ready".to_owned()),
                Err(error) => Err(error),
            };
            outcomes.push(self.context.outcome(&waiting.host.name, WAIT_STEP, result));
        }
    }

    /// A refused login is tried again too, since a new machine gets its users' keys a little after its sshd starts.
    fn try_login(&self, waiting: &mut Waiting, due: Instant) -> Result<LoginTry> {
        let (host, limit) = (waiting.host, self.readiness.deadline);
        let first_try = *waiting.first_try.get_or_insert_with(Instant::now);
        let deadline = first_try + limit;
        // A try that had to queue keeps the time that it would have had.
        let allowed = deadline.saturating_duration_since(due).min(limit).max(SHORTEST_TRY);
        let started = Instant::now();
        let finished = self.log_in(host, allowed)?;
        let mut pause = waiting.pause;
        let (reason, error) = if finished.success() {
            let left = allowed.saturating_sub(started.elapsed()).max(SHORTEST_TRY);
            let Some(Obstacle { reason, hint }) = self.obstacle(host, &finished, left)? else {
                return Ok(LoginTry::Ready);
            };
            (reason.clone(), Error::new(reason).hint(hint))
        } else {
            process::stop_if_interrupted()?;
            if ssh::is_refused(&finished) && waiting.was_refused {
                let others = self.context.loaded.fleet.other_logins(host);
                pause = PAUSE_AFTER_REFUSAL * others.map_or(1, |logins| logins.len() as u32);
            }
            let reason = self.explain(waiting, &finished)?;
            (reason.clone(), error!("no login before the deadline ({reason})"))
        };

        let now = Instant::now();
        if now >= deadline {
            return Err(error);
        }
        self.context
            .report_waiting(&host.name, WAIT_STEP, &reason, now - first_try, limit);
        waiting.pause = LONGEST_PAUSE.min(waiting.pause * 2);
        Ok(LoginTry::Again(deadline.min(now + pause)))
    }

    /// Why a login failed. An error is one that waiting cannot fix.
    fn explain(&self, waiting: &mut Waiting, finished: &Finished) -> Result<String> {
        let reason = self.context.connector().explain_failure(waiting.host, finished);
        log::debug!("{} is not ready: {reason}", waiting.host.name);
        if ssh::has_changed_key(finished) {
            bail!("{reason}");
        }
        // The last try is often cut short, and a server that has refused us may go on to drop us without a word.
        let says_less = finished.timed_out() || waiting.was_refused && ssh::is_dropped(finished);
        waiting.was_refused |= ssh::is_refused(finished);
        let reason = waiting.last_error.take().filter(|_| says_less).unwrap_or(reason);
        waiting.last_error = Some(reason.clone());
        Ok(reason)
    }

    fn log_in(&self, host: &Host, allowed: Duration) -> Result<Finished> {
        let mut question = Probe::script(host)?;
        if let Some(receipts) = self.receipts {
            question += &format!("; {}", receipts.question(host));
        }
        login::ask(self.context.connector(), host, &question, allowed)
    }

    /// Takes in the answer of a host that has let us in.
    fn obstacle(&self, host: &Host, login: &Finished, allowed: Duration) -> Result<Option<Obstacle>> {
        let answer = String::from_utf8_lossy(&login.stdout);
        if let Some(receipts) = self.receipts {
            receipts.hear(host, &answer);
        }
        let Some(probe) = Probe::parse(&answer) else {
            return Ok(None);
        };
        if let Some(sessions) = self.context.sessions {
            sessions.note(host, &probe);
            if let Some(obstacle) = readiness::leftovers(host, &probe) {
                return Ok(Some(obstacle));
            }
        }
        if !probe.has_cloud_init || self.readiness.cloud_init == Some(false) {
            return Ok(None);
        }
        self.context
            .report_running(host, WAIT_STEP, "logged in, and waiting for cloud-init");
        let is_new = self
            .receipts
            .is_some_and(|receipts| !receipts.was_ever_configured(host));
        let must_succeed = self.readiness.cloud_init.unwrap_or(is_new);
        let obstacle = readiness::cloud_init(self.context, host, must_succeed, allowed)?;
        // It may have added the user to a group since the login.
        self.context.close_if_stale(host);
        Ok(obstacle)
    }
}
