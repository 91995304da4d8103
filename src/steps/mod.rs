//! The steps of a project: which there are, which hosts each is for, and how one is run.

pub mod budgets;
pub mod choice;
mod command;
pub mod effects;
pub mod pipeline;
pub mod preflight;
pub mod read_peers;
pub mod remote;
mod retry;
pub mod service;
pub mod step;
pub mod targets;
