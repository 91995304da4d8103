//! A word of a target, and an error that points at it.

use tfleet_base::error::Error;

/// How many characters of the target are shown before the word.
const CONTEXT_BEFORE: usize = 60;
/// And from the word on.
const CONTEXT_AFTER: usize = 120;

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    /// In bytes, from the start of the target.
    pub offset: usize,
}

impl Token<'_> {
    /// Shows the target under an error, with carets under this word.
    pub fn point_at(self, target: &str, mut error: Error) -> Error {
        let start = target.ceil_char_boundary(self.offset.saturating_sub(CONTEXT_BEFORE));
        let before = on_one_line(&target[start..self.offset]);
        let after: String = on_one_line(&target[self.offset..])
            .chars()
            .take(CONTEXT_AFTER)
            .collect();
        let indent = " ".repeat(console::measure_text_width(&before));
        let carets = "^".repeat(console::measure_text_width(self.text).clamp(1, CONTEXT_AFTER));
        error.message += &format!("\n  {before}{after}\n  {indent}{carets}");
        error
    }
}

fn on_one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Splits on white space. Salt needs spaces around brackets; we also take one that touches a term.
pub(super) fn tokens(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut word_offset = 0;
    for piece in source.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let term = without_outer_brackets(word);
        let opening = word.len() - word.trim_start_matches('(').len();
        let closing = word.len() - opening - term.len();
        let mut texts = vec!["("; opening];
        if !term.is_empty() {
            texts.push(term);
        }
        texts.extend(vec![")"; closing]);

        let mut offset = word_offset;
        for text in texts {
            tokens.push(Token { text, offset });
            offset += text.len();
        }
        word_offset += piece.len();
    }
    tokens
}

/// A closing bracket stays if it belongs to the term, as in the regex `E@(a|b)`.
fn without_outer_brackets(word: &str) -> &str {
    let term = word.trim_start_matches('(');
    let opened = term.matches('(').count();
    let closed = term.matches(')').count() - term.matches(r"\)").count();
    let at_end = term.len() - term.trim_end_matches(')').len();
    &term[..term.len() - closed.saturating_sub(opened).min(at_end)]
}

/// A term that names its matcher, such as `G@os:Debian` or `G|@mac|52:54:*`.
pub(super) struct Prefixed<'a> {
    pub(super) letter: char,
    pub(super) delimiter: &'a str,
    pub(super) expression: &'a str,
}

pub(super) fn split_prefix(word: &str) -> Option<Prefixed<'_>> {
    let letter = word.chars().next().filter(char::is_ascii_alphabetic)?;
    let (delimiter, expression) = word[1..].split_once('@')?;
    match delimiter.chars().count() {
        0 => Some(Prefixed {
            letter,
            delimiter: ":",
            expression,
        }),
        1 if letter.is_ascii_uppercase() => Some(Prefixed {
            letter,
            delimiter,
            expression,
        }),
        _ => None,
    }
}

pub fn looks_compound(source: &str) -> bool {
    tokens(source).iter().any(|token| {
        let is_operator = ["and", "or", "not"]
            .iter()
            .any(|operator| token.text.eq_ignore_ascii_case(operator));
        is_operator || matches!(token.text, "(" | ")") || split_prefix(token.text).is_some()
    })
}
