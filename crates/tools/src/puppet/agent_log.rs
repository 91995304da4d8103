//! What `puppet apply` logs, without the old and the new values of what it changes.

use std::sync::LazyLock;

use fancy_regex::Regex;
use indexmap::IndexSet;

const LEVELS: [&str; 5] = ["Debug: ", "Info: ", "Notice: ", "Warning: ", "Error: "];
/// An agent tells of each plugin that it fetches, and of the environment that it is given.
const PREPARATIONS: [&str; 2] = ["Notice: /File[", "Notice: Local environment: "];
/// Their values are a state, such as `running`, or what a command printed.
const WITHOUT_CONTENTS: [&str; 2] = ["ensure", "returns"];

/// Reads the log of one run, a line at a time.
pub struct AgentLog {
    is_dry_run: bool,
    /// The last message had values, which go on until a line starts another.
    is_within_values: bool,
    errors: Vec<String>,
    /// The resources that a dry run would change.
    pub pending: IndexSet<String>,
}

impl AgentLog {
    pub fn new(is_dry_run: bool) -> Self {
        Self {
            is_dry_run,
            is_within_values: false,
            errors: Vec::new(),
            pending: IndexSet::new(),
        }
    }

    /// The line without its values. `None` if it has nothing else.
    pub fn read(&mut self, line: &str) -> Option<String> {
        if !LEVELS.iter().any(|level| line.starts_with(level)) {
            return (!self.is_within_values).then(|| line.to_owned());
        }
        if PREPARATIONS.iter().any(|start| line.starts_with(start)) {
            return None;
        }
        self.pending
            .extend(resource_in(line).filter(|_| self.is_dry_run).map(str::to_owned));
        let shortened = self.without_values(line);
        self.is_within_values = shortened.is_some();
        let line = shortened.unwrap_or_else(|| line.to_owned());
        if line.starts_with("Error: ") {
            self.errors.push(line.clone());
        }
        Some(line)
    }

    fn without_values(&self, line: &str) -> Option<String> {
        let (property, message) = split_at_property(line)?;
        if line.starts_with("Notice: ") {
            let verb = if self.is_dry_run { "would change" } else { "changed" };
            return Some(format!("{property}: {verb}"));
        }
        let cause = message.strip_prefix("change from ")?.split_once(" failed: ");
        Some(match cause {
            Some((_, cause)) => format!("{property}: change failed: {cause}"),
            None => format!("{property}: change failed"),
        })
    }

    /// Why the run failed. Puppet also logs errors that it goes on from, so one that names a resource comes first.
    pub fn cause(&self) -> Option<&str> {
        let of_resource = self.errors.iter().find(|error| error.starts_with("Error: /"));
        let of_catalog = || self.errors.iter().find(|error| error.contains("catalog"));
        Some(of_resource.or_else(of_catalog).or(self.errors.first())?)
    }
}

/// The `Host[db]` of `Notice: /Stage[main]/Host[db]/ip: message`.
fn resource_in(line: &str) -> Option<&str> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:Notice|Warning): /.*?/([A-Z][\w:]*\[(?:(?!\]/[A-Z]).)*?\])/[a-z0-9_]+:").expect("it is valid")
    });
    Some(PATTERN.captures(line).ok()??.get(1)?.as_str())
}

/// Splits `Notice: /Stage[main]/Host[db]/ip: message` before the message.
fn split_at_property(line: &str) -> Option<(&str, &str)> {
    for (start, _) in line.match_indices("]/") {
        let (name, message) = line[start + 2..].split_once(':')?;
        if name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        {
            let property = &line[..start + 2 + name.len()];
            return (!WITHOUT_CONTENTS.contains(&name)).then_some((property, message.trim_start()));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_is_named_without_its_values_and_other_messages_stay_whole() {
        let printed = "\
Notice: /Stage[main]/App::Db[a]/Ini_setting[pw]/value: current_value 'old', should be 'new
lines' (noop)
Notice: /Stage[main]/Main/File[/a]/content:
@@ -1 +1 @@
+new
Notice: /Stage[main]/Main/Exec[b]/returns: no such file
and more
Error: /Stage[main]/Main/Cron[c]/command: change from 'old' to 'new' failed: no crontab
Notice: Applied catalog";
        let mut log = AgentLog::new(true);
        let shown: Vec<String> = printed.lines().filter_map(|line| log.read(line)).collect();
        assert_eq!(Vec::from_iter(&log.pending), ["Ini_setting[pw]", "File[/a]", "Exec[b]"]);
        assert_eq!(
            shown,
            [
                "Notice: /Stage[main]/App::Db[a]/Ini_setting[pw]/value: would change",
                "Notice: /Stage[main]/Main/File[/a]/content: would change",
                "Notice: /Stage[main]/Main/Exec[b]/returns: no such file",
                "and more",
                "Error: /Stage[main]/Main/Cron[c]/command: change failed: no crontab",
                "Notice: Applied catalog",
            ]
        );
    }

    #[test]
    fn an_error_that_puppet_went_on_from_is_not_the_cause() {
        let mut log = AgentLog::new(false);
        log.read("Error: Facter: a fact is broken");
        log.read("Error: /Stage[main]/Main/Exec[b]/returns: change from 'notrun' to ['0'] failed: exit 1");
        assert!(log.cause().unwrap().contains("Exec[b]"));
    }
}
