//! JSON: parsing it within the limits, and working on its values.

mod parse;
mod raw;
mod values;

pub use self::parse::{Pairs, parse, parse_strictly};
pub use self::raw::Raw;
pub use self::values::{merge, one_or_many, strings_in, unquoted};
