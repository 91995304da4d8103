//! The hosts, as the engine works on them: over SSH, and through the tools.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::files::Scratch;
use tfleet_base::parallel::lock;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_model::fleet::{self, Host};
use tfleet_model::outcome::{Outcome, Results};
use tfleet_process as process;
use tfleet_rollout::{Basis, Enrollment, FleetView, HostStatus, Hosts, Job, JobResult, Patience};
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::{Consent, StepContext};
use tfleet_tools::toolset;

use super::batch::Batch;
use super::course::Course;
use super::fleet::{ConnectedFleet, HostOptions, OnHosts};
use super::health::TIME_TO_ANSWER;
use super::readiness::Readiness;
use super::task::{Reload, Task};
use super::{destroy, health, reminders, service, view, wait};
use crate::receipt::{AttemptStatus, Comparison, InputReader, Receipts, RecordedReceipts, Verdict};
use crate::steps::preflight;
use crate::steps::step::Steps;

pub struct RealHosts<'a> {
    pub options: HostOptions<'a>,
    /// Whether a plan is applied in stages, between which the target may match nothing.
    pub is_in_stages: bool,
    /// The only hosts that a command is for, of those that the target matches.
    pub only: Option<BTreeSet<HostName>>,
    steps: &'a Steps,
    task: Task<'a>,
    reload: Reload<'a>,
    recorded: &'a RecordedReceipts<'a>,
    /// The fleet as the command found it. An apply may be what makes it readable.
    first: Option<Arc<Loaded>>,
    fleet: RwLock<Option<ConnectedFleet<'a>>>,
    /// A plan's steps are checked before the question.
    are_steps_checked: AtomicBool,
    /// The hosts whose machines the latest apply destroys.
    departing: Mutex<BTreeSet<HostName>>,
    /// What a step keeps from one batch for the next.
    scratch: Mutex<Option<Scratch>>,
}

impl<'a> RealHosts<'a> {
    pub fn new(
        options: HostOptions<'a>,
        steps: &'a Steps,
        task: Task<'a>,
        reload: Reload<'a>,
        recorded: &'a RecordedReceipts<'a>,
        first: Option<&Arc<Loaded>>,
    ) -> Result<Self> {
        Ok(Self {
            options,
            is_in_stages: false,
            only: None,
            steps,
            task,
            are_steps_checked: AtomicBool::new(!matches!(reload, Reload::Never)),
            reload,
            recorded,
            first: first.cloned(),
            fleet: RwLock::new(first.map(|loaded| ConnectedFleet::new(loaded, steps)).transpose()?),
            departing: Mutex::default(),
            scratch: Mutex::default(),
        })
    }

    /// The latest read.
    pub fn loaded(&self) -> Option<Arc<Loaded>> {
        let fleet = self.fleet.read().unwrap_or_else(PoisonError::into_inner);
        Some(Arc::clone(&fleet.as_ref()?.loaded))
    }

    /// Closes the connections. The next command on a host opens one anew.
    pub fn disconnect(&self) {
        if let Some(fleet) = &mut *self.fleet_to_change() {
            fleet.shared.take();
        }
    }

    /// Whether the steps could run. A run that finds nothing to do never needs them to.
    pub fn check_steps(&self) -> Result<()> {
        let chosen = match self.task {
            Task::DryRun(chosen) | Task::Steps(chosen) => &chosen.steps[..],
            Task::InTurn(_) => &[],
            Task::Nothing | Task::Status(_) | Task::Command(_) => return Ok(()),
        };
        match self.loaded() {
            Some(loaded) if !self.are_steps_checked.swap(true, Ordering::Relaxed) => {
                preflight::check_without_plan(self.options.project, &loaded, self.steps, chosen)
            }
            _ => Ok(()),
        }
    }

    /// Says which hosts are still not current after a run that passed.
    pub fn remind_of_outdated(&self, results: &Results, left_alone: &[HostName]) -> Result<()> {
        self.on_hosts(|on| {
            let (fleet, reader) = (on.fleet, on.fleet.reader()?);
            reminders::of_hosts_left_alone(reader, on.receipts, &fleet.hosts(left_alone)?)?;
            if let Task::Steps(_) = self.task {
                let worked_on = results
                    .hosts()
                    .filter_map(|it| fleet.loaded.fleet.hosts.get(&it.last.host));
                reminders::of_hosts_worked_on(reader, &fleet.course, on.receipts, &fleet::sorted(worked_on));
            }
            Ok(())
        })
    }

    /// Whether every host that has a step is up to date, by what the run and the record know. It contacts none.
    pub fn are_all_current(&self) -> bool {
        let judged = self.on_hosts(|on| {
            let (reader, mut hosts) = (on.fleet.reader()?, on.fleet.loaded.fleet.sorted());
            hosts.retain(|host| !reader.steps_of(host).is_empty());
            let statuses = on.receipts.statuses(&Comparison::new(reader)?, &hosts);
            Ok(statuses.iter().all(|status| status.state.is_up_to_date()))
        });
        judged.unwrap_or(false)
    }

    /// For a run that has stopped. It contacts no host.
    pub(super) fn remind_of_drained(&self) {
        let reminded = self.on_hosts(|on| {
            reminders::of_drained_hosts(on.receipts, &on.fleet.loaded.fleet.sorted());
            Ok(())
        });
        // The run's own failure is what the user must hear of.
        drop(reminded);
    }

    /// Does some work with the latest read of the fleet, and its connections.
    pub fn on_hosts<T>(&self, work: impl FnOnce(OnHosts) -> Result<T>) -> Result<T> {
        let fleet = self.fleet.read().unwrap_or_else(PoisonError::into_inner);
        let fleet = fleet.as_ref().ok_or_else(|| error!("the fleet cannot be read"))?;
        let ssh = &self.options.project.settings().ssh;
        let shared = fleet.shared.get_or_init(|| match self.task {
            Task::Status(_) | Task::Command(_) => SharedConnections::to_jump_hosts(ssh, fleet.hosts),
            _ => SharedConnections::open(ssh, fleet.hosts),
        });
        let context = &StepContext {
            sessions: self.task.takes_turns().then_some(&fleet.sessions),
            run_scratch: Some(&self.scratch),
            ..self.options.context(&fleet.loaded, shared.as_ref())
        };
        let receipts = &Receipts::new(context, self.recorded, &fleet.answers);
        work(OnHosts {
            fleet,
            context,
            receipts,
            recorded: self.recorded,
        })
    }

    fn fleet_to_change(&self) -> RwLockWriteGuard<'_, Option<ConnectedFleet<'a>>> {
        self.fleet.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sorted.
    fn select<'l>(&self, loaded: &'l Loaded, course: &Course) -> Result<Vec<&'l Host>> {
        let mut selected = match loaded.select(self.options.target) {
            // The target was checked against the whole plan, and may match nothing until a later stage.
            Err(error) if self.is_in_stages && error.kind == ErrorKind::NoMatch => Vec::new(),
            selected => selected?,
        };
        selected.retain(|host| self.only.as_ref().is_none_or(|only| only.contains(&host.name)));
        if matches!(self.task, Task::DryRun(_) | Task::Steps(_)) && !self.is_in_stages {
            course.warn_of_idle_steps();
        }
        course.keep_those_with_steps(selected)
    }

    fn time_to_answer(&self) -> Duration {
        match self.task {
            Task::Status(timeout) => timeout,
            _ if self.is_in_stages => TIME_TO_ANSWER,
            _ => TIME_TO_ANSWER.min(self.options.readiness.deadline.max(wait::SHORTEST_TRY)),
        }
    }

    /// Gives the record what the hosts have shown: their keys, before they are sent any secret, and their receipts.
    fn record_answers(&self, on: OnHosts, hosts: &[&Host]) -> Result<()> {
        if self.task.takes_turns() && self.recorded.has_begun() {
            on.context.connector().share_keys(&on.fleet.loaded.team)?;
        }
        if let Task::Steps(_) = self.task {
            on.receipts.record_answers(hosts)?;
            self.recorded.save()?;
        }
        Ok(())
    }

    fn wait(&self, on: OnHosts, hosts: &[&Host], patience: Patience) -> Result<Results> {
        let readiness = match patience {
            Patience::UntilBooted => self.options.readiness,
            Patience::Brief => Readiness::of_running_machine(self.options.readiness.deadline),
        };
        let outcomes = wait::wait(on.context, hosts, readiness, Some(on.receipts));
        self.record_answers(on, hosts)?;

        Ok(Results::from_iter(outcomes))
    }

    fn run(&self, on: OnHosts, request: &tfleet_rollout::Batch) -> Result<Results> {
        let hosts = on.fleet.hosts(&request.hosts)?;
        let batch = || -> Result<Batch> {
            let is_selection = self.options.target.is_some() || self.only.is_some() || !request.is_last_of_all;
            Ok(Batch {
                on,
                reader: on.fleet.reader()?,
                request,
                hosts: &hosts,
                is_selection,
            })
        };
        match self.task {
            Task::Command(on_batch) => Ok(Results::from_iter(on_batch(on.context, &hosts)?)),
            Task::InTurn(command) => {
                let mut results = Results::from_iter((command.on_batch)(on.context, &hosts)?);
                let restarted = if command.restarts { &request.hosts[..] } else { &[] };
                service::end_turn_of_command(on, &hosts, restarted, &mut results)?;
                Ok(results)
            }
            Task::Steps(_) => batch()?.run(),
            _ => batch()?.dry_run(),
        }
    }

    /// A host is not current until its release has passed the soak, so that a run which is stopped leaves that to the next.
    fn soak(&self, on: OnHosts, hosts: &[&Host], time: Duration) -> Result<Results> {
        let Task::Steps(_) = self.task else {
            return health::soak(on, hosts, time);
        };
        let earlier = Vec::from_iter(hosts.iter().map(|&host| (host, on.receipts.receipt_of(host))));
        let mut results = Results::from_iter(on.receipts.withdraw(hosts, &AttemptStatus::Started)?);
        results.absorb(health::soak(on, hosts, time)?);

        let (mut passed, mut failed) = (Vec::new(), Vec::new());
        for (host, receipt) in earlier {
            match results.of(&host.name).filter(|it| it.last.has_failed()) {
                Some(result) => failed.push((
                    host,
                    Verdict::Stopped(AttemptStatus::Failed {
                        step: result.last.step.clone(),
                    }),
                )),
                None => passed.push((host, receipt)),
            }
        }
        results.extend(on.receipts.rewrite(passed)?);
        results.extend(on.receipts.record(failed)?);
        Ok(results)
    }
}

impl Hosts for RealHosts<'_> {
    fn read_fleet(&self) -> Result<FleetView> {
        self.disconnect();
        let (project, first) = (self.options.project, self.first.as_ref());
        let Some(loaded) = self.reload.load(project, self.options.target, first)? else {
            return Ok(FleetView::default());
        };
        let mut fleet = ConnectedFleet::new(&loaded, self.steps)?;
        if let Task::DryRun(chosen) | Task::Steps(chosen) = self.task {
            fleet.course = Course::new(chosen, &loaded)?;
        }
        let selected = self.select(&loaded, &fleet.course)?;
        fleet.hosts = selected.len();
        let mut view = view::of(
            &loaded,
            &fleet.service,
            self.recorded,
            self.task.budgets(project.settings()),
        )?;
        let checks_watchers = matches!(self.task, Task::InTurn(_)) && !view.watches.is_empty();
        if checks_watchers || matches!(self.task, Task::Status(_) | Task::DryRun(_) | Task::Steps(_)) {
            fleet.inputs = Some(InputReader::new(project, Arc::clone(&loaded), self.steps)?);
        }
        if matches!(self.task, Task::Nothing | Task::Steps(_)) && project.reads_whole_fleet() && loaded.is_fresh {
            self.recorded.forget_departed(&loaded.fleet);
            self.recorded.save()?;
        }

        for (seen, host) in view.hosts.iter_mut().zip(loaded.fleet.hosts.values()) {
            seen.is_selected = selected.binary_search_by(|it| it.name.cmp(&host.name)).is_ok();
            seen.is_on_old_machine = self.reload.has_kept_machine_of(host, first);
        }
        *self.fleet_to_change() = Some(fleet);
        Ok(view)
    }

    fn probe(&self, hosts: &[HostName]) -> Result<BTreeMap<HostName, String>> {
        self.on_hosts(|on| {
            let hosts = on.fleet.hosts(hosts)?;
            let unreachable = on.receipts.probe(&hosts, self.time_to_answer())?;
            self.record_answers(on, &hosts)?;
            Ok(unreachable)
        })
    }

    fn statuses(&self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>> {
        self.on_hosts(|on| {
            let comparison = on.fleet.inputs.as_ref().map(Comparison::new).transpose()?;
            let in_full = hosts.iter().filter(|(_, basis)| *basis == Basis::Inputs);
            let in_full = Vec::from_iter(in_full.filter_map(|(name, _)| on.fleet.loaded.fleet.hosts.get(name)));
            comparison
                .iter()
                .for_each(|it| it.prepare(&on.receipts.inputs_of_finished(&in_full)));
            let mut statuses = Vec::new();
            for (name, basis) in hosts {
                let host = on.fleet.loaded.fleet.host(name)?;
                let is_undone = *basis == Basis::Inputs
                    && self
                        .options
                        .undone
                        .has_reached(host, on.receipts.receipt_of(host).run());
                let status = on.receipts.status(host, |then| match &comparison {
                    _ if is_undone => vec!["a later revision has run on it".to_owned()],
                    Some(comparison) => comparison.changes_by(*basis, host, then),
                    None => Vec::new(),
                });
                statuses.push(health::with_steps(on, host, status));
            }
            Ok(statuses)
        })
    }

    fn expect_departure(&self, names: &[HostName]) -> Result<()> {
        self.disconnect();
        if self.steps.after_destroy.is_empty() || self.loaded().is_none() {
            return Ok(());
        }
        *lock(&self.departing) = names.iter().cloned().collect();
        self.on_hosts(|on| {
            let hosts = Vec::from_iter(names.iter().filter_map(|name| on.fleet.loaded.fleet.hosts.get(name)));
            destroy::expect(on, &hosts, |host| self.reload.objects_that_end(host))
        })
    }

    fn work(&self, job: &Job) -> Result<JobResult> {
        match job {
            Job::Wait(..) => self.check_steps()?,
            Job::AfterDestroy if self.loaded().is_none() => return Ok(JobResult::default()),
            _ => {}
        }
        self.on_hosts(|on| {
            let results = match job {
                Job::Check(hosts) => {
                    let checks = health::check(on, &on.fleet.hosts(hosts)?, self.time_to_answer())?;
                    return Ok(JobResult {
                        checks,
                        ..JobResult::default()
                    });
                }
                Job::Pause(_) => {
                    process::sleep_until(Instant::now() + health::BETWEEN_CHECKS.min(self.options.readiness.deadline));
                    Results::default()
                }
                Job::Wait(hosts, patience) => self.wait(on, &on.fleet.hosts(hosts)?, *patience)?,
                Job::Drain { hosts, best_effort } => service::drain(on, &on.fleet.hosts(hosts)?, best_effort)?,
                Job::BeforeDestroy(hosts) => destroy::before(on, &on.fleet.hosts(hosts)?)?,
                Job::AfterDestroy => destroy::after(on, &std::mem::take(&mut lock(&self.departing)))?,
                Job::Run(batch) => self.run(on, batch)?,
                Job::PutBack(hosts) => service::put_back(on, &on.fleet.hosts(hosts)?)?,
                Job::Soak(hosts, time) => self.soak(on, &on.fleet.hosts(hosts)?, *time)?,
            };
            Ok(results.into())
        })
    }
}

impl Enrollment for RealHosts<'_> {
    fn update_servers(&self) -> Result<Vec<Outcome>> {
        self.disconnect();
        let Some(loaded) = self.loaded() else {
            return Ok(Vec::new());
        };
        let shared = SharedConnections::to_jump_hosts(&self.options.project.settings().ssh, loaded.fleet.hosts.len());
        let context = self.options.context(&loaded, shared.as_ref());
        if let (Reload::AfterDestroy, Some(before)) = (&self.reload, &self.first) {
            let gone = before.fleet.hosts.keys().filter(|name| !loaded.fleet.has_host(name));
            let consent = Consent {
                given_for: &gone.cloned().collect(),
                ..self.options.consent
            };
            let before = StepContext {
                consent,
                ..self.options.context(before, None)
            };
            return toolset::update_servers(&StepContext { consent, ..context }, Some(&before));
        }
        let failures = toolset::update_servers(&context, None)?;
        if let Some(step) = failures.first().map(|failure| failure.step.clone()) {
            let hosts = Vec::from_iter(failures.iter().filter_map(|it| loaded.fleet.hosts.get(&it.host)));
            self.on_hosts(|on| {
                on.receipts.probe(&hosts, TIME_TO_ANSWER)?;
                on.receipts.withdraw(&hosts, &AttemptStatus::Failed { step })
            })?;
        }
        Ok(failures)
    }
}
