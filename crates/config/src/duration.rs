//! Lengths of time, as settings and flags give them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

/// A length of time, such as `90s` or `2h`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(Duration);

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

/// Reads `90s`, `2h` and the like. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    /// Anything longer could overflow the clock when it is added to the present.
    const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
    let parsed = match text.parse() {
        Ok(seconds) => Ok(Duration::from_secs(seconds)),
        Err(_) => humantime::parse_duration(text),
    };
    match parsed {
        Ok(length) => Ok(length.min(CENTURY)),
        Err(_) => Err(format!("`{text}` is not a length of time, such as 30s, 5m or 2h")),
    }
}
