//! The rollout engine. Every command that changes hosts is this engine, given different work.
//!
//! [`plan`] makes a [`Rollout`], [`next`] decides what to do from it and from what is observed, and [`verify`] holds each
//! partial Terraform plan to the confirmed one. All three take values and return values. [`execute`] is the loop that
//! does what `next` says, through the traits of a [`World`].

mod budget;
mod changes;
mod effects;
mod executor;
mod health;
mod job;
mod lease;
mod next;
mod observation;
mod pass;
mod planner;
mod policy;
mod preflight;
mod progress;
mod queue;
mod request;
mod rollout;
mod schedule;
pub use self::queue::foreseen_shortage;

#[cfg(any(test, feature = "testing"))]
pub mod simulation;
mod staging;
mod status;
mod timeline;
mod verify;
mod watch;

pub use self::budget::{Availability, Budget, Limit, Shortage, Zones};
pub use self::changes::{Change, Changes};
pub use self::effects::{Clock, Enrollment, Event, Hosts, Infrastructure, Operator, RecordStore, Workers, World};
pub use self::executor::{APPLY_STEP, Ending, Failure, ROLLOUT_STEP, execute, observe, observe_units};
pub use self::health::BudgetHealth;
pub use self::job::{Batch, Exporters, Job, JobResult, Patience};
pub use self::lease::{Lease, LeaseAge, LeaseDuty};
pub use self::next::{Decision, StopReason, next};
pub use self::observation::{FleetHost, FleetView, HostCheck, HostObservation, HostSteps, Observation};
pub use self::planner::{ConfirmedPlan, DisruptedHost, PlanningInput, ResourceTypes, StagingInput, add_restarts, plan};
pub use self::policy::RolloutPolicy;
pub use self::preflight::{AT_ONCE, check_code_against_plan, risks, try_stages};
pub use self::progress::{Action, Phase, Progress};
pub use self::request::PlanRequest;
pub use self::rollout::{Apply, Disruption, Rollout, Scope, Unit, Work};
pub use self::schedule::Schedule;
pub use self::staging::UnitId;
pub use self::status::{Basis, Drift, HostState, HostStatus};
pub use self::timeline::{Stage, Timeline};
pub use self::verify::{Verdict, Violation, verify, verify_rest};
pub use self::watch::Watch;
