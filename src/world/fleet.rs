//! One read of the fleet, with the connections to its hosts and what they have answered.

use std::sync::{Arc, OnceLock};

use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Results;
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::events::Report;
use tfleet_tools::tool::{Consent, Others, Parallelism, Sessions, StepContext};

use super::course::Course;
use super::readiness::Readiness;
use crate::receipt::{Answers, InputReader, Receipts, RecordedReceipts};
use crate::steps::pipeline::Pipeline;
use crate::steps::service::ServiceSteps;
use crate::steps::step::{Assignment, Steps};
use crate::team::Undone;

/// How a command works on hosts.
#[derive(Clone, Copy)]
pub struct HostOptions<'a> {
    pub project: &'a Project,
    pub target: Option<Target<'a>>,
    pub parallelism: Parallelism,
    pub readiness: Readiness,
    pub shows_diffs: bool,
    pub report: Report<'a>,
    pub consent: Consent<'a>,
    pub undone: Undone<'a>,
}

pub struct ConnectedFleet<'a> {
    pub loaded: Arc<Loaded>,
    pub answers: Answers,
    /// Set once the fleet is to be configured, or compared with its receipts.
    pub inputs: Option<InputReader<'a>>,
    pub course: Course<'a>,
    pub service: ServiceSteps<'a>,
    pub sessions: Sessions,
    /// How many hosts the connections are for.
    pub hosts: usize,
    pub shared: OnceLock<Option<SharedConnections>>,
}

impl<'a> HostOptions<'a> {
    /// As the settings alone have them.
    pub fn new(project: &'a Project, report: Report<'a>) -> Self {
        Self {
            project,
            target: None,
            parallelism: Parallelism::new(&project.settings().ssh, None),
            readiness: Readiness::of(&project.settings().ssh),
            shows_diffs: false,
            report,
            consent: Consent::never_given(),
            undone: Undone::default(),
        }
    }

    pub fn context<'b>(&'b self, loaded: &'b Loaded, shared: Option<&'b SharedConnections>) -> StepContext<'b> {
        StepContext {
            shared,
            wait: self.readiness.deadline,
            consent: self.consent,
            shows_diffs: self.shows_diffs,
            ..StepContext::new(self.project, loaded, self.parallelism, self.report)
        }
    }
}

impl<'a> ConnectedFleet<'a> {
    pub fn new(loaded: &Arc<Loaded>, steps: &'a Steps) -> Result<Self> {
        Ok(Self {
            service: ServiceSteps::of(steps, loaded)?,
            loaded: Arc::clone(loaded),
            answers: Answers::new()?,
            inputs: None,
            course: Course::default(),
            sessions: Sessions::default(),
            hosts: loaded.fleet.hosts.len(),
            shared: OnceLock::new(),
        })
    }

    pub fn reader(&self) -> Result<&InputReader<'a>> {
        self.inputs
            .as_ref()
            .ok_or_else(|| error!("the hosts' inputs are not read"))
    }

    pub fn hosts(&self, names: &[HostName]) -> Result<Vec<&Host>> {
        names.iter().map(|name| self.loaded.fleet.host(name)).collect()
    }
}

/// What a job on some hosts works with.
#[derive(Clone, Copy)]
pub struct OnHosts<'a> {
    pub fleet: &'a ConnectedFleet<'a>,
    pub context: &'a StepContext<'a>,
    pub receipts: &'a Receipts<'a>,
    pub recorded: &'a RecordedReceipts<'a>,
}

impl OnHosts<'_> {
    /// Runs steps that have no part in a host's configuration.
    pub fn run(&self, steps: &[Assignment], hosts: &[&Host], results: &mut Results) -> Result<()> {
        let has_collector = steps.iter().any(|it| it.step.action.collector().is_some());
        let others = if has_collector {
            self.receipts.others(&[])
        } else {
            Others::default()
        };
        let pipeline = Pipeline {
            context: self.context,
            hosts,
            is_selection: true,
            others: &others,
            is_dry_run: false,
        };
        pipeline.run_side_by_side(steps, results)
    }

    /// Those that any of the steps runs on, and that have not failed.
    pub fn passing_with<'h>(&self, steps: &[Assignment], hosts: &[&'h Host], results: &Results) -> Vec<&'h Host> {
        let has_any = |host: &&Host| steps.iter().any(|step| step.runs_on(host, &self.fleet.loaded.fleet));
        hosts
            .iter()
            .copied()
            .filter(|host| has_any(host) && !results.has_failed(&host.name))
            .collect()
    }
}
