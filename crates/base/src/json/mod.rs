//! JSON: parsing it within the limits, reading it piece by piece, and working on its values.

pub mod big_integers;
mod errors;
mod members;
mod parse;
mod reader;
mod values;

pub use self::errors::too_deep;
pub use self::members::{each_member, parse_strictly};
pub use self::parse::parse;
pub use self::reader::JsonReader;
pub use self::values::{
    RawMap, count_values, items, leaves, member, members, merge, one_or_many, raw_map, strings_in, unquoted,
};
