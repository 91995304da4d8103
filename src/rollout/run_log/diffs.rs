//! Keeps the old side of diffs out of the log. It may hold a secret that has just been rotated, which the fleet no
//! longer has and so cannot mask.

use std::collections::HashMap;

const LEFT_OUT: &str = "-(old line, not logged)";

#[derive(Default)]
pub struct Diffs {
    /// By the host that is in the middle of printing one: how far its lines are indented.
    indents: HashMap<Option<String>, usize>,
}

impl Diffs {
    /// `text` is the next line, or several, of one host or of a program on this computer.
    pub fn without_old_lines(&mut self, host: Option<&str>, text: &str) -> String {
        let host = host.map(str::to_owned);
        let lines: Vec<String> = text.split('\n').map(|line| self.filter(&host, line)).collect();
        lines.join("\n")
    }

    fn filter(&mut self, host: &Option<String>, line: &str) -> String {
        let plain = console::strip_ansi_codes(line);
        let content = plain.trim_start_matches(' ');
        let indent = plain.len() - content.len();
        if content.starts_with("@@ -") {
            self.indents.insert(host.clone(), indent);
        } else if let Some(&margin) = self.indents.get(host) {
            if indent == margin && content.starts_with('-') && !content.starts_with("--- ") {
                return " ".repeat(margin) + LEFT_OUT;
            }
            if indent <= margin && !content.is_empty() && !content.starts_with(['+', '-', '\\']) {
                self.indents.remove(host);
            }
        }
        line.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_lines_are_left_out_in_any_colour_and_indent_until_the_diff_ends() {
        let printed = "- a list\n@@ -1,3 +1,2 @@\n - kept\n\x1b[0;31m-old\x1b[0m\n+new\nchanged\n- another\n  @@ -1 +1 @@\n  -old";
        let logged = printed
            .replace("\x1b[0;31m-old\x1b[0m", "-old")
            .replace("-old", LEFT_OUT);
        assert_eq!(Diffs::default().without_old_lines(None, printed), logged);
    }

    #[test]
    fn another_hosts_line_does_not_end_a_diff() {
        let mut diffs = Diffs::default();
        diffs.without_old_lines(Some("a"), "@@ -1 +1 @@");
        assert_eq!(diffs.without_old_lines(Some("b"), "done\n-x"), "done\n-x");
        assert_eq!(diffs.without_old_lines(Some("a"), "-x"), LEFT_OUT);
    }
}
