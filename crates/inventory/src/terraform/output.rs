//! Terraform's own output, as a person may see it. Terraform hides only what the code marks as sensitive.

use tfleet_base::redactor::Redactor;
use tfleet_base::secret::{MASK, is_named_like_a_secret};

/// These are what a review of a plan is for. The secrets that we know are hidden within them.
const SCRIPTS: [&str; 2] = ["user_data", "custom_data"];
const PROGRESS: [&str; 4] = [
    "Waiting for ",
    ": Refreshing state...",
    ": Reading...",
    ": Read complete after ",
];

/// Masks one stream. A value that the apply makes is in no fleet yet, so the attribute's name counts too.
#[derive(Default)]
pub struct Mask {
    unfinished: String,
    /// The word that ends the text of a secret attribute, while we are inside it.
    heredoc_end: Option<String>,
}

impl Mask {
    pub fn piece(&mut self, redactor: &Redactor, piece: &str) -> String {
        if redactor.shows_sensitive() {
            return piece.to_owned();
        }
        let text = redactor.piece(&mut self.unfinished, piece);
        text.split_inclusive('\n').map(|line| self.line(line)).collect()
    }

    fn line(&mut self, line: &str) -> String {
        let plain = console::strip_ansi_codes(line);
        if let Some(end) = &self.heredoc_end {
            if plain.split_whitespace().next() == Some(end) {
                self.heredoc_end = None;
            }
            return String::new();
        }
        let Some((attribute, value)) = secret_assignment(&plain) else {
            return line.to_owned();
        };
        let (value, remark) = match value.trim_end().strip_suffix(" # forces replacement") {
            Some(value) => (value, " # forces replacement"),
            None => (value.trim_end(), ""),
        };
        self.heredoc_end = value
            .strip_prefix("<<")
            .map(|end| end.trim_start_matches('-').to_owned());
        format!("{attribute} = {MASK}{remark}\n")
    }
}

/// Splits a line such as `+ "password" = "text"`.
fn secret_assignment(line: &str) -> Option<(&str, &str)> {
    let (attribute, value) = line.split_once(" = ")?;
    let name = attribute.split_whitespace().next_back()?.trim_matches('"');
    let is_secret = is_named_like_a_secret(name) && !SCRIPTS.iter().any(|script| name.contains(script));
    let is_literal = value.starts_with(|c: char| c == '"' || c.is_ascii_digit()) || value.starts_with("<<");
    (is_secret && is_literal).then_some((attribute, value))
}

/// A line that says which resource a plan is reading, without its id.
pub fn progress(line: &str) -> Option<&str> {
    let is_progress = !line.starts_with(' ') && PROGRESS.iter().any(|words| line.contains(words));
    let without_id = line.split_once(" [id=").map_or(line, |(before, _)| before);
    is_progress.then(|| without_id.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_attribute_loses_its_value_and_all_else_stays() {
        let redactor = Redactor::new(["known1"]);
        for (printed, shown) in [
            ("  + password = \"a\"\n", "  + password = (sensitive)\n"),
            (
                "  \x1b[33m~\x1b[0m \"db_pass\" = 12 -> 13 # forces replacement\n",
                "  ~ \"db_pass\" = (sensitive) # forces replacement\n",
            ),
            (
                "+ private_key = <<-EOT\n    abc\n  EOT -> null\n+ port = 22\n",
                "+ private_key = (sensitive)\n+ port = 22\n",
            ),
            ("+ token = (known after apply)\n", "+ token = (known after apply)\n"),
            ("+ user_data = \"run known1\"\n", "+ user_data = \"run (sensitive)\"\n"),
        ] {
            assert_eq!(Mask::default().piece(&redactor, printed), shown);
        }
    }

    #[test]
    fn progress_is_shown_without_ids_and_a_value_is_no_progress() {
        assert_eq!(
            progress("a.b: Refreshing state... [id=secret]\n"),
            Some("a.b: Refreshing state...")
        );
        assert_eq!(progress("  + input = \"a.b: Reading...\"\n"), None);
    }
}
