//! Tries a step again on the hosts that fail it, which makes it a health check.

use std::time::{Duration, Instant};

use tfleet_base::clock::in_seconds;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_process as process;
use tfleet_tools::tool::events::{Event, Outcome, Status};
use tfleet_tools::tool::{Runner, Work};

use super::steps::Action;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Less would not be a fair try.
const SHORTEST_TRY: Duration = Duration::from_secs(5);

/// No try starts later than `limit` after the first.
pub fn run(runner: &Runner, action: &Action, work: &Work, limit: Duration) -> Result<Vec<Outcome>> {
    if !matches!(action, Action::Remote(_)) {
        return in_rounds(runner, action, work, limit);
    }
    // Each host has its own command, and so its own clock.
    let outcomes = in_parallel(work.hosts.chunks(1), runner.parallelism.hosts(), |hosts| {
        in_rounds(runner, action, &Work { hosts, ..*work }, limit)
    });
    Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn in_rounds(runner: &Runner, action: &Action, work: &Work, limit: Duration) -> Result<Vec<Outcome>> {
    let report_all_but_failures = |event: Event| {
        if !matches!(
            event,
            Event::Host {
                status: Status::Failed,
                ..
            }
        ) {
            (runner.report)(event);
        }
    };
    let patient = Runner {
        report: &report_all_but_failures,
        ..*runner
    };
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    let mut hosts = work.hosts.to_vec();
    let mut decided = Vec::new();
    loop {
        let round = Work {
            hosts: &hosts,
            is_selection: work.is_selection || hosts.len() < work.hosts.len(),
            timeout: time_for_try(action, work, limit.saturating_sub(start.elapsed())),
            ..*work
        };
        let outcomes = action
            .run(&patient, &round)
            .or_else(|error| patient.failure_of_each(&round, error))?;
        let (failed, passed): (Vec<Outcome>, Vec<Outcome>) = outcomes.into_iter().partition(Outcome::has_failed);
        decided.extend(passed);
        hosts.retain(|host| failed.iter().any(|outcome| *outcome.host == *host.name));

        let waited = start.elapsed();
        // A host that only the tool knows cannot be asked for again.
        let can_retry = !failed.is_empty() && failed.len() == hosts.len();
        if !can_retry || waited >= limit || process::interrupted() {
            for mut outcome in failed {
                if waited >= limit {
                    outcome.detail = format!("still failing after {}: {}", in_seconds(limit), outcome.detail);
                }
                runner.report_outcome(&outcome);
                decided.push(outcome);
            }
            return Ok(decided);
        }
        for outcome in &failed {
            runner.report_waiting(&outcome.host, work.step, &outcome.detail, waited, limit);
        }
        process::sleep_until(Instant::now() + pause.min(limit - waited));
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A health check that hangs must fail too. A tool's run may rightly take longer than the time for retries.
fn time_for_try(action: &Action, work: &Work, left: Duration) -> Option<Duration> {
    match action {
        Action::Remote(_) => work
            .timeout
            .or(Some(Duration::from_secs(left.as_secs() + 1).max(SHORTEST_TRY))),
        _ => work.timeout,
    }
}
