//! The fleet on either side of a plan. Both come from the plan itself wherever it has them, so they are right
//! wherever it is read.

mod declarations;
mod fleets;
mod listings;
mod markers;
mod output;
mod snapshot;
mod state;
mod unknowns;

pub(super) use self::declarations::declare_planned;
pub use self::fleets::{Planned, fleet_after, fleet_before, fleet_between};
pub use self::output::output_before;
pub use self::snapshot::before as state_before;
pub use self::state::PlannedState;
pub use self::unknowns::{Keys, Unknowns};
