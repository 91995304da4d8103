//! The engine's effects, done to the fake world.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Results, Status};

use super::run::Run;
use super::terraform::{Plan, Verb};
use super::transcript::PlanCall;
use super::world::Receipt;
use crate::changes::Changes;
use crate::effects::{BatchRequest, Enrollment, Event, Hosts, Infrastructure, Operator, Patience, RecordStore};
use crate::observation::{Basis, FleetHost, HostState, HostStatus};
use crate::progress::Progress;
use crate::request::PlanRequest;
use crate::rollout::{Rollout, Work};

#[derive(Clone, Copy)]
pub struct Effects<'a, 'r>(pub &'a RefCell<Run<'r>>);

impl Infrastructure for Effects<'_, '_> {
    fn plan(&mut self, request: &PlanRequest) -> Result<Changes> {
        self.0.borrow_mut().effect(|run| {
            let plan = Plan::new(&run.world.code, &run.world.state, &request.targets);
            let changes = Changes::of(&plan.shown(), &run.key);
            if run.keeps_history {
                run.plan_calls.push(PlanCall::new(request, &changes));
            }
            run.latest = Some(plan);
            Ok(changes)
        })
    }

    fn preview(&mut self, request: &PlanRequest) -> Result<Changes> {
        self.0.borrow_mut().effect(|run| {
            let plan = Plan::new(&run.world.code, &run.world.state, &request.targets);
            Ok(Changes::of(&plan.shown(), &run.key))
        })
    }

    fn apply(&mut self) -> Result<()> {
        self.0.borrow_mut().effect(|run| {
            let plan = run.latest.take().expect("a plan is applied only once");
            if let Some(call) = run.plan_calls.last_mut() {
                call.is_applied = true;
            }
            for operation in plan.operations() {
                run.check_operation(operation);
                run.operations += 1;
                let fails = run.faults.apply_fails_at == Some(run.operations);
                if !fails || operation.0 == Verb::Create {
                    run.world.perform(&plan.code, operation);
                }
                if fails {
                    if operation.0 == Verb::Create {
                        run.world.taint(operation.1);
                    }
                    bail!("Terraform fails");
                }
                run.check_hosts_out_of_service();
                run.may_be_killed();
            }
            Ok(())
        })
    }
}

impl Hosts for Effects<'_, '_> {
    fn read_fleet(&mut self) -> Result<Vec<FleetHost>> {
        self.0.borrow_mut().effect(|run| {
            run.fleet = run.world.fleet();
            Ok(run.describe_fleet())
        })
    }

    fn probe(&mut self, hosts: &[HostName]) -> Result<BTreeMap<HostName, String>> {
        self.0.borrow_mut().effect(|run| {
            let silent = hosts.iter().filter(|host| !run.read_receipt(host));
            Ok(silent.map(|host| (host.clone(), "no answer".to_owned())).collect())
        })
    }

    fn statuses(&mut self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>> {
        self.0.borrow_mut().effect(|run| {
            let states = hosts.iter().map(|(host, basis)| run.state_of(host, *basis));
            Ok(states.map(|state| HostStatus::new(state, "")).collect())
        })
    }

    fn wait(&mut self, hosts: &[HostName], _: Patience) -> Result<Results> {
        self.0.borrow_mut().effect(|run| {
            Ok(hosts
                .iter()
                .map(|host| outcome(host, "wait", run.read_receipt(host)))
                .collect())
        })
    }

    fn drain(&mut self, hosts: &[HostName]) -> Result<Results> {
        self.0.borrow_mut().effect(|run| {
            run.withdraw_receipts(hosts);
            Ok(hosts
                .iter()
                .map(|host| outcome(host, "drain", run.drain(host)))
                .collect())
        })
    }

    fn run(&mut self, batch: &BatchRequest) -> Result<Results> {
        self.0.borrow_mut().effect(|run| {
            run.check_batch(batch.hosts);
            if run.writes_receipts() {
                run.withdraw_receipts(batch.hosts);
            }
            Ok(batch
                .hosts
                .iter()
                .map(|host| outcome(host, "step", run.work_on(host)))
                .collect())
        })
    }
}

impl Enrollment for Effects<'_, '_> {
    fn update_servers(&mut self) -> Result<Vec<Outcome>> {
        self.0.borrow_mut().effect(|run| {
            run.world.enrolled = run.fleet.clone();
            Ok(Vec::new())
        })
    }
}

impl RecordStore for Effects<'_, '_> {
    fn take_up(&mut self, hosts: &[HostName]) -> Result<()> {
        self.0.borrow_mut().effect(|run| {
            run.world.clone.taken_up.extend(hosts.iter().cloned());
            Ok(())
        })
    }

    fn save(&mut self, _: &Rollout, progress: &Progress) -> Result<()> {
        self.0.borrow_mut().effect(|run| {
            run.actions.extend(progress.in_flight.clone());
            Ok(())
        })
    }
}

impl Operator for Effects<'_, '_> {
    fn has_interrupted(&self) -> bool {
        self.0.borrow().is_interrupted()
    }

    fn report(&self, _: Event) {}
}

impl Run<'_> {
    pub fn describe_fleet(&self) -> Vec<FleetHost> {
        let command = &self.scenario.command;
        let describe = |host: &HostName| FleetHost {
            name: host.clone(),
            is_selected: command.selects(host),
            has_drain: command.has_drain(host),
            has_other_vars: false,
        };
        self.fleet.keys().map(describe).collect()
    }

    fn writes_receipts(&self) -> bool {
        matches!(self.scenario.command.work, Work::Steps(_) | Work::Rolling)
    }

    /// Into the clone's record. Returns whether the host has answered.
    fn read_receipt(&mut self, host: &HostName) -> bool {
        let id = self.fleet[host];
        if self.answers(id) {
            self.world
                .clone
                .receipts
                .insert(id, self.world.machines[&id].receipt.clone());
        }
        self.answers(id)
    }

    fn state_of(&self, host: &HostName, basis: Basis) -> HostState {
        let record = &self.world.clone;
        let (release, peers) = match record.receipts.get(&self.fleet[host]) {
            None | Some(Receipt::None) => return HostState::New,
            Some(Receipt::Configured { release, peers }) if !record.taken_up.contains(host) => (release, peers),
            Some(_) => return HostState::Unfinished,
        };
        let has_other_peers = *peers != self.world.peers(host, &self.fleet);
        let is_outdated = match basis {
            Basis::Receipt => false,
            Basis::Peers => has_other_peers,
            Basis::Exports { .. } => has_other_peers && self.world.exports.is_some(),
            Basis::Inputs => has_other_peers || *release != self.world.release,
        };
        if is_outdated {
            HostState::Outdated
        } else {
            HostState::Current
        }
    }

    fn withdraw_receipts(&mut self, hosts: &[HostName]) {
        for host in hosts {
            if self.answers(self.fleet[host]) {
                self.world.write_receipt(self.fleet[host], Receipt::Withdrawn);
            }
        }
        self.may_be_killed();
    }

    /// Returns whether it has passed.
    fn drain(&mut self, host: &HostName) -> bool {
        let id = self.fleet[host];
        if !self.answers(id) || self.faults.drain_fails_on.as_ref() == Some(host) {
            return false;
        }
        if std::mem::take(&mut self.world.machines.get_mut(&id).unwrap().may_serve) {
            self.world.out_of_service.insert(host.clone());
        }
        self.check_hosts_out_of_service();
        self.may_be_killed();
        true
    }

    /// Returns whether it has passed.
    fn work_on(&mut self, host: &HostName) -> bool {
        *self.turns.entry(host.clone()).or_default() += 1;
        if !self.answers(self.fleet[host]) || self.faults.steps_fail_on.contains(host) {
            self.failed.insert(host.clone());
            return false;
        }
        if self.writes_receipts() {
            self.world.configure(host, &self.fleet);
            self.may_be_killed();
        }
        true
    }
}

fn outcome(host: &HostName, step: &str, has_passed: bool) -> Outcome {
    Outcome::new(
        host.clone(),
        step,
        if has_passed { Status::Ok } else { Status::Failed },
        "",
    )
}
