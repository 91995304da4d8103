//! The pieces of work that are done to hosts.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tfleet_model::HostName;
use tfleet_model::outcome::Results;

use crate::budget::Shortage;
use crate::observation::HostCheck;

/// Each list of hosts is sorted.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Job {
    /// Waits until each host accepts a login, and reads its receipt.
    Wait(Vec<HostName>, Patience),
    /// Tries each host's health checks once. It changes nothing.
    Check(Vec<HostName>),
    /// Lets a moment pass before the next check.
    Pause(Shortage),
    Drain {
        hosts: Vec<HostName>,
        /// Those of them that go on even if their drain fails.
        best_effort: Vec<HostName>,
    },
    BeforeDestroy(Vec<HostName>),
    /// Runs the `after-destroy` steps for the machines that have gone since they were expected to.
    AfterDestroy,
    /// Gives one batch the rollout's work, checks its health, and undrains the hosts that pass.
    Run(Batch),
    /// Undrains hosts that were drained and then not touched, if they are healthy.
    PutBack(Vec<HostName>),
    /// Keeps checking the hosts for this long.
    Soak(Vec<HostName>, Duration),
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Patience {
    /// The machine may be booting.
    UntilBooted,
    /// It has been running, so if it does not answer soon it is not going to.
    Brief,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Batch {
    /// None of them has failed.
    pub hosts: Vec<HostName>,
    /// It ends a pass over all the selected hosts, so what a tool does beyond the fleet is done with it.
    pub is_last_of_all: bool,
    /// Those of them whose machines have just been restarted, and may need a moment to become healthy.
    pub restarted: Vec<HostName>,
    /// Empty unless a step collects exports.
    pub exporters: Exporters,
}

/// What decides whose exports a batch is given.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Exporters {
    /// The hosts that have failed so far.
    pub failed: Vec<HostName>,
    /// Those that the last apply has given a machine.
    pub arrivals: Vec<HostName>,
    /// Those that the run will still get to, or return to if what they collect changes.
    pub within_reach: Vec<HostName>,
}

#[derive(Default)]
pub struct JobResult {
    pub results: Results,
    /// Only of a [`Job::Check`].
    pub checks: Vec<HostCheck>,
}

impl From<Results> for JobResult {
    fn from(results: Results) -> Self {
        Self {
            results,
            checks: Vec::new(),
        }
    }
}
