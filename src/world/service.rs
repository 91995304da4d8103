//! Takes hosts out of service and puts them back. Each host's receipt says how far that has come, for the run after a kill.

use std::time::Duration;

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{Outcome, Results, Status};
use tfleet_process as process;
use tfleet_tools::tool::StepContext;
use tfleet_tools::tool::events::Event;

use super::fleet::OnHosts;
use super::health;
use crate::steps::step::{Assignment, Step};

/// For how long a check without `retry_for` is tried on a machine that has just started again.
const TIME_TO_START: Duration = Duration::from_secs(60);
const UNDRAIN_STEP: &str = "undrain";

pub fn drain(on: OnHosts, hosts: &[&Host], best_effort: &[HostName]) -> Result<Results> {
    let (lenient, strict): (Vec<&Host>, Vec<&Host>) = hosts.iter().partition(|host| best_effort.contains(&host.name));
    let mut results = drain_all(on, &strict)?;

    let report_all_but_failures = |event: Event| match event {
        Event::Host {
            host,
            step,
            status: Status::Failed,
            detail,
            waited,
        } => {
            (on.context.report)(Event::Host {
                host,
                step,
                status: Status::Skipped,
                detail,
                waited,
            });
        }
        _ => (on.context.report)(event),
    };
    let context = StepContext {
        report: &report_all_but_failures,
        ..*on.context
    };
    for result in drain_all(
        OnHosts {
            context: &context,
            ..on
        },
        &lenient,
    )?
    .into_sorted()
    {
        if result.last.has_failed() && !process::interrupted() {
            let Outcome { host, step, detail, .. } = result.last;
            log::warn!("{host} is not known to be serving, so it goes on although `{step}` failed: {detail}");
        } else {
            results.extend(result.steps);
        }
    }
    Ok(results)
}

/// Runs the health checks on the hosts that have passed so far, and undrains those that are healthy.
pub fn end_turn(
    on: OnHosts,
    checks: &[Assignment],
    hosts: &[&Host],
    restarted: &[HostName],
    results: &mut Results,
) -> Result<()> {
    let (starting, running): (Vec<&Host>, Vec<&Host>) = hosts.iter().partition(|host| restarted.contains(&host.name));
    on.run(checks, &running, results)?;
    let patient = |it: &Assignment| Step {
        retry_for: it.step.retry_for.or(Some(TIME_TO_START)),
        ..it.step.clone()
    };
    let patient = Vec::from_iter(checks.iter().map(patient));
    let patient = Vec::from_iter(checks.iter().zip(&patient).map(|(check, step)| check.with_step(step)));
    on.run(&patient, &starting, results)?;
    undrain(on, hosts, results)
}

/// The same after a command, which leaves each host's receipt as it was before the drain.
pub fn end_turn_of_command(on: OnHosts, hosts: &[&Host], restarted: &[HostName], results: &mut Results) -> Result<()> {
    for host in hosts
        .iter()
        .filter(|host| !results.has_failed(&host.name))
        .collect::<Vec<_>>()
    {
        let receipt = on.receipts.receipt_of(host);
        if receipt.drain.is_some() && receipt.has_unfinished_steps() {
            let error = error!("it stays drained, since its steps did not finish in an earlier run"; "configure it");
            results.add(on.context.outcome(&host.name, UNDRAIN_STEP, Err(error)));
        }
    }
    end_turn(on, &on.fleet.service.checks, hosts, restarted, results)?;
    remove_marks(on, hosts, results)
}

/// A host that no longer answers with its own key may be on another machine by now.
pub fn put_back(on: OnHosts, hosts: &[&Host]) -> Result<Results> {
    let mut results = Results::default();
    for check in health::check(on, hosts, health::TIME_TO_ANSWER)? {
        if let Some(reason) = check.unreachable.or(check.unhealthy) {
            results.add(Outcome::new(check.host, "health", Status::Failed, reason));
        }
    }
    let with_undrain = on.passing_with(&on.fleet.service.undrain, hosts, &Results::default());
    for host in hosts
        .iter()
        .filter(|host| with_undrain.iter().all(|it| it.name != host.name))
    {
        results.add(Outcome::new(
            host.name.clone(),
            UNDRAIN_STEP,
            Status::Failed,
            "it has no such step",
        ));
    }
    undrain(on, hosts, &mut results)?;
    remove_marks(on, hosts, &mut results)?;
    Ok(results)
}

fn drain_all(on: OnHosts, hosts: &[&Host]) -> Result<Results> {
    let steps = &on.fleet.service.drain;
    let mut unmarked = hosts.to_vec();
    unmarked.retain(|host| on.receipts.receipt_of(host).drain.is_none());
    let mut results = Results::from_iter(on.receipts.mark_drain(&unmarked, Some(false))?);
    on.run(steps, hosts, &mut results)?;
    if !process::interrupted() {
        let drained = on.passing_with(steps, hosts, &results);
        results.extend(on.receipts.mark_drain(&drained, Some(true))?);
    }
    Ok(results)
}

fn undrain(on: OnHosts, hosts: &[&Host], results: &mut Results) -> Result<()> {
    if process::interrupted() {
        return Ok(());
    }
    let steps = &on.fleet.service.undrain;
    let mut marked = on.passing_with(steps, hosts, results);
    marked.retain(|host| on.receipts.receipt_of(host).drain.is_some());
    // From here on it may be serving, so no later run may take it for a host that costs nothing.
    results.extend(on.receipts.mark_drain(&marked, Some(false))?);
    on.run(steps, hosts, results)
}

fn remove_marks(on: OnHosts, hosts: &[&Host], results: &mut Results) -> Result<()> {
    if process::interrupted() {
        return Ok(());
    }
    let mut back = hosts.to_vec();
    back.retain(|host| !results.has_failed(&host.name) && on.receipts.receipt_of(host).drain.is_some());
    results.extend(on.receipts.mark_drain(&back, None)?);
    Ok(())
}
