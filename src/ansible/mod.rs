//! Ansible: the inventory that it reads, and the step that runs it.

mod inventory;
mod limit;
mod results;
mod settings;
pub mod step;

pub use self::inventory::{Inventory, mark_templates, marked_text, refuse_reserved_names, to_map};
