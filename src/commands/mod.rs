//! Whole commands. Those that change hosts gather the rollout engine's input, and put its ending into words.

mod configure;
pub mod copy;
mod down;
mod drains;
mod drift;
mod ending;
mod plan;
mod proposal;
mod reboot;
mod rerun;
pub mod rollback;
mod rolling;
mod run;
mod schedule;
pub mod state_edit;
mod status;
mod up;
mod up_ending;

pub use self::configure::Configure;
pub use self::down::down;
pub use self::ending::{conclude, conclude_turns};
pub use self::plan::Preview;
pub use self::reboot::Reboot;
pub use self::run::{InTurn, run};
pub use self::status::{Checks, advice_on_commit, status};
pub use self::up::Up;
