//! What tfleet reasons about: the fleet, and Terraform's states, plans and graphs. It takes values and returns values.

mod amount;
pub mod fleet;
pub mod graph;
mod interruption;
mod names;
pub mod outcome;
pub mod plan;
pub mod reads;
pub mod state;
mod version;

pub use self::amount::{Amount, BatchSize, BatchSizes};
pub use self::names::{HostName, ResourceAddress};
pub use self::version::Version;

/// The Terraform output that declares hosts.
pub const OUTPUT: &str = "tfleet";
