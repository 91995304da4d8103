//! From a project's sources to its fleet: running Terraform, reading declarations, and matching targets.

pub mod declare;
pub mod inspect;
pub mod load;
pub mod select;
pub mod terraform;
