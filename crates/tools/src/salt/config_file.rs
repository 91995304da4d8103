//! Edits one of Salt's YAML files, and keeps the user's comments and layout.

use std::ops::Range;

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::{bail, yaml};

pub fn parse(source: &str) -> Result<Value> {
    match yaml::parse(source)? {
        map @ (Value::Null | Value::Object(_)) => Ok(map),
        _ => bail!("it is not a YAML map"; "fix it, or remove the file"),
    }
}

/// Replaces or adds one top-level key, and keeps the text of all the others.
pub fn set(source: &str, key: &str, value: Value) -> Result<String> {
    let entry = yaml::write(&json!({key: value}));
    let mut lines: Vec<&str> = source.lines().collect();
    lines.splice(lines_of_entry(&lines, key), entry.lines());
    let edited = lines.join("\n") + "\n";

    // Anchors and flow style can defeat an edit by lines, so the result is read back.
    let mut expected = parse(source)?;
    expected[key] = value;
    if parse(&edited).ok() != Some(expected) {
        bail!("tfleet cannot add `{key}` without disturbing the rest"; "add this by hand:\n{entry}");
    }
    Ok(edited)
}

/// The lines of a key and its value, without the comments that follow. For a new key, the end of the file.
fn lines_of_entry(lines: &[&str], key: &str) -> Range<usize> {
    let Some(start) = lines.iter().position(|line| starts_entry(line, key)) else {
        return lines.len()..lines.len();
    };
    let mut end = start + 1;
    for (index, line) in lines.iter().enumerate().skip(start + 1) {
        if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        if !line.starts_with([' ', '\t', '-', ']', '}']) {
            break;
        }
        end = index + 1;
    }
    start..end
}

fn starts_entry(line: &str, key: &str) -> bool {
    line.split(':')
        .next()
        .is_some_and(|name| name.trim_end().trim_matches(['"', '\'']) == key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_of_several_lines_is_replaced_and_the_comments_around_it_stay() {
        let old = "# first\n'dirs':\n- a\n# inside\n- b\n\n# of the next\nnext: 1\n";
        assert_eq!(
            set(old, "dirs", json!(["c"])).unwrap(),
            "# first\ndirs:\n  - c\n\n# of the next\nnext: 1\n"
        );
    }

    #[test]
    fn an_edit_that_would_change_another_key_is_refused() {
        assert!(set("dirs: &shared [a]\nother: *shared\n", "dirs", json!(["c"])).is_err());
    }
}
