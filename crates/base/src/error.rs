//! The one error type: what failed and where, what to try, and how the program should exit.

use std::sync::Arc;
use std::{fmt, io};

use super::wording::nearest;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any library's error.
type Cause = dyn std::error::Error + 'static;

/// What a caller may do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A target, a name or a filter matched nothing.
    NoMatch,
    /// The work failed on some host.
    HostFailed,
    /// A check ran, and found an error.
    CheckFailed,
    /// A server gave no usable answer. Only this kind may be answered from the cached state.
    Unreachable,
    /// A server or a file system has refused the credentials, or what they asked for.
    Denied,
    /// A source holds no state, as before the first apply.
    NoState,
    /// Terraform is older than the oldest that we drive.
    TooOld,
    /// The reader of a pipe went away, as `head` does.
    ClosedPipe,
    /// One of our own files is not what we wrote.
    Damaged,
    Other,
}

#[derive(Clone, Debug)]
pub struct Error {
    /// All that a person needs to read, with whatever is safe to repeat of the cause.
    pub message: String,
    pub hint: Option<String>,
    pub kind: ErrorKind,
    /// For code to examine. It is never printed, since a library's own words may quote a secret.
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            kind: ErrorKind::Other,
            cause: None,
        }
    }

    /// An error in a library's own words, for those that never quote their input.
    pub fn from_cause(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::new(describe_chain(&cause)).caused_by(cause)
    }

    /// An error for a name that is not one of `known`, with the nearest name or else the first few.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(format!("unknown {what} `{name}`")).hint(suggestion(name, known))
    }

    pub fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Arc::new(cause));
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Adds a line to the hint that it has.
    pub fn further_hint(self, more: &str) -> Self {
        let hint = match &self.hint {
            Some(first) => format!("{first}\n{more}"),
            None => more.to_owned(),
        };
        self.hint(hint)
    }

    pub fn kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// Puts a place, such as a file or a resource, before the message.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// 1 if the command worked and its answer is no, and 2 if it could not do its work.
    pub fn exit_status(&self) -> u8 {
        match self.kind {
            ErrorKind::NoMatch | ErrorKind::HostFailed | ErrorKind::CheckFailed => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(f, "{}; {hint}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&Cause> {
        match &self.cause {
            Some(cause) => Some(&**cause),
            None => None,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::BrokenPipe => ErrorKind::ClosedPipe,
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => ErrorKind::Denied,
            _ => ErrorKind::Other,
        };
        Self::from_cause(error).kind(kind)
    }
}

/// What to write in place of a name that is not one of `known`.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 20;
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None if known.len() > MOST_LISTED => format!("choose from {}, …", known[..MOST_LISTED].join(", ")),
        None => format!("choose from {}", known.join(", ")),
    }
}

/// An error, then what caused it, and so on.
pub fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line. Some libraries repeat a cause in their own message, and it is said once.
pub fn describe_chain(error: &Cause) -> String {
    let mut message = error.to_string();
    for cause in causes(error).skip(1) {
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

/// Adds a place to the error of a result.
pub trait At<T> {
    fn at(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: impl fmt::Display) -> Result<T> {
        self.map_err(|error| error.into().at(place))
    }
}

/// `error!("message {x}")` or `error!("message"; "hint")`.
#[macro_export]
macro_rules! error {
    ($($message:expr),+ $(; $($hint:expr),+)?) => {
        $crate::error::Error::new(format!($($message),+))$(.hint(format!($($hint),+)))?
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($words:tt)+) => {
        return Err($crate::error!($($words)+))
    };
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn a_cause_survives_a_place_and_a_hint() {
        let error = Error::from(io::Error::from(io::ErrorKind::NotFound))
            .at("a.tf")
            .hint("make it");
        let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(cause.kind(), io::ErrorKind::NotFound);
        assert_eq!(error.to_string(), "a.tf: entity not found; make it");
    }

    #[test]
    fn a_cause_that_a_message_repeats_is_said_once() {
        let inner = Error::new("refused").caused_by(io::Error::other("port closed"));
        let outer = Error::new("cannot connect: refused").caused_by(inner);
        assert_eq!(describe_chain(&outer), "cannot connect: refused: port closed");
    }

    #[test]
    fn an_unknown_name_gets_the_nearest_or_else_a_list() {
        assert_eq!(suggestion("wbe1", ["db1", "web1"]), "did you mean `web1`?");
        assert_eq!(suggestion("cache", ["db1", "web1"]), "choose from db1, web1");
        assert_eq!(suggestion("cache", []), "there are none");
    }
}
