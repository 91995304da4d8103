//! The rollout engine's effects, done with real programs on real hosts.

mod batch;
mod course;
pub mod drain;
mod fleet;
mod hosts;
mod infrastructure;
mod new_machines;
mod operator;
mod pinned;
mod readiness;
mod records;
mod reminders;
pub mod wait;

pub use self::fleet::HostOptions;
pub use self::hosts::{OnBatch, RealHosts, Reload, Task};
pub use self::infrastructure::Terraform;
pub use self::new_machines::AppliedPlan;
pub use self::operator::Console;
pub use self::pinned::Pins;
pub use self::records::CloneRecords;
