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
