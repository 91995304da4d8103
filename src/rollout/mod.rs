//! Whole jobs that change things: `up`, `down`, edits of the state, and commands on hosts.

mod change;
mod command;
mod configure;
mod down;
mod journal;
mod preflight;
mod preview;
pub mod remote;
mod rerun;
pub mod state_edit;
mod steps;
mod up;
pub mod wait;
mod workplace;

pub use self::change::ChangeOptions;
pub use self::down::down;
pub use self::journal::unfinished_hosts;
pub use self::up::Up;
