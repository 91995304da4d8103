//! Ansible: the inventory that it reads, and the step that runs it.

mod inventory;
mod limit;
pub mod names;
mod results;
mod settings;
pub mod static_inventory;
pub mod step;

pub use self::inventory::{Inventory, mark_templates, marked_text, to_map};
