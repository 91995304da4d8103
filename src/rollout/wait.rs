//! Waits until hosts accept a real login.
//!
//! Tries take turns, so that dead hosts do not use up the time of those behind them. Each host's deadline starts
//! with its own first try.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::base::error::{Result, bail};
use crate::base::parallel::{in_parallel, lock};
use crate::base::process;
use crate::base::process::Job;
use crate::base::stage::Stage;
use crate::base::wording::count;
use crate::fleet::Host;
use crate::ssh;
use crate::ssh::Connector;
use crate::tool::Runner;
use crate::tool::events::Outcome;

pub const STEP: &str = "wait";
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Less would not be a fair try.
const SHORTEST_TRY: Duration = Duration::from_secs(2);
/// Exit 2 of cloud-init is "done, with warnings".
const CLOUD_INIT: &str = "command -v cloud-init >/dev/null || exit 0; cloud-init status --wait >/dev/null; \
    case $? in 0|2) exit 0;; *) echo 'cloud-init failed' >&2; exit 1;; esac";

#[derive(Clone, Copy)]
pub struct Readiness {
    /// How long each host may take.
    pub deadline: Duration,
    pub cloud_init: bool,
}

struct Waiting<'a> {
    host: &'a Host,
    /// Set by the first try.
    deadline: Option<Instant>,
    pause: Duration,
    last_fault: Option<String>,
}

/// The hosts between two tries, by when the next is due and then by their place in the list.
type Queue<'a> = BTreeMap<(Instant, usize), Waiting<'a>>;

/// One outcome for each host, in their order.
pub fn wait(runner: &Runner, hosts: &[&Host], readiness: Readiness) -> Vec<Outcome> {
    let _stage = Stage::start(format!("waiting for {}", count(hosts.len(), "host")));
    let start = Instant::now();
    let mut queue = Queue::new();
    for (position, &host) in hosts.iter().enumerate() {
        queue.insert(
            (start, position),
            Waiting {
                host,
                deadline: None,
                pause: FIRST_PAUSE,
                last_fault: None,
            },
        );
    }
    let queue = Mutex::new(queue);
    let workers = runner.parallelism.hosts().min(hosts.len());
    let finished = in_parallel(0..workers, workers, |_| work_off(runner, &queue, readiness));
    finished
        .into_iter()
        .flatten()
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

fn work_off(runner: &Runner, queue: &Mutex<Queue>, readiness: Readiness) -> Vec<(usize, Outcome)> {
    let mut outcomes = Vec::new();
    loop {
        let Some(((due, position), mut waiting)) = lock(queue).pop_first() else {
            return outcomes;
        };
        while Instant::now() < due && !process::interrupted() {
            std::thread::sleep(process::TICK);
        }
        if waiting.deadline.is_none() {
            runner.report_running(waiting.host, STEP, "");
        }
        let result = match waiting.try_login(runner.connector(), readiness, due) {
            Ok(LoginTry::Again(due)) => {
                lock(queue).insert((due, position), waiting);
                continue;
            }
            Ok(LoginTry::Ready) => Ok("ready".to_owned()),
            Err(error) => Err(error),
        };
        outcomes.push((position, runner.outcome(&waiting.host.name, STEP, result)));
    }
}

enum LoginTry {
    Ready,
    Again(Instant),
}

impl Waiting<'_> {
    /// A refused login is tried again too, since a new machine gets its users' keys a little after its sshd starts.
    fn try_login(&mut self, connector: Connector, readiness: Readiness, due: Instant) -> Result<LoginTry> {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + readiness.deadline);
        // A try that had to queue keeps the time that it would have had.
        let allowed = deadline
            .saturating_duration_since(due)
            .min(readiness.deadline)
            .max(SHORTEST_TRY);
        let script = if readiness.cloud_init { CLOUD_INIT } else { "exit 0" };
        let finished = Job::new(connector.command(self.host, script)?).timeout(allowed).run()?;
        if finished.success() {
            return Ok(LoginTry::Ready);
        }
        process::stop_if_interrupted()?;
        let reason = connector.explain_failure(self.host, &finished);
        log::debug!("{} is not ready: {reason}", self.host.name);
        if ssh::has_changed_key(&finished) || finished.stderr.contains("cloud-init failed") {
            bail!("{reason}");
        }
        // The last try is often cut short, and an earlier one's reason says more.
        if !finished.timed_out() || self.last_fault.is_none() {
            self.last_fault = Some(reason);
        }
        let now = Instant::now();
        if now >= deadline {
            bail!(
                "no login before the deadline ({})",
                self.last_fault.take().unwrap_or_default()
            );
        }
        let next = deadline.min(now + self.pause);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(LoginTry::Again(next))
    }
}
