//! Faults in a top file, which Salt only logs. It then leaves states out and exits 0 (`BaseHighState.get_top` and
//! `compound_match`, 3006 to 3008).

use std::collections::HashSet;

const UNKNOWN_NODEGROUP: &str = "Failed nodegroup expansion: unknown nodegroup ";
const INVALID_TARGET: &str = "Invalid compound target: ";
const INVALID_START: &str = "Invalid beginning operator";
const FAULTS: [&str; 4] = ["Unable to render top file", "Unrecognized target engine", INVALID_TARGET, INVALID_START];

#[derive(Default)]
pub struct TopFileLog {
    pub fault: Option<String>,
    /// Each as `N@name`.
    unknown_nodegroups: HashSet<String>,
}

impl TopFileLog {
    pub fn read(&mut self, line: &str) {
        if let Some((_, name)) = line.split_once(UNKNOWN_NODEGROUP) {
            self.unknown_nodegroups.insert(format!("N@{}", name.trim_matches('"')));
        }
        let Some(start) = FAULTS.iter().find_map(|fault| line.find(fault)) else { return };
        if !self.is_only_an_empty_group(&line[start..]) {
            self.fault = Some(line[start..].to_owned());
        }
    }

    /// A group with no host in this environment is unknown to Salt, which drops the term and then matches nothing.
    /// That is the right answer, unless the target has `not` or `or`.
    fn is_only_an_empty_group(&self, fault: &str) -> bool {
        if fault.starts_with(INVALID_START) {
            return fault.ends_with(" and") && !self.unknown_nodegroups.is_empty();
        }
        let Some((target, _)) = fault.strip_prefix(INVALID_TARGET).and_then(|rest| rest.split_once(" for results"))
        else {
            return false;
        };
        let words: Vec<&str> = target.split_whitespace().collect();
        words.iter().any(|word| self.unknown_nodegroups.contains(*word))
            && !words.iter().any(|word| matches!(*word, "not" | "or"))
    }
}
