//! Plans and applies in the folder that the project changes.

mod brief;
pub mod change;
pub mod cli;
pub mod resume;
pub mod staleness;
pub mod unsaved_state;
pub mod workplace;
