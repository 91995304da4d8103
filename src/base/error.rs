//! The one error type: what failed and where, what to try, and how the program should exit.

use std::{fmt, io};

use super::wording::nearest;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller may do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The question was sound and the answer is no: no host matched, a host failed, a check found a fault.
    Negative,
    /// A server gave no usable answer. Only this kind may be answered from the last good copy.
    Unreachable,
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
    pub message: String,
    pub hint: Option<String>,
    pub kind: Kind,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, kind: Kind::Other }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Adds a line to the hint that it has.
    pub fn further_hint(self, more: &str) -> Self {
        let hint = self.hint.iter().map(String::as_str).chain([more]).collect::<Vec<_>>().join("\n");
        self.hint(hint)
    }

    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Puts a place, such as a file or a resource, before the message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// An error for a name that is not one of `known`, with the nearest name or else the first few.
    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const LISTED: usize = 20;
        let known: Vec<&str> = known.into_iter().collect();
        let hint = match nearest(name, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if known.is_empty() => "there are none".to_owned(),
            None if known.len() > LISTED => format!("choose from {}, …", known[..LISTED].join(", ")),
            None => format!("choose from {}", known.join(", ")),
        };
        Self::new(format!("unknown {what} `{name}`")).hint(hint)
    }

    /// A library's error with its chain of causes on one line.
    pub fn chain(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut message = String::new();
        for cause in causes(error).map(ToString::to_string) {
            if !message.contains(&cause) {
                message += if message.is_empty() { "" } else { ": " };
                message += &cause;
            }
        }
        Self::new(message)
    }

    pub fn exit_status(&self) -> u8 {
        if self.kind == Kind::Negative { 1 } else { 2 }
    }
}

/// An error, then what caused it, and so on.
pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let kind = if error.kind() == io::ErrorKind::BrokenPipe { Kind::ClosedPipe } else { Kind::Other };
        Self::chain(&error).kind(kind)
    }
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
macro_rules! error {
    ($($message:expr),+ $(; $($hint:expr),+)?) => {
        $crate::base::error::Error::new(format!($($message),+))$(.hint(format!($($hint),+)))?
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($words:tt)+) => {
        return Err($crate::base::error::error!($($words)+))
    };
}

pub(crate) use bail;
pub(crate) use error;
