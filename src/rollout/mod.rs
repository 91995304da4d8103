//! Whole jobs that change things: `up`, `configure`, `down`, edits of the state, and commands on hosts.

pub mod batches;
mod change;
mod command;
mod configure;
mod down;
mod drain;
mod journal;
mod login;
mod pass;
mod pipeline;
mod preflight;
mod preview;
mod receipt;
pub mod remote;
mod rerun;
mod retry;
pub mod run_log;
mod scope;
pub mod state_edit;
mod status;
mod step_choice;
mod steps;
mod up;
pub mod wait;
mod workplace;

pub use self::change::ChangeOptions;
pub use self::configure::Configure;
pub use self::down::down;
pub use self::journal::unfinished_hosts;
pub use self::receipt::{Standing, State};
pub use self::scope::Scope;
pub use self::status::status;
pub use self::step_choice::StepChoice;
pub use self::up::Up;
