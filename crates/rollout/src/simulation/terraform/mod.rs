//! A model of Terraform, for blocks of `terraform_data` with `for_each`. The contract test holds it to the real one.

mod code;
mod plan;
mod show;

pub use self::code::{Block, Code, Instance, Instances, Kind, Reference};
pub use self::plan::{Id, Operation, Plan, State, Verb};
