//! Counts a state's entries while it is parsed, since each takes up to fifty times the room of its text.

use std::cell::Cell;

use crate::base::error::{Result, bail};
use crate::base::limits;

thread_local! {
    /// serde's derived parsers carry no context, so the count goes beside them.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// Runs a parse, which stops at the first entry past the limit.
pub fn bounded<T>(parse: impl FnOnce() -> T) -> Result<T> {
    SPENT.set(0);
    let parsed = parse();
    if SPENT.take() > limits::STATE_ENTRIES {
        bail!("it holds more than the limit of {} resources and instances", limits::STATE_ENTRIES;
            "split it into several");
    }
    Ok(parsed)
}

pub fn spend<E: serde::de::Error>() -> Result<(), E> {
    SPENT.set(SPENT.get() + 1);
    if SPENT.get() > limits::STATE_ENTRIES { Err(E::custom("too many entries")) } else { Ok(()) }
}

/// Makes an entry of each of these types, which derive their parser with `#[serde(remote = "Self")]`.
macro_rules! entries {
    ($($name:ident),+) => {$(
        impl<'de: 'a, 'a> serde::Deserialize<'de> for $name<'a> {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                $crate::state::budget::spend()?;
                Self::deserialize(deserializer)
            }
        }
    )+};
}

pub(super) use entries;
