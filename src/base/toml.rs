//! TOML into values.

use super::{secret, wording};
use crate::base::error::{Error, Result, error};

/// Reads TOML. An error gives the line but does not quote it, since it may hold a password.
pub fn parse<T: serde::de::DeserializeOwned>(source: &str) -> Result<T> {
    toml::from_str(source).map_err(|fault| {
        let (line, column) = wording::position(source, fault.span().map_or(0, |span| span.start));
        let message = secret::without_values(fault.message().trim());
        let mut quoted = message.split('`').skip(1).step_by(2);
        let error = match quoted.next().filter(|_| message.starts_with("unknown field")) {
            Some(key) => Error::unknown("key", key, quoted),
            None => error!("{message}"; "`tfleet schema settings` describes every setting"),
        };
        error.at(format_args!("line {line} column {column}"))
    })
}
