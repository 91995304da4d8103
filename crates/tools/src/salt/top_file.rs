//! Errors in a top file, which Salt only logs. It then leaves states out and exits 0 (`BaseHighState.get_top` and
//! `compound_match`, 3006 to 3008).

use std::collections::HashSet;

const UNKNOWN_NODEGROUP: &str = "Failed nodegroup expansion: unknown nodegroup ";
const INVALID_TARGET: &str = "Invalid compound target: ";
const INVALID_START: &str = "Invalid beginning operator";
const ERRORS: [&str; 4] = [
    "Unable to render top file",
    "Unrecognized target engine",
    INVALID_TARGET,
    INVALID_START,
];

#[derive(Default)]
pub struct TopFileLog {
    pub error: Option<String>,
    /// Each as `N@name`.
    unknown_nodegroups: HashSet<String>,
}

impl TopFileLog {
    pub fn read(&mut self, line: &str) {
        if let Some((_, name)) = line.split_once(UNKNOWN_NODEGROUP) {
            self.unknown_nodegroups.insert(format!("N@{}", name.trim_matches('"')));
        }
        let Some(start) = ERRORS.iter().find_map(|error| line.find(error)) else {
            return;
        };
        if !self.is_only_an_empty_group(&line[start..]) {
            self.error = Some(line[start..].to_owned());
        }
    }

    /// A group with no host in this environment is unknown to Salt, which drops the term and then matches nothing.
    /// That is the right answer, unless the target has `not` or `or`.
    fn is_only_an_empty_group(&self, error: &str) -> bool {
        if error.starts_with(INVALID_START) {
            return error.ends_with(" and") && !self.unknown_nodegroups.is_empty();
        }
        let Some((target, _)) = error
            .strip_prefix(INVALID_TARGET)
            .and_then(|rest| rest.split_once(" for results"))
        else {
            return false;
        };
        let words: Vec<&str> = target.split_whitespace().collect();
        words.iter().any(|word| self.unknown_nodegroups.contains(*word))
            && !words.iter().any(|word| matches!(*word, "not" | "or"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(lines: &[&str]) -> Option<String> {
        let mut log = TopFileLog::default();
        for line in lines {
            log.read(&format!("[ERROR   ] {line}"));
        }
        log.error
    }

    const NO_DB: &str = r#"Failed nodegroup expansion: unknown nodegroup "db""#;

    #[test]
    fn a_top_file_that_does_not_render_is_a_error() {
        assert_eq!(
            error(&["other", "Unable to render top file: x"]).unwrap(),
            "Unable to render top file: x"
        );
    }

    #[test]
    fn a_target_that_only_lacks_an_empty_group_is_no_error() {
        assert_eq!(
            error(&[NO_DB, "Invalid compound target: web* and N@db for results: True and"]),
            None
        );
        assert_eq!(error(&[NO_DB, "Invalid beginning operator: and"]), None);
    }

    #[test]
    fn with_not_or_or_the_dropped_group_changes_the_answer() {
        assert!(error(&[NO_DB, "Invalid compound target: not N@db for results: not"]).is_some());
        assert!(error(&[NO_DB, "Invalid beginning operator: or"]).is_some());
    }

    #[test]
    fn a_target_that_is_invalid_for_another_reason_is_a_error() {
        assert!(error(&[NO_DB, "Invalid compound target: web* and for results: True and"]).is_some());
        assert!(error(&["Invalid beginning operator: and"]).is_some());
    }
}
