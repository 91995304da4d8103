//! Receipts: what each host was built from, kept on the host itself, so that every clone knows what is out of date.

mod exports;
mod format;
mod inputs;
mod keys;
mod ledger;
mod on_host;
mod section;
mod standing;
mod step_code;

pub use self::exports::CurrentExports;
pub use self::format::{Inputs, Part, Progress, Receipt, operator};
pub use self::inputs::{InputReader, vars_of};
pub use self::ledger::{Ledger, Verdict};
pub use self::standing::{Standing, State, UNMANAGED};
pub use self::step_code::code_fingerprint;
