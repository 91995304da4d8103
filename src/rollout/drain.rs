//! The `before-destroy` steps: they run on the hosts that a plan destroys or replaces, in the fleet as it is.

use std::collections::BTreeSet;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_base::{bail, shell};
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_model::fleet;
use tfleet_model::fleet::Host;
use tfleet_process as process;
use tfleet_process::DeferInterrupts;
use tfleet_tools::ssh::{Connector, SharedConnections};
use tfleet_tools::tool::diff::FleetDiff;
use tfleet_tools::tool::events::Results;
use tfleet_tools::tool::{Sessions, StepContext};

use super::change::{Change, ChangeOptions};
use super::pipeline::Pipeline;
use super::receipt::{AttemptStatus, Receipts};
use super::receipt_cache::ReceiptCache;
use super::steps::{Assignment, Step};
use super::wait::Readiness;
use super::{batches, preflight, wait};

/// These machines are not booting, so one that does not answer soon is not going to.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Drain<'a> {
    options: &'a ChangeOptions<'a>,
    state: &'a StateKey,
    before: &'a Loaded,
    steps: Vec<Assignment<'a>>,
    hosts: Vec<&'a Host>,
    /// Those that go without the steps.
    dead: Vec<&'a str>,
}

impl<'a> Drain<'a> {
    /// Checks what it can before the user is asked. `None` if there is nothing to run.
    pub fn of_plan(
        options: &'a ChangeOptions<'a>,
        change: &'a Change<'a>,
        diff: &FleetDiff,
        steps: &'a [Step],
    ) -> Result<Option<Self>> {
        let leaving = diff.leaving();
        for name in BTreeSet::from_iter(options.dead) {
            if leaving.contains(name.as_str()) {
                log::info!("{name} goes without any before-destroy step, since --dead names it");
            } else {
                log::warn!("--dead names `{name}`, and the plan neither destroys nor replaces such a host");
            }
        }
        Self::of_hosts(options, &change.workplace.state, change.before.as_ref(), leaving, steps)
    }

    pub fn of_hosts(
        options: &'a ChangeOptions<'a>,
        state: &'a StateKey,
        before: Option<&'a Loaded>,
        mut leaving: BTreeSet<&str>,
        steps: &'a [Step],
    ) -> Result<Option<Self>> {
        let mut dead = BTreeSet::from_iter(options.dead.iter().map(String::as_str));
        dead.retain(|name| before.is_none_or(|before| before.fleet.has_host(name)));
        leaving.retain(|name| !dead.contains(name));
        if steps.is_empty() || leaving.is_empty() {
            return Ok(None);
        }
        let Some(before) = before else {
            let names = Vec::from_iter(leaving);
            bail!("the before-destroy steps cannot run on {}, since the fleet cannot be read", first_few(&names);
                "fix the fleet first, or go without them: {}", dead_flag(&names));
        };
        let steps = Assignment::of_each(steps, before)?;
        for step in &steps {
            step.warn_if_idle();
        }
        let mut hosts = before.fleet.sorted();
        hosts.retain(|host| leaving.contains(&*host.name) && steps.iter().any(|step| step.is_for(host)));
        preflight::check_steps(options.project, &before.fleet, &steps, &hosts)?;
        Ok((!hosts.is_empty()).then_some(Self {
            options,
            state,
            before,
            steps,
            hosts,
            dead: dead.into_iter().collect(),
        }))
    }

    pub fn run(&self) -> Result<()> {
        let _deferred = DeferInterrupts::start()?;
        let results = self.work().map_err(|error| error.further_hint("nothing was applied"))?;
        if results.failed().next().is_none() && !process::interrupted() {
            log::info!(
                "the before-destroy steps passed on {}",
                first_few(&fleet::names(&self.hosts))
            );
            return Ok(());
        }
        let hint = format!("nothing was applied; {}", self.way_on(&results));
        results.conclude(self.options.report).map_err(|error| error.hint(hint))
    }

    fn way_on(&self, results: &Results) -> String {
        self.hint_for_silent_hosts(results)
            .unwrap_or_else(|| "run this again, or bring the hosts back with `tfleet configure --changed`".to_owned())
    }

    /// A host that answered and refused is not dead, and to skip its steps is what they are there to prevent.
    pub fn hint_for_silent_hosts(&self, results: &Results) -> Option<String> {
        let is_unreachable = |name: &&str| results.of(name).is_some_and(|result| result.last.step == wait::STEP);
        let unreachable: Vec<&str> = results.failed().filter(is_unreachable).collect();
        if unreachable.is_empty() || process::interrupted() {
            return None;
        }
        let flag = dead_flag(&[self.dead.as_slice(), &unreachable].concat());
        Some(format!("if a machine is dead already, go without its steps: {flag}"))
    }

    pub fn work(&self) -> Result<Results> {
        let project = self.options.project;
        Connector::new(project, &self.before.fleet).update_known_hosts()?;
        let shared = SharedConnections::open(project, self.hosts.len());
        let context = StepContext {
            shared: shared.as_ref(),
            sessions: Some(&Sessions::default()),
            ..StepContext::new(project, self.before, self.options.parallelism, self.options.report)
        };
        let mut receipts = Receipts::new(&context, ReceiptCache::open(project, self.state)?)?;
        let readiness = Readiness {
            deadline: LONGEST_WAIT.min(self.options.wait),
            cloud_init: Some(false),
        };
        let mut results = Results::from_iter(wait::wait(&context, &self.hosts, readiness, Some(&receipts)));
        // Nothing will be applied, so no other host should be taken out of service.
        if results.failed().next().is_some() {
            batches::skip(&context, &self.hosts, "another host did not answer", &mut results);
            return Ok(results);
        }
        let pipeline = Pipeline {
            context: &context,
            hosts: &self.hosts,
            is_selection: true,
            others: &receipts.others(&BTreeSet::new()),
            is_dry_run: false,
        };
        // If the apply fails, a drained host is still there, and must be configured again.
        let mut touched = self.hosts.clone();
        touched.retain(|host| self.steps.iter().any(|step| step.runs_on(host, &self.before.fleet)));
        results.extend(receipts.withdraw(&touched, &AttemptStatus::Drained)?);
        for step in &self.steps {
            pipeline.run(step, &mut results)?;
        }
        Ok(results)
    }
}

fn dead_flag(names: &[&str]) -> String {
    format!("add `--dead {}`", shell::quote_for_reading(&names.join(",")))
}
