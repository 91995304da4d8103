//! Keeps the lines of diffs out of the log, whichever program prints them. They may hold a secret that tfleet does not
//! know, such as one that has just been rotated.

use std::collections::HashMap;

const LEFT_OUT: &str = "(a diff, not logged)";

#[derive(Default)]
pub struct Diffs {
    /// By the host that is in the middle of printing one: how far its lines are indented.
    indents: HashMap<Option<String>, usize>,
}

impl Diffs {
    /// `text` is the next line, or several, of one host or of a program on this computer. `None` if nothing is left.
    pub fn remove_from(&mut self, host: Option<&str>, text: &str) -> Option<String> {
        let host = host.map(str::to_owned);
        let lines: Vec<&str> = text.split('\n').filter_map(|line| self.filter(&host, line)).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn filter<'a>(&mut self, host: &Option<String>, line: &'a str) -> Option<&'a str> {
        let plain = console::strip_ansi_codes(line);
        let content = plain.trim_start_matches(' ');
        let indent = plain.len() - content.len();
        if content.starts_with("@@ -") {
            let is_first_hunk = self.indents.insert(host.clone(), indent).is_none();
            return is_first_hunk.then_some(LEFT_OUT);
        }
        if let Some(&margin) = self.indents.get(host)
            && (indent > margin || content.is_empty() || content.starts_with(['+', '-', '\\']))
        {
            return None;
        }
        self.indents.remove(host);
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_a_diff_is_left_out_in_any_colour_and_indent() {
        let printed = "- a list\n@@ -1,3 +1,2 @@ a\n kept\n\x1b[0;31m-old\x1b[0m\n+new\nchanged\n- another\n  @@ -1 +1 @@\n  -old";
        assert_eq!(
            Diffs::default().remove_from(None, printed).unwrap(),
            format!("- a list\n{LEFT_OUT}\nchanged\n- another\n{LEFT_OUT}")
        );
    }

    #[test]
    fn another_hosts_line_does_not_end_a_diff() {
        let mut diffs = Diffs::default();
        diffs.remove_from(Some("a"), "@@ -1 +1 @@");
        assert_eq!(diffs.remove_from(Some("b"), "done\n-x").unwrap(), "done\n-x");
        assert_eq!(diffs.remove_from(Some("a"), "-x"), None);
    }
}
