//! What any program needs. Nothing here knows of hosts, states or settings.

pub mod clock;
pub mod digest;
pub mod env;
pub mod error;
pub mod files;
pub mod glob;
pub mod http;
pub mod json;
pub mod limits;
pub mod maps;
pub mod parallel;
pub mod process;
pub mod redactor;
pub mod secret;
pub mod shell;
pub mod stage;
#[cfg(test)]
pub mod testing;
pub mod tls;
pub mod toml;
pub mod wording;
pub mod yaml;
