//! JSON: parsing it within the limits, reading it piece by piece, and working on its values.

pub mod big_integers;
mod parse;
mod reader;
mod values;

pub use self::parse::{each_member, parse, parse_strictly, too_deep};
pub use self::reader::JsonReader;
pub use self::values::{
    RawMap, count_values, items, leaves, member, members, merge, one_or_many, raw_map, strings_in, unquoted,
};
