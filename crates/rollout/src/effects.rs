//! All that the engine does to the outside. The binary implements these traits with real programs, and the simulation
//! with a model of them.

use std::collections::{BTreeMap, BTreeSet};

use tfleet_base::error::Result;
use tfleet_model::HostName;
use tfleet_model::outcome::{Outcome, Results};

use crate::changes::Changes;
use crate::observation::{Basis, FleetHost, HostStatus};
use crate::progress::Progress;
use crate::request::PlanRequest;
use crate::rollout::Rollout;

pub struct World<'a> {
    /// `None` for a rollout that applies nothing.
    pub infrastructure: Option<&'a mut dyn Infrastructure>,
    pub hosts: &'a mut dyn Enrollment,
    pub records: &'a mut dyn RecordStore,
    pub operator: &'a dyn Operator,
}

/// Terraform, in the folder that the confirmed plan was made in.
pub trait Infrastructure {
    fn plan(&mut self, request: &PlanRequest) -> Result<Changes>;

    /// The same for a plan that is never applied.
    fn preview(&mut self, request: &PlanRequest) -> Result<Changes>;

    /// Applies the plan that was asked for last, or else the confirmed one.
    fn apply(&mut self) -> Result<()>;
}

/// An error of these is the command's own. What fails on one host is that host's outcome.
pub trait Hosts {
    /// The fleet as it is now. The other methods are given hosts of the latest read.
    fn read_fleet(&mut self) -> Result<Vec<FleetHost>>;

    /// Asks each host once for its receipt. Returns why those that did not answer did not.
    fn probe(&mut self, hosts: &[HostName]) -> Result<BTreeMap<HostName, String>>;

    /// One for each host, from the receipt that it last showed, or else from this clone's record. It contacts none.
    fn statuses(&mut self, hosts: &[(HostName, Basis)]) -> Result<Vec<HostStatus>>;

    /// Waits until each host accepts a login, and reads its receipt.
    fn wait(&mut self, hosts: &[HostName], patience: Patience) -> Result<Results>;

    /// Withdraws the receipts, and runs the `before-destroy` steps.
    fn drain(&mut self, hosts: &[HostName]) -> Result<Results>;

    /// Gives one batch the rollout's work.
    fn run(&mut self, batch: &BatchRequest) -> Result<Results>;
}

/// Hosts that a server keeps a list of, as a Salt master does of their keys.
pub trait Enrollment: Hosts {
    /// Lets the new machines join and removes the old. Returns the failures of hosts that cannot use the server.
    fn update_servers(&mut self) -> Result<Vec<Outcome>>;
}

/// What a later run needs, should this one be killed.
pub trait RecordStore {
    /// The hosts are unfinished until they get a receipt.
    fn take_up(&mut self, hosts: &[HostName]) -> Result<()>;

    /// Called before and after each action.
    fn save(&mut self, rollout: &Rollout, progress: &Progress) -> Result<()>;
}

/// Whoever runs the command.
pub trait Operator {
    fn has_interrupted(&self) -> bool;

    fn report(&self, event: Event);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// The machine may be booting.
    UntilBooted,
    /// It has been running, so if it does not answer soon it is not going to.
    Brief,
}

pub struct BatchRequest<'a> {
    /// Sorted. None of them has failed.
    pub hosts: &'a [HostName],
    /// It ends a pass over all the selected hosts, so what a tool does beyond the fleet is done with it.
    pub is_last_of_all: bool,
    /// The hosts that have failed so far.
    pub failed: &'a BTreeSet<HostName>,
    /// Those that the last apply has given a machine.
    pub arrivals: &'a BTreeSet<HostName>,
    /// Those that the run will still get to, or return to if what they collect changes.
    pub within_reach: &'a [HostName],
}

pub enum Event<'a> {
    Batch {
        number: usize,
        batches: usize,
        names: &'a [&'a str],
    },
    /// The whole plan is.
    Applied,
    Skipped(&'a Outcome),
    Note(String),
    Warning(String),
}
