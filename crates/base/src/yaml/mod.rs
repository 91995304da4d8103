//! YAML, read within the limits and written for every reader.

pub mod python;
mod read;
mod write;

pub use self::read::parse;
pub use self::write::{Tag, is_unprintable, write, write_maps, write_tagged};
