//! What any program needs. Nothing here knows of hosts, states or settings.

pub mod clock;
pub mod digest;
pub mod env;
pub mod error;
pub mod files;
pub mod glob;
pub mod json;
pub mod limits;
pub mod maps;
pub mod parallel;
pub mod redactor;
pub mod secret;
pub mod shell;
pub mod stage;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod toml;
pub mod wording;
pub mod yaml;
