//! The rollout engine's effects, done with real programs on real hosts.

mod batch;
mod course;
mod destroy;
mod fleet;
mod health;
mod hosts;
mod infrastructure;
mod new_machines;
mod operator;
mod pinned;
mod readiness;
mod records;
mod reminders;
mod service;
mod task;
mod threads;
pub mod view;
pub mod wait;

pub use self::fleet::{HostOptions, OnHosts};
pub use self::health::{SOAK_STEP, TIME_TO_ANSWER, failures as failed_checks};
pub use self::hosts::RealHosts;
pub use self::infrastructure::Terraform;
pub use self::new_machines::AppliedPlan;
pub use self::pinned::Pins;
pub use self::records::TeamRecords;
pub use self::task::{CommandInTurn, OnBatch, Reload, Task};
pub use self::threads::execute;
