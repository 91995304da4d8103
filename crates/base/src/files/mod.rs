//! Reading files within a limit, and writing them so that a crash or a second process cannot leave one half done.

pub mod paths;
mod read;
mod record;
mod scratch;
mod write;

pub use self::read::{decode, read, read_stream, read_text, read_text_or_empty};
pub use self::record::Record;
pub use self::scratch::{Scratch, private_temp_dir};
pub use self::write::{FileMode, NewContent, with_line_ends_of, write};
