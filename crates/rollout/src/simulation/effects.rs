//! The engine's effects, done to the fake world.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_model::outcome::Outcome;
use tfleet_model::{HostName, ResourceAddress};

use super::hosts;
use super::run::Run;
use super::terraform::{Plan, Verb};
use super::transcript::PlanCall;
use crate::changes::Changes;
use crate::effects::{Clock, Enrollment, Event, Hosts, Infrastructure, Operator, RecordStore, Workers};
use crate::job::{Job, JobResult};
use crate::observation::FleetView;
use crate::progress::Progress;
use crate::request::PlanRequest;
use crate::rollout::Rollout;
use crate::status::{Basis, HostStatus};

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
            run.turn_has_ended(&Vec::from_iter(run.fleet.keys().cloned()));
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
            run.check_apply(&plan.operations());
            run.restarted = plan
                .operations()
                .into_iter()
                .filter_map(|it| run.world.disrupted_by(it))
                .collect();
            for operation in plan.operations() {
                run.operations += 1;
                let fails = run.faults.apply_fails_at == Some(run.operations);
                if !fails || operation.0 == Verb::Create {
                    let gone = run
                        .world
                        .disrupted_by(operation)
                        .filter(|_| operation.0 == Verb::Delete);
                    run.world
                        .not_cleaned_up
                        .extend(gone.filter(|id| run.fleet.values().any(|it| it == id)));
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
            run.only_drained.clear();
            Ok(())
        })
    }

    fn still_has(&mut self, objects: &[ResourceAddress]) -> bool {
        let run = self.0.borrow();
        let mut instances = run.confirmed.iter().flat_map(|plan| &plan.instances);
        instances.all(|(&instance, planned)| {
            !objects.contains(&run.world.code.address(instance).into())
                || run.world.state.id_of(instance) == planned.before.as_ref().and_then(|it| it.id)
        })
    }
}

impl Hosts for Effects<'_, '_> {
    fn read_fleet(&self) -> Result<FleetView> {
        self.0.borrow_mut().effect(|run| {
            run.fleet = run.world.fleet();
            Ok(run.describe_fleet())
        })
    }

    fn probe(&self, hosts: &[HostName]) -> Result<BTreeMap<HostName, String>> {
        self.0.borrow_mut().effect(|run| {
            let silent = hosts.iter().filter(|host| !hosts::read_receipt(run, host));
            Ok(silent.map(|host| (host.clone(), "no answer".to_owned())).collect())
        })
    }

    fn statuses(&self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>> {
        let statuses = |run: &mut Run| {
            Ok(hosts
                .iter()
                .map(|(host, basis)| hosts::status_of(run, host, *basis))
                .collect())
        };
        self.0.borrow_mut().effect(statuses)
    }

    fn expect_departure(&self, hosts: &[HostName]) -> Result<()> {
        self.0.borrow_mut().record(|run| {
            run.world
                .record
                .departures
                .extend(hosts.iter().map(|host| run.fleet[host]))
        })
    }

    fn work(&self, job: &Job) -> Result<JobResult> {
        self.0.borrow().check_job(job);
        self.0.borrow_mut().effect(|run| Ok(hosts::work(run, job)))
    }
}

/// The jobs that are under way end in an order that the seed decides.
impl Workers for Effects<'_, '_> {
    fn start(&mut self, lane: usize, job: Job) {
        let mut run = self.0.borrow_mut();
        run.check_job(&job);
        run.jobs.push((lane, job));
    }

    fn next_to_end(&mut self) -> (usize, Result<JobResult>) {
        let run = &mut *self.0.borrow_mut();
        let (lane, job) = run.jobs.swap_remove(run.rng.usize(..run.jobs.len()));
        (lane, run.effect(|run| Ok(hosts::work(run, &job))))
    }
}

impl Enrollment for Effects<'_, '_> {
    fn update_servers(&self) -> Result<Vec<Outcome>> {
        self.0.borrow_mut().effect(|run| {
            run.world.enrolled = run.fleet.clone();
            Ok(Vec::new())
        })
    }
}

impl RecordStore for Effects<'_, '_> {
    fn confirm_lease(&mut self) -> Result<()> {
        self.0.borrow_mut().lease.confirm()
    }

    fn take_up(&mut self, hosts: &[HostName]) -> Result<()> {
        self.0
            .borrow_mut()
            .record(|run| run.world.record.taken_up.extend(hosts.iter().cloned()))
    }

    fn queue(&mut self, hosts: &[HostName]) -> Result<()> {
        self.0
            .borrow_mut()
            .record(|run| run.world.record.queued.extend(hosts.iter().cloned()))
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

    fn despite_interrupt(&self, work: &mut dyn FnMut()) {
        work();
    }

    fn report(&self, _: Event) {}
}

/// Only a pause takes time.
impl Clock for Effects<'_, '_> {
    fn elapsed(&self) -> Duration {
        Duration::from_secs(self.0.borrow().pauses)
    }
}
