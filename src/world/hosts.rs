//! The hosts, as the engine works on them: over SSH, and through the tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_model::HostName;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::outcome::{Outcome, Results};
use tfleet_rollout::{Basis, BatchRequest, Enrollment, FleetHost, HostState, HostStatus, Hosts, Observation, Patience};
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::{Consent, StepContext};
use tfleet_tools::toolset;

use super::batch::Batch;
use super::course::Course;
use super::fleet::{ConnectedFleet, HostOptions};
use super::new_machines::AppliedPlan;
use super::readiness::Readiness;
use super::{drain, reminders, wait};
use crate::receipt::{AttemptStatus, CurrentExports, InputReader, ReceiptCache, Receipts, vars_of};
use crate::steps::choice::ChosenSteps;
use crate::steps::preflight;
use crate::steps::step::{Assignment, Steps};

/// A host that takes longer gets the whole wait.
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);

pub type OnBatch<'a> = &'a dyn Fn(&StepContext, &[&Host]) -> Result<Vec<Outcome>>;

/// What the selected hosts are given.
#[derive(Clone, Copy)]
pub enum Task<'a> {
    Nothing,
    /// They are only asked for their receipts, each within this time.
    Status(Duration),
    Command(OnBatch<'a>),
    DryRun(&'a ChosenSteps),
    Steps(&'a ChosenSteps),
}

/// Whether and how the fleet changes during the command.
pub enum Reload<'a> {
    Never,
    AfterApply(AppliedPlan<'a>),
    AfterDestroy,
}

pub struct RealHosts<'a> {
    options: HostOptions<'a>,
    steps: &'a Steps,
    task: Task<'a>,
    reload: Reload<'a>,
    cache: &'a ReceiptCache<'a>,
    /// The fleet as the command found it. An apply may be what makes it readable.
    first: Option<Arc<Loaded>>,
    fleet: Option<ConnectedFleet<'a>>,
    /// A plan's steps are checked before the question.
    are_steps_checked: bool,
}

impl<'a> RealHosts<'a> {
    pub fn new(
        options: HostOptions<'a>,
        steps: &'a Steps,
        task: Task<'a>,
        reload: Reload<'a>,
        cache: &'a ReceiptCache<'a>,
        first: Option<&Arc<Loaded>>,
    ) -> Result<Self> {
        Ok(Self {
            options,
            steps,
            task,
            are_steps_checked: !matches!(reload, Reload::Never),
            reload,
            cache,
            first: first.cloned(),
            fleet: first.map(ConnectedFleet::new).transpose()?,
        })
    }

    /// The fleet before any apply. No host is selected yet.
    pub fn first_observation(&self) -> Result<Observation> {
        match &self.first {
            Some(loaded) => Ok(Observation::of(self.describe(loaded, &[], None)?)),
            None => Ok(Observation::default()),
        }
    }

    /// The latest read.
    pub fn loaded(&self) -> Option<&Loaded> {
        Some(&self.fleet.as_ref()?.loaded)
    }

    /// Closes the connections. The next command on a host opens one anew.
    pub fn disconnect(&mut self) {
        if let Some(fleet) = &mut self.fleet {
            fleet.shared.take();
        }
    }

    /// Whether the steps could run. A run that finds nothing to do never needs them to.
    pub fn check_steps(&mut self) -> Result<()> {
        if let Task::DryRun(chosen) | Task::Steps(chosen) = self.task
            && !self.are_steps_checked
        {
            preflight::check_without_plan(self.options.project, &self.fleet()?.loaded, &chosen.steps)?;
            self.are_steps_checked = true;
        }
        Ok(())
    }

    /// Says which hosts are still not current after a run that passed.
    pub fn remind_of_outdated(&self, results: &Results, left_alone: &[HostName]) -> Result<()> {
        let fleet = self.fleet()?;
        let context = self.options.context(&fleet.loaded, None);
        let receipts = self.receipts(&context)?;
        reminders::of_hosts_left_alone(self.inputs()?, &receipts, &fleet.hosts(left_alone)?);
        if let Task::Steps(_) = self.task {
            let mut worked_on = Vec::from_iter(
                results
                    .hosts()
                    .filter_map(|it| fleet.loaded.fleet.hosts.get(&it.last.host)),
            );
            worked_on.sort_unstable_by_key(|host| &host.name);
            reminders::of_hosts_worked_on(self.inputs()?, &fleet.course, &receipts, &worked_on);
        }
        Ok(())
    }

    fn fleet(&self) -> Result<&ConnectedFleet<'a>> {
        self.fleet.as_ref().ok_or_else(|| error!("the fleet cannot be read"))
    }

    fn inputs(&self) -> Result<&InputReader<'a>> {
        self.fleet()?
            .inputs
            .as_ref()
            .ok_or_else(|| error!("the hosts' inputs are not read"))
    }

    fn is_rolling(&self) -> bool {
        self.options.project.flags().within_rollout && matches!(self.reload, Reload::AfterApply(_))
    }

    fn context(&self) -> Result<StepContext<'_>> {
        let (fleet, ssh) = (self.fleet()?, &self.options.project.settings().ssh);
        let shared = fleet.shared.get_or_init(|| match self.task {
            Task::Status(_) | Task::Command(_) => SharedConnections::to_jump_hosts(ssh, fleet.hosts),
            Task::Nothing | Task::DryRun(_) | Task::Steps(_) => SharedConnections::open(ssh, fleet.hosts),
        });
        Ok(StepContext {
            // Any other task neither undoes another run's work, nor is undone by it.
            sessions: matches!(self.task, Task::Nothing | Task::Steps(_)).then_some(&fleet.sessions),
            ..self.options.context(&fleet.loaded, shared.as_ref())
        })
    }

    fn receipts<'r>(&'r self, context: &'r StepContext) -> Result<Receipts<'r>> {
        Ok(Receipts::new(context, self.cache, &self.fleet()?.answers))
    }

    fn load(&self) -> Result<Option<Arc<Loaded>>> {
        let project = self.options.project;
        match &self.reload {
            Reload::Never => Ok(self.first.clone()),
            Reload::AfterApply(applied) => Ok(Some(Arc::new(applied.load_fleet(project, self.options.target)?))),
            // No error in the fleet may stand in the way of its end.
            Reload::AfterDestroy if self.first.is_none() => Ok(None),
            Reload::AfterDestroy => {
                let mut after = toolset::load_fleet(
                    project,
                    Needs {
                        may_be_new: true,
                        ..Needs::SSH
                    },
                )?;
                if toolset::has_server(project, &after) {
                    toolset::prepare_to_connect(project, &mut after, None)?;
                }
                Ok(Some(Arc::new(after)))
            }
        }
    }

    fn select<'l>(&self, loaded: &'l Loaded, course: &Course) -> Result<Vec<&'l Host>> {
        let selected = match loaded.select(self.options.target) {
            // The target was checked against the whole plan, and may match nothing until a later stage.
            Err(error) if self.is_rolling() && error.kind == ErrorKind::NoMatch => Vec::new(),
            selected => selected?,
        };
        match self.task {
            Task::DryRun(_) | Task::Steps(_) if !self.is_rolling() => course.keep_those_with_steps(selected),
            _ => Ok(selected),
        }
    }

    /// `selected` is sorted.
    fn describe(&self, loaded: &Loaded, selected: &[&Host], earlier: Option<&Fleet>) -> Result<Vec<FleetHost>> {
        let drains = match self.reload {
            Reload::Never => Vec::new(),
            _ => Assignment::of_each(&self.steps.before_destroy, loaded)?,
        };
        let mut hosts = Vec::new();
        for host in loaded.fleet.hosts.values() {
            hosts.push(FleetHost {
                name: host.name.clone(),
                is_selected: selected.binary_search_by(|it| it.name.cmp(&host.name)).is_ok(),
                has_drain: drains.iter().any(|drain| drain.is_for(host)),
                has_other_vars: earlier.is_some_and(|earlier| has_other_vars(earlier, &loaded.fleet, host)),
            });
        }
        Ok(hosts)
    }

    /// Brings this clone's record up to what other clones have done.
    fn cache_answers(&self, receipts: &Receipts, hosts: &[&Host]) -> Result<()> {
        if let Task::Steps(_) = self.task {
            receipts.cache_answers(hosts);
            self.cache.save()?;
        }
        Ok(())
    }
}

impl Hosts for RealHosts<'_> {
    fn read_fleet(&mut self) -> Result<Vec<FleetHost>> {
        self.disconnect();
        let Some(loaded) = self.load()? else {
            return Ok(Vec::new());
        };
        let mut fleet = ConnectedFleet::new(&loaded)?;
        if let Task::DryRun(chosen) | Task::Steps(chosen) = self.task {
            fleet.course = Course::new(chosen, &loaded)?;
        }
        let selected = self.select(&loaded, &fleet.course)?;
        fleet.hosts = selected.len();
        if matches!(self.task, Task::Status(_) | Task::DryRun(_) | Task::Steps(_)) {
            fleet.inputs = Some(InputReader::new(
                self.options.project,
                Arc::clone(&loaded),
                &self.steps.configure,
            )?);
        }
        if matches!(self.task, Task::Nothing | Task::Steps(_)) {
            self.cache.forget_departed(&loaded.fleet);
            self.cache.save()?;
        }
        let earlier = self.loaded().filter(|_| self.is_rolling());
        let hosts = self.describe(&loaded, &selected, earlier.map(|it| &it.fleet))?;
        self.fleet = Some(fleet);
        Ok(hosts)
    }

    fn probe(&mut self, hosts: &[HostName]) -> Result<BTreeMap<HostName, String>> {
        let timeout = match self.task {
            Task::Status(timeout) => timeout,
            _ if self.is_rolling() => TIME_TO_ANSWER,
            _ => TIME_TO_ANSWER.min(self.options.readiness.deadline.max(wait::SHORTEST_TRY)),
        };
        let (hosts, context) = (self.fleet()?.hosts(hosts)?, self.context()?);
        let receipts = self.receipts(&context)?;
        let unreachable = receipts.probe(&hosts, timeout)?;
        self.cache_answers(&receipts, &hosts)?;
        Ok(unreachable)
    }

    fn statuses(&mut self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>> {
        let (fleet, context) = (self.fleet()?, self.context()?);
        let receipts = self.receipts(&context)?;
        let exports = fleet.inputs.as_ref().map(CurrentExports::read).transpose()?;
        let mut statuses = Vec::new();
        for (name, basis) in hosts {
            let host = fleet.loaded.fleet.host(name)?;
            let mut status = receipts.status(host, |then| match &exports {
                Some(exports) => exports.changes_by(*basis, host, then),
                None => Vec::new(),
            });
            if status.state == HostState::Unfinished
                && let Some(failed) = receipts.failed_step(host)
            {
                status.has_failed_drain = self.steps.before_destroy.iter().any(|step| step.name == failed);
            }
            statuses.push(status);
        }
        Ok(statuses)
    }

    fn wait(&mut self, hosts: &[HostName], patience: Patience) -> Result<Results> {
        self.check_steps()?;
        let (hosts, context) = (self.fleet()?.hosts(hosts)?, self.context()?);
        let receipts = self.receipts(&context)?;
        let readiness = match patience {
            Patience::UntilBooted => self.options.readiness,
            Patience::Brief => Readiness::of_running_machine(self.options.readiness.deadline),
        };
        let outcomes = wait::wait(&context, &hosts, readiness, Some(&receipts));
        self.cache_answers(&receipts, &hosts)?;
        if patience == Patience::UntilBooted && matches!(self.task, Task::Steps(_)) {
            reminders::of_hosts_without_receipts(&receipts, &hosts);
        }
        Ok(Results::from_iter(outcomes))
    }

    fn drain(&mut self, hosts: &[HostName]) -> Result<Results> {
        let context = self.context()?;
        let results = drain::run(
            &context,
            &self.receipts(&context)?,
            &self.steps.before_destroy,
            &self.fleet()?.hosts(hosts)?,
        );
        self.disconnect();
        results
    }

    fn run(&mut self, request: &BatchRequest) -> Result<Results> {
        let (fleet, context) = (self.fleet()?, self.context()?);
        let hosts = fleet.hosts(request.hosts)?;
        if let Task::Command(on_batch) = self.task {
            return Ok(Results::from_iter(on_batch(&context, &hosts)?));
        }
        let batch = Batch {
            context: &context,
            course: &fleet.course,
            reader: self.inputs()?,
            receipts: &self.receipts(&context)?,
            request,
            hosts: &hosts,
            is_selection: self.options.target.is_some() || !request.is_last_of_all,
        };
        match self.task {
            Task::Steps(_) => batch.run(),
            _ => batch.dry_run(),
        }
    }
}

impl Enrollment for RealHosts<'_> {
    fn update_servers(&mut self) -> Result<Vec<Outcome>> {
        self.disconnect();
        let Some(loaded) = self.loaded() else {
            return Ok(Vec::new());
        };
        let shared = SharedConnections::to_jump_hosts(&self.options.project.settings().ssh, loaded.fleet.hosts.len());
        let context = self.options.context(loaded, shared.as_ref());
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
            let receipts = self.receipts(&context)?;
            receipts.probe(&hosts, TIME_TO_ANSWER)?;
            receipts.withdraw(&hosts, &AttemptStatus::Failed { step })?;
        }
        Ok(failures)
    }
}

fn has_other_vars(earlier: &Fleet, now: &Fleet, host: &Host) -> bool {
    let Some(old) = earlier.hosts.get(&host.name) else {
        return false;
    };
    let [then, now] = [(earlier, old), (now, host)].map(|(fleet, host)| vars_of(fleet, host));
    !then
        .iter()
        .map(|it| (&it.key, &it.value))
        .eq(now.iter().map(|it| (&it.key, &it.value)))
}
