//! All that the engine does to the outside. The binary implements these traits with real programs, and the simulation
//! with a model of them.

use std::collections::BTreeMap;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_model::outcome::Outcome;
use tfleet_model::{HostName, ResourceAddress};

use crate::budget::Shortage;
use crate::changes::Changes;
use crate::job::{Job, JobResult};
use crate::observation::{FleetView, Observation};
use crate::progress::Progress;
use crate::request::PlanRequest;
use crate::rollout::Rollout;
use crate::status::{Basis, HostStatus};

pub struct World<'a> {
    /// `None` for a rollout that applies nothing.
    pub infrastructure: Option<&'a mut dyn Infrastructure>,
    pub hosts: &'a dyn Hosts,
    pub workers: &'a mut dyn Workers,
    pub enrollment: &'a dyn Enrollment,
    pub records: &'a mut dyn RecordStore,
    pub operator: &'a dyn Operator,
    pub clock: &'a dyn Clock,
}

/// Terraform, in the folder that the confirmed plan was made in.
pub trait Infrastructure {
    fn plan(&mut self, request: &PlanRequest) -> Result<Changes>;

    /// The same for a plan that is never applied.
    fn preview(&mut self, request: &PlanRequest) -> Result<Changes>;

    /// Applies the plan that was asked for last, or else the confirmed one.
    fn apply(&mut self) -> Result<()>;

    /// Whether the state certainly still has these objects as the confirmed plan found them, after an apply has failed.
    fn still_has(&mut self, objects: &[ResourceAddress]) -> bool;
}

/// An error of these is the command's own. What fails on one host is that host's outcome.
pub trait Hosts {
    /// The fleet as it is now. The other methods are given hosts of the latest read.
    fn read_fleet(&self) -> Result<FleetView>;

    /// Asks each host once for its receipt. Returns why those that did not answer did not.
    fn probe(&self, hosts: &[HostName]) -> Result<BTreeMap<HostName, String>>;

    /// One for each host, from the receipt that it last showed, or else from the record. It contacts none.
    fn statuses(&self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>>;

    /// Notes that these hosts' machines are about to go, so that no kill loses their `after-destroy` steps.
    fn expect_departure(&self, hosts: &[HostName]) -> Result<()>;

    fn work(&self, job: &Job) -> Result<JobResult>;
}

/// Does [`Hosts::work`] for several lanes at once.
pub trait Workers {
    /// The lane has no other job.
    fn start(&mut self, lane: usize, job: Job);

    /// Waits until any job that was started has ended, and returns its lane.
    fn next_to_end(&mut self) -> (usize, Result<JobResult>);
}

/// Hosts that a server keeps a list of, as a Salt master does of their keys.
pub trait Enrollment {
    /// Lets the new machines join and removes the old. Returns the failures of hosts that cannot use the server.
    fn update_servers(&self) -> Result<Vec<Outcome>>;
}

/// The team's record: the lease, and what a later run needs, should this one be killed.
pub trait RecordStore {
    /// Fails once the lease is lost. Another run may then be at work, so nothing more may start.
    fn confirm_lease(&mut self) -> Result<()>;

    /// The hosts are unfinished until they get a receipt.
    fn take_up(&mut self, hosts: &[HostName]) -> Result<()>;

    /// The hosts keep their state, and `--changed` takes them until they get a receipt.
    fn queue(&mut self, hosts: &[HostName]) -> Result<()>;

    /// Called before and after each action.
    fn save(&mut self, rollout: &Rollout, progress: &Progress) -> Result<()>;
}

/// Whoever runs the command.
pub trait Operator {
    fn has_interrupted(&self) -> bool;

    /// Does work that an interrupt so far must not keep from being done. Another interrupt ends that too.
    fn despite_interrupt(&self, work: &mut dyn FnMut());

    fn report(&self, event: Event);
}

pub trait Clock {
    /// Since the rollout began.
    fn elapsed(&self) -> Duration;
}

pub enum Event<'a> {
    Batch {
        number: usize,
        batches: usize,
        names: &'a [&'a str],
    },
    /// Work on these hosts starts. `are_out` says whether their budgets count them as unavailable meanwhile.
    Turn {
        hosts: &'a [HostName],
        are_out: bool,
        seen: &'a Observation,
    },
    /// The apply that starts next takes these hosts' machines down.
    Applying(&'a [HostName]),
    /// The whole plan is.
    Applied,
    Waiting {
        shortage: &'a Shortage,
        waited: Duration,
        limit: Duration,
    },
    Skipped(&'a Outcome),
    Note(String),
    Warning(String),
}
