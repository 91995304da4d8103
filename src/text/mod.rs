//! Text: reading it from files, parsing it with errors that never repeat the input, and writing it safely.

mod json;
mod raw;
mod read;
mod yaml;

use std::borrow::Cow;

pub use self::json::{Pairs, from_json, from_json_strictly, merge, one_or_many, unquoted, within};
pub use self::raw::Raw;
pub use self::read::{decode, read_file, read_stream, read_text};
pub use self::yaml::from_yaml;
use crate::error::{Result, error};

/// The line and column, from 1, of a byte offset.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1)
}

/// Drops the offending text from serde's `invalid type: string "…", expected …`, since it may be a secret.
pub fn without_values(message: &str) -> String {
    match (message.find("string \""), message.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => format!("{}string{}", &message[..start], &message[end + 1..]),
        _ => message.to_owned(),
    }
}

/// A list that stays short however many names there are.
pub fn first_few(names: &[&str]) -> String {
    const NAMED: usize = 10;
    names[..names.len().min(NAMED)].join(", ") + if names.len() > NAMED { ", …" } else { "" }
}

/// `1 host`, `2 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text from a state or a host, with the characters that could move a terminal's cursor spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Quotes one word for a POSIX shell.
pub fn shell_word(word: &str) -> Result<Cow<'_, str>> {
    shlex::try_quote(word).map_err(|_| error!("a command cannot hold a NUL character"))
}

pub fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    Ok(words.into_iter().map(shell_word).collect::<Result<Vec<_>>>()?.join(" "))
}

/// A short name for some bytes that does not reveal them.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()).as_ref()[..12])
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; 12];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(hex::encode(bytes))
}

/// An environment variable, where an empty one counts as unset, as it does for Terraform.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An edited text with the line ends that the user's file had.
pub fn with_line_ends_of(old: &str, new: &str) -> String {
    if old.contains("\r\n") { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new.to_owned() }
}
