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

    /// A key's value, without comments. The lines of one that is continued are joined by spaces.
    pub fn get(&self, section: &str, key: &str) -> Option<String> {
        let lines: Vec<&str> = self.text.lines().collect();
        let own = &lines[lines_of_setting(&lines, section, key)?];
        let (_, first) = own[0].split_once(['=', ':'])?;
        let further = own[1..].iter().copied().filter(|line| !is_blank_or_comment(line));
        let parts = [first]
            .into_iter()
            .chain(further)
            .map(|line| split_comment(line).0.trim());
        Some(Vec::from_iter(parts).join(" ").trim().to_owned())
    }

    /// The items between its commas.
    pub fn list(&self, section: &str, key: &str) -> Vec<String> {
        let value = self.get(section, key).unwrap_or_default();
        let items = value.split(',').map(|item| item.trim().trim_matches(['"', '\'']));
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    pub fn set(&mut self, section: &str, key: &str, value: &str) {
        let mut lines: Vec<&str> = self.text.lines().collect();
        let header = format!("[{section}]");
        let new_line;
        if let Some(old) = lines_of_setting(&lines, section, key) {
            let first = lines[old.start];
            new_line = format!("{}{key} = {value}{}", indent_of(first), split_comment(first).1);
            let comments = lines[old.clone()]
                .iter()
                .copied()
                .filter(|line| is_blank_or_comment(line));
            let kept = Vec::from_iter([new_line.as_str()].into_iter().chain(comments));
            lines.splice(old, kept);
        } else if let Some(body) = section_body(&lines, section) {
            // The comments at a section's end are often about the next one.
            let mut settings = body.clone().filter(|&index| !is_blank_or_comment(lines[index]));
            let indent = settings.clone().next().map_or("", |index| indent_of(lines[index]));
            new_line = format!("{indent}{key} = {value}");
            lines.insert(settings.next_back().map_or(body.start, |index| index + 1), &new_line);
        } else {
            new_line = format!("{key} = {value}");
            lines.extend((!lines.is_empty()).then_some(""));
            lines.extend([header.as_str(), &new_line]);
        }
        self.text = lines.join("\n") + "\n";
    }
}

/// A setting goes on over the lines that are indented deeper than its first.
fn lines_of_setting(lines: &[&str], section: &str, key: &str) -> Option<Range<usize>> {
    let mut settings: Vec<Range<usize>> = Vec::new();
    for index in section_body(lines, section)?.filter(|&index| !is_blank_or_comment(lines[index])) {
        match settings.last_mut() {
            Some(last) if indent_of(lines[index]).len() > indent_of(lines[last.start]).len() => last.end = index + 1,
            _ => settings.push(index..index + 1),
        }
    }
    let has_key = |line: &str| {
        line.split_once(['=', ':'])
            .is_some_and(|(name, _)| name.trim().eq_ignore_ascii_case(key))
    };
    settings.into_iter().find(|setting| has_key(lines[setting.start]))
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// The comment starts at a ` ;`.
fn split_comment(line: &str) -> (&str, &str) {
    line.split_at(line.find(" ;").unwrap_or(line.len()))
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
        assert_eq!(config.get("a", "key").unwrap(), "new");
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

    #[test]
    fn a_value_goes_on_over_deeper_lines_and_is_replaced_whole() {
        let text = "[a]\n  key = one, ; first\n    # why\n\n    two,\n  other = 1\n     key = not\n";
        assert_eq!(ConfigFile::new(text.to_owned()).list("a", "key"), ["one", "two"]);
        assert_eq!(
            after_setting(text),
            "[a]\n  key = new ; first\n    # why\n\n  other = 1\n     key = not\n"
        );
    }

    proptest::proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn setting_one_key_changes_no_other(lines in proptest::collection::vec(" {0,2}(key = a|other = b|c,|# d|)", 0..6)) {
            let before = ConfigFile::new(format!("[a]\nfirst = 1\n{}", lines.join("\n")));
            let after = ConfigFile::new(after_setting(&before.text));
            for key in ["first", "other"] {
                proptest::prop_assert_eq!(before.get("a", key), after.get("a", key));
            }
        }
    }
}
