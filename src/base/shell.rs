//! Quoting for a POSIX shell.

use std::borrow::Cow;

use crate::base::error::{Result, error};

/// Quotes one word for a POSIX shell.
pub fn quote(word: &str) -> Result<Cow<'_, str>> {
    shlex::try_quote(word).map_err(|_| error!("a command cannot hold a NUL character"))
}

pub fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    Ok(words.into_iter().map(quote).collect::<Result<Vec<_>>>()?.join(" "))
}
