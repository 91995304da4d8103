//! Moments, as records and logs hold them and as people read them.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Stored as RFC 3339 in UTC, to the millisecond.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Moment(SystemTime);

impl Moment {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Cut to what is stored, so that a moment equals its own copy.
    pub fn from_unix(since_epoch: Duration) -> Self {
        Self(SystemTime::UNIX_EPOCH + Duration::from_millis(since_epoch.as_millis() as u64))
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).unwrap_or_default()
    }

    /// `21:04:58`.
    pub fn time_of_day(self) -> String {
        String::from(self)["2000-01-01T".len()..][.."00:00:00".len()].to_owned()
    }
}

/// `2026-12-26 21:04:58 UTC`.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} UTC",
            &String::from(*self)[.."2000-01-01".len()],
            self.time_of_day()
        )
    }
}

impl From<SystemTime> for Moment {
    fn from(time: SystemTime) -> Self {
        Self::from_unix(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        humantime::format_rfc3339_millis(moment.0).to_string()
    }
}

impl TryFrom<String> for Moment {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}

/// `1m 5s`.
pub fn in_seconds(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_stored_to_the_millisecond_and_shown_to_the_second() {
        let moment = Moment::from_unix(Duration::from_micros(86_461_234_567));
        assert_eq!(String::from(moment), "1970-01-02T00:01:01.234Z");
        assert_eq!(Moment::try_from(String::from(moment)), Ok(moment));
        assert_eq!(moment.to_string(), "1970-01-02 00:01:01 UTC");
    }
}
