//! One read of the fleet, with the connections to its hosts and what they have answered.

use std::cell::OnceCell;
use std::sync::Arc;

use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_tools::ssh::SharedConnections;
use tfleet_tools::tool::events::Report;
use tfleet_tools::tool::{Consent, Parallelism, Sessions, StepContext};

use super::course::Course;
use super::readiness::Readiness;
use crate::receipt::{Answers, InputReader};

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
}

pub struct ConnectedFleet<'a> {
    pub loaded: Arc<Loaded>,
    pub answers: Answers,
    /// Set once the fleet is to be configured, or compared with its receipts.
    pub inputs: Option<InputReader<'a>>,
    pub course: Course<'a>,
    pub sessions: Sessions,
    /// How many hosts the connections are for.
    pub hosts: usize,
    pub shared: OnceCell<Option<SharedConnections>>,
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

impl ConnectedFleet<'_> {
    pub fn new(loaded: &Arc<Loaded>) -> Result<Self> {
        Ok(Self {
            loaded: Arc::clone(loaded),
            answers: Answers::new()?,
            inputs: None,
            course: Course::default(),
            sessions: Sessions::default(),
            hosts: loaded.fleet.hosts.len(),
            shared: OnceCell::new(),
        })
    }

    pub fn hosts(&self, names: &[HostName]) -> Result<Vec<&Host>> {
        names.iter().map(|name| self.loaded.fleet.host(name)).collect()
    }
}
