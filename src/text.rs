//! Bytes into text, and text into JSON or YAML values, with errors that never repeat the input.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::{At, Error, Result, bail, error};
use crate::limits;

/// Reads a whole file, refusing one of more than `limit` bytes before reading it.
pub fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let file = fs_err::File::open(path)?;
    let size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    read_stream(file.into_parts().0, size, limit).at(path.display())
}

/// Reads a stream that is expected to hold `size` bytes and may hold at most `limit`.
pub fn read_stream(mut stream: impl Read, size: usize, limit: usize) -> Result<Vec<u8>> {
    if size > limit {
        return Err(limits::too_large(limit));
    }
    let mut bytes = Vec::new();
    // The buffer never grows past the limit, so that a refusal needs no more memory than the largest input.
    loop {
        let room = (size + 1).max(2 * bytes.len()).max(4096).min(limit + 1) - bytes.len();
        bytes.reserve_exact(room);
        if stream.by_ref().take(room as u64).read_to_end(&mut bytes)? < room {
            return Ok(bytes);
        }
        if bytes.len() > limit {
            return Err(limits::too_large(limit));
        }
    }
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    let start = &text.as_bytes()[..text.len().min(4)];
    if malformed || start.contains(&0) {
        let (line, _) = position(&text, text.find(['\u{fffd}', '\0']).unwrap_or(0));
        bail!("line {line} is not {} text", encoding.name(); "save the file as UTF-8, or as UTF-16 with a byte order mark");
    }
    Ok(text)
}

pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    Ok(decode(&read_file(path, limit)?).at(path.display())?.into_owned())
}

/// The line and column, from 1, of a byte offset.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1)
}

/// Reads JSON into a tree, which takes many times the room of its text.
pub fn from_json<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    let most = limits::DOCUMENT_VALUES;
    if text.len() > most && text.bytes().filter(|byte| b",[{".contains(byte)).count() > most {
        bail!("it holds more than the limit of {most} values"; "split it");
    }
    Ok(serde_json::from_str(text)?)
}

/// The members of a JSON object as they stand, repeats included. It costs less than a map.
pub struct Pairs<'a, T>(pub Vec<(Cow<'a, str>, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Pairs<'de, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Pairs<'de, T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Key(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

/// Reads JSON that a person wrote, where a repeated host or group would otherwise silently replace the first.
pub fn from_json_strictly(text: &str) -> Result<serde_json::Value> {
    let value = from_json(text)?;
    let sections = from_json::<Pairs<&RawValue>>(text)?.0.into_iter().map(|(_, raw)| raw.get());
    for map in sections.filter(|raw| raw.starts_with('{')).chain([text]) {
        let mut seen = HashSet::new();
        if let Some(key) = from_json::<Pairs<IgnoredAny>>(map)?.0.into_iter().find_map(|(key, _)| seen.replace(key)) {
            bail!("the key `{key}` is repeated"; "keep one");
        }
    }
    Ok(value)
}

pub fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    let options = serde_saphyr::options! {
        // A snippet would show the lines around the fault, and they may hold a password.
        with_snippet: false,
        leading_zero_numbers_as_strings: true,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: limits::DOCUMENT_VALUES },
        budget: serde_saphyr::budget! {
            max_depth: limits::NESTING,
            max_nodes: limits::DOCUMENT_VALUES,
            max_events: 2 * limits::DOCUMENT_VALUES,
            max_aliases: limits::DOCUMENT_VALUES,
            max_merge_keys: limits::DOCUMENT_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = without_values(&error.to_string());
        if message.contains("budget") || message.contains("limit") {
            error!("the YAML is past a limit on nesting, size or alias expansion: {message}"; "flatten it or split it")
        } else {
            error!("invalid YAML: {message}"; "mend the file at that place")
        }
    })
}

/// Drops the offending text from serde's `invalid type: string "…", expected …`, since it may be a secret.
pub fn without_values(message: &str) -> String {
    match (message.find("string \""), message.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => format!("{}string{}", &message[..start], &message[end + 1..]),
        _ => message.to_owned(),
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        let (line, column) = (error.line(), error.column());
        let message = without_values(&error.to_string());
        if error.is_io() {
            std::io::Error::from(error).into()
        } else if error.is_eof() {
            error!("the JSON is cut off at line {line} column {column}"; "restore it from a backup, or wait for its writer to finish")
        } else if message.starts_with("recursion limit") {
            error!("the JSON nests deeper than the limit of {} levels", limits::NESTING; "flatten the value")
        } else {
            error!("invalid JSON: {message}"; "mend the file at that place, or restore it from a backup")
        }
    }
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

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A short name for some bytes that does not reveal them.
pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    hex(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()).as_ref()[..12])
}

pub fn random_token() -> Result<String> {
    let mut bytes = [0; 12];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| error!("the system gave no random numbers"))?;
    Ok(hex(&bytes))
}

/// An environment variable, where an empty one counts as unset, as it does for Terraform.
pub fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An edited text with the line ends that the user's file had.
pub fn with_line_ends_of(old: &str, new: &str) -> String {
    if old.contains("\r\n") { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new.to_owned() }
}
