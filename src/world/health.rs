//! Asks hosts whether they are fit to serve. It changes nothing on them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tfleet_base::clock::in_seconds;
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_base::stage::Stage;
use tfleet_model::HostName;
use tfleet_model::fleet::{self, Host};
use tfleet_model::outcome::{Outcome, Results};
use tfleet_process as process;
use tfleet_rollout::{Availability, HostCheck, HostState, HostStatus};
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{StepContext, StepRequest};

use super::fleet::OnHosts;
use crate::steps::step::{Assignment, StepAction};

/// A host that takes longer gets the whole wait, or counts as down.
pub const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
/// For one try of a check that has no `timeout`. A tool needs some of that to start.
const TIME_FOR_CHECK: Duration = Duration::from_secs(60);
const SHORTEST_TRY: Duration = Duration::from_secs(5);
pub const BETWEEN_CHECKS: Duration = Duration::from_secs(2);
pub const SOAK_STEP: &str = "soak";

/// Reads each host's receipt anew, and tries its checks once. The answers are in the order of the hosts.
pub fn check(on: OnHosts, hosts: &[&Host], time_to_answer: Duration) -> Result<Vec<HostCheck>> {
    let mut unreachable = on.receipts.probe(hosts, time_to_answer)?;
    let mut unhealthy = failures(on, hosts, &unreachable)?;
    let check_of = |host: &&Host| HostCheck {
        host: host.name.clone(),
        unreachable: unreachable.remove(&host.name),
        unhealthy: unhealthy.remove(&host.name),
        status: with_steps(on, host, on.receipts.status(host, |_| Vec::new())),
    };
    Ok(hosts.iter().map(check_of).collect())
}

/// Adds what only the project's steps can tell of a host's receipt.
pub fn with_steps(on: OnHosts, host: &Host, mut status: HostStatus) -> HostStatus {
    let service = &on.fleet.service;
    status.is_queued = on.receipts.is_queued(host);
    if status.availability != Availability::Unfinished || status.state != HostState::Unfinished {
        return status;
    }
    if on
        .receipts
        .failed_step(host)
        .is_some_and(|failed| service.before_destroy.iter().any(|it| it.step.name == failed))
    {
        status.availability = Availability::PartlyDrained;
    } else if on.recorded.is_only_taken_up(host) {
        // A run made its machine, and never got as far as to let it in.
        status.availability = Availability::Drained;
    }
    status
}

/// Why each host that fails a check does.
pub fn failures(
    on: OnHosts,
    hosts: &[&Host],
    unreachable: &BTreeMap<HostName, String>,
) -> Result<BTreeMap<HostName, String>> {
    let _stage = Stage::start("the health checks");
    let fleet = &on.fleet.loaded.fleet;
    // A check that passes is no news, and one that fails is the caller's to report.
    let context = StepContext {
        report: &|_| {},
        ..*on.context
    };
    let mut failures = BTreeMap::new();
    for check in &on.fleet.service.checks {
        let mut asked = Vec::new();
        for &host in hosts.iter().filter(|host| check.runs_on(host, fleet)) {
            match unreachable.get(&host.name).filter(|_| check.step.action.logs_in()) {
                Some(reason) => drop(failures.insert(host.name.clone(), reason.clone())),
                None => asked.extend((!failures.contains_key(&host.name)).then_some(host)),
            }
        }
        let outcomes = try_once(&context, check, &asked)?;
        for host in asked {
            match outcomes.of(&host.name).map(|result| &result.last) {
                Some(last) if !last.has_failed() => {}
                Some(last) => drop(failures.insert(host.name.clone(), format!("{}: {}", last.step, last.detail))),
                None => drop(failures.insert(host.name.clone(), format!("{}: no result", check.step.name))),
            }
        }
    }
    process::stop_if_interrupted()?;
    Ok(failures)
}

/// A host fails at the first check that it does not pass.
pub fn soak(on: OnHosts, hosts: &[&Host], time: Duration) -> Result<Results> {
    let context = on.context;
    (context.report)(Event::Step {
        step: SOAK_STEP,
        hosts: &fleet::names(hosts),
    });
    for host in hosts {
        context.report_running(host, SOAK_STEP, "");
    }
    let start = Instant::now();
    loop {
        process::sleep_until((Instant::now() + BETWEEN_CHECKS.min(time / 4)).min(start + time));
        let is_last = start.elapsed() >= time;
        let mut failed = BTreeMap::new();
        for (host, seen) in hosts.iter().zip(check(on, hosts, TIME_TO_ANSWER)?) {
            let has_checks = on.fleet.service.checks.iter().any(|check| check.is_for(host));
            if let Some(reason) = seen.unhealthy.or(seen.unreachable.filter(|_| !has_checks)) {
                failed.insert(seen.host, reason);
            }
        }
        if is_last || !failed.is_empty() {
            return Ok(soak_outcomes(context, hosts, &failed, start.elapsed().min(time)).collect());
        }
    }
}

fn soak_outcomes(
    context: &StepContext,
    hosts: &[&Host],
    failed: &BTreeMap<HostName, String>,
    time: Duration,
) -> impl Iterator<Item = Outcome> {
    let time = in_seconds(time);
    hosts.iter().map(move |host| {
        let result = match failed.get(&host.name) {
            Some(reason) => Err(error!("unhealthy after {time}: {reason}")),
            None => Ok(format!("healthy for {time}")),
        };
        context.outcome(&host.name, SOAK_STEP, result)
    })
}

fn try_once(context: &StepContext, check: &Assignment, hosts: &[&Host]) -> Result<Results> {
    let step = check.step;
    let usual = match step.action {
        StepAction::Tool { .. } => TIME_FOR_CHECK,
        _ => step
            .retry_for
            .unwrap_or(TIME_FOR_CHECK)
            .clamp(SHORTEST_TRY, TIME_FOR_CHECK),
    };
    let run = |asked: &[&Host]| {
        let request = StepRequest {
            all_hosts: hosts,
            timeout: step.timeout.or(Some(usual)),
            ..StepRequest::new(&step.name, asked)
        };
        step.action
            .run(context, &request)
            .or_else(|error| context.failure_of_each(&request, error))
    };
    // A program has one exit status, and one sick host must not make its peers look down.
    let size = if matches!(step.action, StepAction::Command(_)) {
        1
    } else {
        hosts.len().max(1)
    };
    let outcomes = in_parallel(hosts.chunks(size), context.parallelism.hosts(), run);
    Ok(outcomes
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}
