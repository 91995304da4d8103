//! Salt: the roster and the pillar that it reads, and the step that runs salt-ssh.

pub mod adapter;
mod returns;
pub mod step;
mod top_file;
mod view;

pub use self::view::{pillar, roster};
