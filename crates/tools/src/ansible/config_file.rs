//! Reads and edits single keys of `ansible.cfg`, and keeps every other line.

use std::ops::Range;

pub struct ConfigFile {
    text: String,
}

impl ConfigFile {
    pub fn new(text: String) -> Self {
        Self { text }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    /// A key's value, without a comment after it.
    pub fn get(&self, section: &str, key: &str) -> Option<&str> {
        let lines: Vec<&str> = self.text.lines().collect();
        let setting = lines[section_body(&lines, section)?]
            .iter()
            .find_map(|line| Setting::parse(line, key))?;
        Some(setting.value)
    }

    pub fn set(&mut self, section: &str, key: &str, value: &str) {
        let mut lines: Vec<&str> = self.text.lines().collect();
        let header = format!("[{section}]");
        let mut new_line = format!("{key} = {value}");
        match section_body(&lines, section) {
            Some(body) => {
                let old = body
                    .clone()
                    .find_map(|index| Some((index, Setting::parse(lines[index], key)?)));
                if let Some((index, setting)) = old {
                    new_line += setting.comment;
                    lines[index] = &new_line;
                } else {
                    // The comments at a section's end are often about the next one.
                    let last_setting = body.clone().rfind(|&index| !is_blank_or_comment(lines[index]));
                    lines.insert(last_setting.map_or(body.start, |index| index + 1), &new_line);
                }
            }
            None => {
                if !lines.is_empty() {
                    lines.push("");
                }
                lines.extend([header.as_str(), &new_line]);
            }
        }
        self.text = lines.join("\n") + "\n";
    }
}

struct Setting<'a> {
    value: &'a str,
    /// From the ` ;` on, if there is one.
    comment: &'a str,
}

impl<'a> Setting<'a> {
    /// `None` unless the line sets `key`.
    fn parse(line: &'a str, key: &str) -> Option<Self> {
        let (name, rest) = line.split_once(['=', ':'])?;
        if !name.trim().eq_ignore_ascii_case(key) {
            return None;
        }
        let (value, comment) = rest.split_at(rest.find(" ;").unwrap_or(rest.len()));
        Some(Self {
            value: value.trim(),
            comment,
        })
    }
}

/// The lines between a section's header and the next one.
fn section_body(lines: &[&str], section: &str) -> Option<Range<usize>> {
    let header = format!("[{section}]");
    let start = lines.iter().position(|line| line.trim_start().starts_with(&header))? + 1;
    let length = lines[start..]
        .iter()
        .take_while(|line| !line.trim_start().starts_with('['))
        .count();
    Some(start..start + length)
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim().is_empty() || line.trim_start().starts_with(['#', ';'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_setting(text: &str) -> String {
        let mut config = ConfigFile::new(text.to_owned());
        config.set("a", "key", "new");
        assert_eq!(config.get("a", "key"), Some("new"));
        config.into_text()
    }

    #[test]
    fn a_key_in_another_case_is_replaced_and_keeps_its_comment() {
        assert_eq!(
            after_setting("[b]\nkey = 1\n[a]\nKey: old ; why"),
            "[b]\nkey = 1\n[a]\nkey = new ; why\n"
        );
    }

    #[test]
    fn a_new_key_goes_after_the_last_setting_of_its_section() {
        assert_eq!(
            after_setting("[a]\nx = 1\n\n# key = 2\n[b]\n"),
            "[a]\nx = 1\nkey = new\n\n# key = 2\n[b]\n"
        );
    }

    #[test]
    fn a_new_section_goes_at_the_end() {
        assert_eq!(after_setting(""), "[a]\nkey = new\n");
        assert_eq!(after_setting("[b]\n"), "[b]\n\n[a]\nkey = new\n");
    }
}
