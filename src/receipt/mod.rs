//! Receipts: what each host was built from, kept on the host itself, so that every clone knows what is out of date.

mod cache;
mod exports;
mod format;
mod inputs;
mod keys;
mod on_host;
mod receipts;
mod section;
mod status;
mod step_code;
mod values;

pub use self::cache::{Departure, ReceiptCache, unfinished_hosts};
pub use self::exports::CurrentExports;
pub use self::format::{AttemptStatus, InputKind, Inputs, Receipt, operator};
pub use self::inputs::InputReader;
pub use self::receipts::{Answers, Receipts, Verdict};
pub use self::status::UNMANAGED;
pub use self::step_code::code_fingerprint;
