//! TOML into values.

use serde::de::DeserializeOwned;

use super::secret;
use super::wording::LineColumn;
use crate::error;
use crate::error::{Error, Result};

/// An error gives the line but does not quote it, since it may hold a password.
pub fn parse<T: DeserializeOwned>(source: &str) -> Result<T> {
    toml::from_str(source).map_err(|error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        explain(error.message().trim())
            .at(LineColumn::of(source, offset))
            .caused_by(error)
    })
}

/// The toml crate's errors have no kind, so only serde's wording tells an unknown key. Any other wording is shown as it
/// is.
fn explain(message: &str) -> Error {
    let message = secret::without_values(message);
    if message.starts_with("unknown field") {
        // The key comes first, and then the known ones, each in backquotes.
        let mut names = message.split('`').skip(1).step_by(2);
        if let Some(key) = names.next() {
            return Error::unknown("key", key, names);
        }
    }
    error!("{message}"; "`tfleet schema settings` describes every setting")
}
