//! The rollout engine. Every command that changes hosts is this engine, given different work.
//!
//! [`plan`] makes a [`Rollout`], [`next`] decides what to do from it and from what is observed, and [`verify`] holds each
//! partial Terraform plan to the confirmed one. All three take values and return values. [`execute`] is the loop that
//! does what `next` says, through the traits of a [`World`].

mod changes;
mod effects;
mod executor;
mod next;
mod observation;
mod pass;
mod planner;
mod policy;
mod preflight;
mod progress;
mod request;
mod rollout;
mod schedule;
#[cfg(any(test, feature = "testing"))]
pub mod simulation;
mod staging;
mod timeline;
mod verify;

pub use self::changes::{Change, Changes};
pub use self::effects::{
    BatchRequest, Enrollment, Event, Hosts, Infrastructure, Operator, Patience, RecordStore, World,
};
pub use self::executor::{APPLY_STEP, Ending, Failure, ROLLOUT_STEP, execute, observe};
pub use self::next::{Decision, StopReason, next};
pub use self::observation::{Basis, FleetHost, HostObservation, HostState, HostStatus, Observation};
pub use self::planner::{ConfirmedPlan, LeavingHost, PlanningInput, StagingInput, needs_stages, plan};
pub use self::policy::RolloutPolicy;
pub use self::preflight::{check_code_against_plan, risks, try_stages};
pub use self::progress::{Action, Phase, Progress};
pub use self::request::PlanRequest;
pub use self::rollout::{Apply, Disruption, Rollout, Scope, Unit, Work};
pub use self::schedule::Schedule;
pub use self::staging::UnitId;
pub use self::timeline::{Stage, Timeline};
pub use self::verify::{Verdict, Violation, verify};
