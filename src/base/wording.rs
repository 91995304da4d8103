//! Small helpers for the text of messages.

use std::borrow::Cow;

/// The line and column, from 1, of a byte offset.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    (before.matches('\n').count() + 1, before.chars().rev().take_while(|&c| c != '\n').count() + 1)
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

/// The known name that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = (name.len() / 3).clamp(1, 3);
    let comparable = known.into_iter().filter(|other| other.len().abs_diff(name.len()) <= allowed);
    let scored = comparable.map(|other| (strsim::osa_distance(&name, &other.to_lowercase()), other));
    scored.filter(|(distance, _)| *distance <= allowed).min().map(|(_, other)| other)
}
