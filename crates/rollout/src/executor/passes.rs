//! The actions of a pass over the hosts, apart from its jobs.

use std::collections::BTreeSet;

use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Results};

use super::observe::{compare, observe};
use super::state::{Execution, few};
use crate::budget::Availability;
use crate::effects::Event;
use crate::pass::{Candidate, Need, Pass};
use crate::progress::ActionResult;
use crate::queue::Queue;
use crate::rollout::Work;
use crate::status::{Basis, HostStatus};
use crate::watch::Watch;

pub fn begin(run: &mut Execution, pass: Pass, candidates: &[Candidate]) -> Result<ActionResult> {
    let certain = candidates.iter().filter(|(_, need)| *need == Need::Always);
    let certain = Vec::from_iter(certain.map(|(host, _)| host.clone()));
    if pass == Pass::Arrivals {
        run.world.records.take_up(&certain)?;
    } else {
        record_as_due(run, &certain)?;
    }
    if matches!(pass, Pass::Selected(_)) && run.rollout.policy.is_rolling {
        find_watchers_behind(run)?;
    }
    observe(run.world.hosts, with_basis(candidates), &mut run.seen)?;
    for (host, need) in candidates
        .iter()
        .filter(|(_, need)| matches!(need, Need::UnlessFinished(_)))
    {
        let known = &run.seen.hosts[host];
        if let Some(reason) = known.unreachable.as_ref().filter(|_| !need.holds_for(known)) {
            run.warn(format!(
                "{host} does not answer, and is left alone since the record has it as configured: {reason}"
            ));
        }
    }
    Ok(ActionResult::Done)
}

/// A balancer that is behind may send nothing to the very hosts that a budget counts on.
fn find_watchers_behind(run: &mut Execution) -> Result<()> {
    let followers = BTreeSet::from_iter(run.seen.watches.iter().flat_map(Watch::followers).cloned());
    observe(
        run.world.hosts,
        followers.iter().map(|host| (host.clone(), Basis::Watched)).collect(),
        &mut run.seen,
    )?;
    for name in &followers {
        let host = &mut run.seen.hosts[name];
        let is_behind = |it: &HostStatus| it.has_changes || it.availability == Availability::Unfinished;
        host.is_behind = host.unreachable.is_none() && host.status.as_ref().is_some_and(is_behind);
    }
    Ok(())
}

/// So that `--changed` finishes the work after a kill.
pub fn record_as_due(run: &mut Execution, hosts: &[HostName]) -> Result<()> {
    if hosts.is_empty() || !matches!(run.rollout.work, Work::Steps(_)) {
        Ok(())
    } else if run.rollout.takes_up_all() {
        run.world.records.take_up(hosts)
    } else {
        run.world.records.queue(hosts)
    }
}

/// A host that answers late may turn out to need nothing, and is then no part of the run.
pub fn after_wait(run: &mut Execution, results: &mut Results) -> Result<()> {
    let mut late = Vec::new();
    for (host, need) in &run.progress.pass().candidates {
        if run.seen.is_unreachable(host) && results.of(host).is_some_and(|result| !result.last.has_failed()) {
            run.seen.hosts[host].unreachable = None;
            late.push((host.clone(), *need));
        }
    }
    compare(run.world.hosts, with_basis(&late), &mut run.seen)?;
    for (host, need) in late {
        if !need.holds_for(&run.seen.hosts[&host])
            && let Some(waited) = results.remove(&host)
        {
            let skipped = Outcome::skipped(host, &waited.last.step, "it answered and needs no work");
            run.world.operator.report(Event::Skipped(&skipped));
        }
    }
    Ok(())
}

pub fn enqueue(run: &mut Execution, queue: &Queue) -> Result<ActionResult> {
    let pass = run.progress.pass();
    let hosts = &pass.due;
    if pass.follows_exports && !hosts.is_empty() {
        run.note(format!(
            "this run changed the exports of other hosts, so it goes on to {}",
            few(hosts)
        ));
    }
    let is_recorded = pass.candidates.iter().all(|(_, need)| *need == Need::Always);
    if queue.expected_batches > 1 && !is_recorded {
        record_as_due(run, &hosts.clone())?;
    }
    Ok(ActionResult::Done)
}

/// Of a plan that is applied in stages, the only batches that the user is told of are those of machines.
pub fn announce_batch(run: &Execution, hosts: &[HostName]) {
    let queue = &run.progress.pass().queue;
    if queue.expected_batches > 1 && !run.rollout.is_in_stages() {
        run.world.operator.report(Event::Batch {
            number: queue.batches_begun,
            batches: queue.expected_batches.max(queue.batches_begun),
            names: &Vec::from_iter(hosts.iter().map(HostName::as_str)),
        });
    }
}

pub fn compare_exports(run: &mut Execution, candidates: &[Candidate]) -> Result<ActionResult> {
    compare(run.world.hosts, with_basis(candidates), &mut run.seen)?;
    Ok(ActionResult::Done)
}

fn with_basis(candidates: &[Candidate]) -> Vec<(HostName, Basis)> {
    let with_basis = |(host, need): &Candidate| Some((host.clone(), need.basis()?));
    candidates.iter().filter_map(with_basis).collect()
}
