//! Waits until hosts accept a real login.
//!
//! Tries take turns, so that dead hosts do not use up the time of those behind them. Each host's deadline starts
//! with its own first try.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::login;
use crate::base::error::{Result, bail};
use crate::base::parallel::{in_parallel, lock};
use crate::base::process;
use crate::base::process::Finished;
use crate::base::stage::Stage;
use crate::base::wording::count;
use crate::fleet::Host;
use crate::tool::Runner;
use crate::tool::events::{Event, Outcome};
use crate::{fleet, ssh};

pub const STEP: &str = "wait";
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Less would not be a fair try.
pub const SHORTEST_TRY: Duration = Duration::from_secs(2);
/// Exit 2 of cloud-init is "done, with warnings".
const CLOUD_INIT: &str = "command -v cloud-init >/dev/null || exit 0; cloud-init status --wait >/dev/null; \
    case $? in 0|2) exit 0;; *) echo 'cloud-init failed' >&2; exit 1;; esac";

#[derive(Clone, Copy)]
pub struct Readiness {
    /// How long each host may take.
    pub deadline: Duration,
    pub cloud_init: bool,
}

/// What to ask a host once it lets us in, and who hears the answer.
pub trait Inquiry: Sync {
    fn question(&self, host: &Host) -> String;
    fn hear(&self, host: &Host, answer: &str);
}

struct Waiting<'a> {
    host: &'a Host,
    first_try: Option<Instant>,
    pause: Duration,
    last_fault: Option<String>,
}

/// The hosts between two tries, by when the next is due and then by their place in the list.
type Queue<'a> = BTreeMap<(Instant, usize), Waiting<'a>>;

struct Wait<'a> {
    runner: &'a Runner<'a>,
    readiness: Readiness,
    inquiry: Option<&'a dyn Inquiry>,
    queue: Mutex<Queue<'a>>,
}

enum LoginTry {
    Ready,
    Again(Instant),
}

/// One outcome for each host.
pub fn wait(runner: &Runner, hosts: &[&Host], readiness: Readiness, inquiry: Option<&dyn Inquiry>) -> Vec<Outcome> {
    if hosts.is_empty() {
        return Vec::new();
    }
    let _stage = Stage::start(format!("waiting for {}", count(hosts.len(), "host")));
    (runner.report)(Event::Step {
        step: STEP,
        hosts: &fleet::names(hosts),
    });
    let start = Instant::now();
    let mut outcomes = Vec::new();
    let mut queue = Queue::new();
    for (position, &host) in hosts.iter().enumerate() {
        if let Some(skipped) = runner.skipped_without_ssh(host, STEP) {
            outcomes.push(skipped);
            continue;
        }
        let waiting = Waiting {
            host,
            first_try: None,
            pause: FIRST_PAUSE,
            last_fault: None,
        };
        queue.insert((start, position), waiting);
    }
    let wait = Wait {
        runner,
        readiness,
        inquiry,
        queue: Mutex::new(queue),
    };
    let workers = runner.parallelism.hosts().min(hosts.len());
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
                self.runner.report_running(waiting.host, STEP, "");
            }
            let result = match self.try_login(&mut waiting, due) {
                Ok(LoginTry::Again(due)) => {
                    lock(&self.queue).insert((due, position), waiting);
                    continue;
                }
                Ok(LoginTry::Ready) => Ok("ready".to_owned()),
                Err(error) => Err(error),
            };
            outcomes.push(self.runner.outcome(&waiting.host.name, STEP, result));
        }
    }

    /// A refused login is tried again too, since a new machine gets its users' keys a little after its sshd starts.
    fn try_login(&self, waiting: &mut Waiting, due: Instant) -> Result<LoginTry> {
        let (host, limit) = (waiting.host, self.readiness.deadline);
        let first_try = *waiting.first_try.get_or_insert_with(Instant::now);
        let deadline = first_try + limit;
        // A try that had to queue keeps the time that it would have had.
        let allowed = deadline.saturating_duration_since(due).min(limit).max(SHORTEST_TRY);
        let finished = self.log_in(host, allowed)?;
        if finished.success() {
            return Ok(LoginTry::Ready);
        }
        process::stop_if_interrupted()?;
        let reason = self.runner.connector().explain_failure(host, &finished);
        log::debug!("{} is not ready: {reason}", host.name);
        if ssh::has_changed_key(&finished) || finished.stderr.contains("cloud-init failed") {
            bail!("{reason}");
        }
        // The last try is often cut short, and an earlier one's reason says more.
        let reason = match waiting.last_fault.take() {
            Some(earlier) if finished.timed_out() => earlier,
            _ => reason,
        };
        let now = Instant::now();
        if now >= deadline {
            bail!("no login before the deadline ({reason})");
        }
        self.runner
            .report_waiting(&host.name, STEP, &reason, now - first_try, limit);
        let next = deadline.min(now + waiting.pause);
        waiting.last_fault = Some(reason);
        waiting.pause = LONGEST_PAUSE.min(waiting.pause * 2);
        Ok(LoginTry::Again(next))
    }

    fn log_in(&self, host: &Host, allowed: Duration) -> Result<Finished> {
        let connector = self.runner.connector();
        let question = match self.inquiry {
            Some(inquiry) => inquiry.question(host),
            None => login::NO_QUESTION.to_owned(),
        };
        let start = Instant::now();
        let finished = login::ask(connector, host, &question, allowed)?;
        if !finished.success() {
            return Ok(finished);
        }
        if let Some(inquiry) = self.inquiry {
            inquiry.hear(host, &String::from_utf8_lossy(&finished.stdout));
        }
        if !self.readiness.cloud_init {
            return Ok(finished);
        }
        self.runner
            .report_running(host, STEP, "logged in, and waiting for cloud-init");
        login::run(
            connector,
            host,
            CLOUD_INIT,
            allowed.saturating_sub(start.elapsed()).max(SHORTEST_TRY),
        )
    }
}
