//! Answers a person's questions: where a host's values come from, and what a state holds.

pub mod machine;
pub mod provenance;
pub mod resources;
