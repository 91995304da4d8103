//! The steps of a project: which there are, which hosts each is for, and how one is run.

pub mod choice;
mod command;
pub mod effects;
pub mod pipeline;
pub mod preflight;
pub mod remote;
mod retry;
pub mod step;
pub mod targets;
