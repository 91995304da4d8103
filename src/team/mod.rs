//! What a command that changes hosts has to do with the team: the lock, the history, and the commit that is deployed.

pub mod checkout;
mod git;
mod head;
pub mod history;
mod identity;
mod keeper;
mod locks;
mod revision;
mod run;
pub mod variables;
pub mod way_back;

pub use self::head::{Head, OpenRollout};
pub use self::identity::HIDDEN;
pub use self::locks::{Locks, unlock};
pub use self::revision::{is_behind, is_written_by_runs};
pub use self::run::{RunRequest, TeamRun};
pub use self::way_back::Undone;
