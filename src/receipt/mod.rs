//! Receipts: what each host was built from, kept on the host itself and in the team's record.

mod comparison;
mod document;
mod exports;
mod format;
mod in_clone;
mod inputs;
mod keys;
mod on_host;
mod peers;
mod receipts;
mod recorded;
mod section;
mod status;
mod step_code;
mod step_inputs;
mod unwatched_receipt;
mod values;

pub use self::comparison::Comparison;
pub use self::document::{Departure, NAME as RECEIPTS_DOCUMENT};
pub use self::exports::CurrentExports;
pub use self::format::{AttemptStatus, InputKind, Inputs, Receipt, operator};
pub use self::inputs::{InputReader, numbered};
pub use self::receipts::{Answers, Receipts, Verdict};
pub use self::recorded::{RecordedReceipts, unfinished_hosts};
pub use self::status::UNMANAGED;
pub use self::step_code::ProjectFiles;
pub use self::step_inputs::StepReader;
