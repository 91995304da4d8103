//! What the fake hosts do when they are given a job, and what their receipts say.

use std::time::Duration;

use tfleet_base::clock::Moment;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Results, Status};

use super::run::Run;
use super::world::{Mark, Receipt};
use crate::budget::Availability;
use crate::job::{Job, JobResult};
use crate::observation::HostCheck;
use crate::rollout::Work;
use crate::status::{Basis, HostState, HostStatus};

pub fn work(run: &mut Run, job: &Job) -> JobResult {
    let results = match job {
        Job::Check(hosts) => {
            let checks = hosts.iter().map(|host| check(run, host)).collect();
            return JobResult {
                checks,
                ..JobResult::default()
            };
        }
        Job::Pause(_) => {
            run.pauses += 1;
            Results::default()
        }
        Job::AfterDestroy => {
            let world = &mut run.world;
            for gone in world
                .record
                .departures
                .extract_if(.., |id| !world.machines.contains_key(id))
            {
                world.not_cleaned_up.remove(&gone);
            }
            Results::default()
        }
        Job::Wait(hosts, _) => each(run, hosts, "wait", read_receipt),
        Job::Drain { hosts, best_effort } => each(run, hosts, "drain", |run, host| {
            drain(run, host) || best_effort.contains(host)
        }),
        Job::BeforeDestroy(hosts) => each(run, hosts, "before-destroy", before_destroy),
        Job::Run(batch) => each(run, &batch.hosts, "step", work_on),
        Job::PutBack(hosts) => each(run, hosts, "undrain", put_back),
        Job::Soak(hosts, _) => each(run, hosts, "soak", soak),
    };
    if let Job::Run(batch) = job {
        run.turn_has_ended(&batch.hosts);
    }
    results.into()
}

/// Into the record. Returns whether the host has answered.
pub fn read_receipt(run: &mut Run, host: &HostName) -> bool {
    let id = run.fleet[host];
    if run.answers(id) {
        run.world.edit_receipt(id, |_| {});
    }
    run.answers(id)
}

pub fn status_of(run: &Run, host: &HostName, basis: Basis) -> HostStatus {
    let record = &run.world.record;
    let Receipt {
        configured,
        is_withdrawn,
        mark,
    } = record.receipts.get(&run.fleet[host]).cloned().unwrap_or_default();
    let state = if is_withdrawn || mark.is_some() || record.taken_up.contains(host) {
        HostState::Unfinished
    } else if configured.is_none() {
        HostState::New
    } else {
        HostState::Current
    };
    let has_changes = configured
        .as_ref()
        .filter(|_| state == HostState::Current)
        .is_some_and(|(release, peers)| {
            let has_other_peers = *peers != run.world.peers(host, &run.fleet);
            match basis {
                Basis::Receipt => false,
                Basis::Watched => has_other_peers && run.world.exports.is_none(),
                Basis::Peers => has_other_peers,
                Basis::Exports { .. } => has_other_peers && run.world.exports.is_some(),
                Basis::Inputs => has_other_peers || *release != run.world.release,
            }
        });
    HostStatus {
        has_changes,
        is_queued: record.queued.contains(host),
        configured_at: configured.as_ref().map(|_| Moment::from_unix(Duration::ZERO)),
        availability: match mark {
            Some(Mark::Drained) => Availability::Drained,
            _ if is_withdrawn => Availability::Unfinished,
            Some(Mark::Changing) => Availability::PartlyDrained,
            None if configured.is_none() && record.taken_up.contains(host) => Availability::Drained,
            None if configured.is_none() => Availability::NeverConfigured,
            None => Availability::InService,
        },
        ..HostStatus::new(if has_changes { HostState::Outdated } else { state }, "")
    }
}

/// `work` returns whether the host has passed.
fn each(run: &mut Run, hosts: &[HostName], step: &str, work: impl Fn(&mut Run, &HostName) -> bool) -> Results {
    let mut results = Results::default();
    for host in hosts {
        let status = if work(run, host) { Status::Ok } else { Status::Failed };
        results.add(Outcome::new(host.clone(), step, status, ""));
    }
    results
}

fn check(run: &mut Run, host: &HostName) -> HostCheck {
    HostCheck {
        host: host.clone(),
        unreachable: (!read_receipt(run, host)).then(String::new),
        unhealthy: (run.steps_of(host).has_health_check && !run.is_healthy(host)).then(String::new),
        status: status_of(run, host, Basis::Receipt),
    }
}

fn passes_checks(run: &Run, host: &HostName) -> bool {
    run.answers(run.fleet[host]) && (!run.steps_of(host).has_health_check || run.is_healthy(host))
}

fn edit_receipt(run: &mut Run, host: &HostName, edit: impl FnOnce(&mut Receipt)) {
    run.world.edit_receipt(run.fleet[host], edit);
    run.may_be_killed();
}

fn set_in_pool(run: &mut Run, host: &HostName, is_in_pool: bool) {
    run.world.set_in_pool(run.fleet[host], is_in_pool);
    run.check_hosts_out_of_service();
    run.may_be_killed();
}

fn drain(run: &mut Run, host: &HostName) -> bool {
    if !run.answers(run.fleet[host]) {
        return false;
    }
    edit_receipt(run, host, |it| it.mark = it.mark.or(Some(Mark::Changing)));
    if run.faults.drain_fails_on.as_ref() == Some(host) {
        return false;
    }
    if run.serves(host) {
        run.only_drained.insert(host.clone());
    }
    set_in_pool(run, host, false);
    edit_receipt(run, host, |it| it.mark = Some(Mark::Drained));
    true
}

/// Where a host has no drain, this is what takes it out, and its steps are what put it back.
fn before_destroy(run: &mut Run, host: &HostName) -> bool {
    if !run.answers(run.fleet[host]) {
        return false;
    }
    if run.faults.guard_refuses.as_ref() == Some(host) {
        return false;
    }
    edit_receipt(run, host, |it| it.is_withdrawn = true);
    set_in_pool(run, host, false);
    true
}

fn work_on(run: &mut Run, host: &HostName) -> bool {
    *run.turns.entry(host.clone()).or_default() += 1;
    run.only_drained.remove(host);
    run.restarted.remove(&run.fleet[host]);
    let has_passed = run.answers(run.fleet[host])
        && match run.work {
            Work::Steps(_) => configure(run, host),
            Work::CommandInTurn => !run.faults.steps_fail_on.contains(host) && put_back(run, host),
            _ => !run.faults.steps_fail_on.contains(host),
        };
    if !has_passed {
        run.failed.insert(host.clone());
    }
    has_passed
}

fn configure(run: &mut Run, host: &HostName) -> bool {
    let has_drain = run.steps_of(host).has_drain;
    let is_new = run.world.machines[&run.fleet[host]].receipt == Receipt::default();
    run.world.record.taken_up.remove(host);
    run.world.record.queued.remove(host);
    edit_receipt(run, host, |it| {
        it.is_withdrawn = true;
        it.mark = it.mark.or((is_new && has_drain).then_some(Mark::Drained));
    });
    if run.faults.steps_fail_on.contains(host) {
        return false;
    }
    let configured = run.world.configure(host, &run.fleet);
    run.cured.insert(run.fleet[host]);
    if !has_drain {
        set_in_pool(run, host, true);
    }
    if !undrain(run, host) {
        return false;
    }
    edit_receipt(run, host, |it| {
        *it = Receipt {
            configured: Some(configured),
            ..Receipt::default()
        }
    });
    true
}

fn undrain(run: &mut Run, host: &HostName) -> bool {
    if !passes_checks(run, host) {
        return false;
    }
    if run.steps_of(host).has_drain {
        edit_receipt(run, host, |it| it.mark = Some(Mark::Changing));
        set_in_pool(run, host, true);
    }
    true
}

fn put_back(run: &mut Run, host: &HostName) -> bool {
    let has_passed = undrain(run, host);
    if has_passed {
        edit_receipt(run, host, |it| it.mark = None);
    }
    has_passed
}

fn soak(run: &mut Run, host: &HostName) -> bool {
    run.soaked.insert(host.clone());
    let is_withdrawn = run.answers(run.fleet[host]) && run.work != Work::CommandInTurn;
    if is_withdrawn {
        edit_receipt(run, host, |it| it.is_withdrawn = true);
    }
    if passes_checks(run, host) {
        edit_receipt(run, host, |it| it.is_withdrawn &= !is_withdrawn);
        return true;
    }
    run.failed.insert(host.clone());
    false
}
