//! Tries a step again on the hosts that fail it, which makes it a health check.

use std::time::{Duration, Instant};

use tfleet_base::clock::in_seconds;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_model::outcome::{Outcome, Status};
use tfleet_process as process;
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{StepContext, StepRequest};

use crate::steps::step::StepAction;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Less would not be a fair try.
const SHORTEST_TRY: Duration = Duration::from_secs(5);

/// No try starts later than `limit` after the first.
pub fn run(context: &StepContext, action: &StepAction, request: &StepRequest, limit: Duration) -> Result<Vec<Outcome>> {
    if !matches!(action, StepAction::Remote(_)) {
        return in_rounds(context, action, request, limit);
    }
    // Each host has its own command, and so its own clock.
    let outcomes = in_parallel(request.hosts.chunks(1), context.parallelism.hosts(), |hosts| {
        in_rounds(context, action, &StepRequest { hosts, ..*request }, limit)
    });
    Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn in_rounds(
    context: &StepContext,
    action: &StepAction,
    request: &StepRequest,
    limit: Duration,
) -> Result<Vec<Outcome>> {
    let report_all_but_failures = |event: Event| {
        if !matches!(
            event,
            Event::Host {
                status: Status::Failed,
                ..
            }
        ) {
            (context.report)(event);
        }
    };
    let patient = StepContext {
        report: &report_all_but_failures,
        ..*context
    };
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    let mut hosts = request.hosts.to_vec();
    let mut decided = Vec::new();
    loop {
        let round = StepRequest {
            hosts: &hosts,
            is_selection: request.is_selection || hosts.len() < request.hosts.len(),
            timeout: time_for_try(action, request, limit.saturating_sub(start.elapsed())),
            ..*request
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
                context.report_outcome(&outcome);
                decided.push(outcome);
            }
            return Ok(decided);
        }
        for outcome in &failed {
            context.report_waiting(&outcome.host, request.step, &outcome.detail, waited, limit);
        }
        process::sleep_until(Instant::now() + pause.min(limit - waited));
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// A health check that hangs must fail too. A tool's run may rightly take longer than the time for retries.
fn time_for_try(action: &StepAction, request: &StepRequest, left: Duration) -> Option<Duration> {
    match action {
        StepAction::Remote(_) => request
            .timeout
            .or(Some(Duration::from_secs(left.as_secs() + 1).max(SHORTEST_TRY))),
        _ => request.timeout,
    }
}
