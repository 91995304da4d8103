//! Small helpers for the text of messages.

use std::borrow::Cow;
use std::fmt;

/// A place in a text. Both count from 1.
#[derive(Debug, PartialEq)]
pub struct LineColumn {
    pub line: usize,
    pub column: usize,
}

impl LineColumn {
    pub fn of(text: &str, byte_offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(byte_offset)];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
        }
    }
}

impl fmt::Display for LineColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {} column {}", self.line, self.column)
    }
}

/// A list that stays short however many names there are.
pub fn first_few(names: &[&str]) -> String {
    const MOST_NAMED: usize = 10;
    if names.len() > MOST_NAMED {
        format!("{}, …", names[..MOST_NAMED].join(", "))
    } else {
        names.join(", ")
    }
}

/// A message on one line, cut where it would fill the screen.
pub fn one_line(text: &str) -> String {
    const MOST_CHARACTERS: usize = 400;
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

/// `1 host`, `2 hosts`.
pub fn count(number: usize, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// Text from a state or a host, with the characters that could move a terminal's cursor spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut spelled = String::new();
    for c in text.chars() {
        if c.is_control() {
            spelled.extend(c.escape_default());
        } else {
            spelled.push(c);
        }
    }
    spelled.into()
}

/// The known name that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let most_edits = (name.len() / 3).clamp(1, 3);
    let mut near = Vec::new();
    for other in known {
        // Comparing the lengths first spares most of the work in a large fleet.
        if other.len().abs_diff(name.len()) > most_edits {
            continue;
        }
        let edits = strsim::osa_distance(&name, &other.to_lowercase());
        if edits <= most_edits {
            near.push((edits, other));
        }
    }
    let (_, nearest) = near.into_iter().min()?;
    Some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_counts_characters_from_the_start_of_its_line() {
        assert_eq!(LineColumn::of("a\néé!", 6), LineColumn { line: 2, column: 3 });
    }

    #[test]
    fn an_escape_sequence_is_spelled_out() {
        assert_eq!(printable("a\u{1b}[2J\n"), "a\\u{1b}[2J\\n");
    }

    #[test]
    fn the_nearest_name_has_the_fewest_edits_in_any_case() {
        assert_eq!(nearest("Databse", ["databases", "database"]), Some("database"));
        assert_eq!(nearest("db", ["web"]), None);
    }

    #[test]
    fn a_long_list_is_cut_after_ten_names() {
        assert_eq!(first_few(&["a"; 10]), "a, a, a, a, a, a, a, a, a, a");
        assert_eq!(first_few(&["a"; 11]), "a, a, a, a, a, a, a, a, a, a, …");
    }
}
