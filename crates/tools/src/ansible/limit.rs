//! The `--limit` that keeps a playbook off the hosts that a step must leave alone.

use std::collections::HashSet;

use tfleet_model::fleet::{Fleet, Host};

/// Plays on this computer belong to every run.
pub const LOCALHOST: &str = "localhost";

/// The `--limit` among a step's own arguments. The last one counts.
pub fn own_limit(arguments: &[String]) -> Option<&str> {
    let mut limit = None;
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        if word == "-l" || word == "--limit" {
            limit = words.next();
        } else if let Some(value) = word.strip_prefix("--limit=").or_else(|| word.strip_prefix("-l")) {
            limit = Some(value);
        }
    }
    limit
}

/// One `--limit` for both a step's own and our file. Ansible splits at commas if there is one, and else at colons.
pub fn joined(own: Option<&str>, file: &str) -> String {
    match own {
        None => format!("@{file}"),
        Some(own) if own.contains(',') => format!("{own},@{file}"),
        Some(own) => format!("{own}:@{file}"),
    }
}

/// Patterns for the chosen hosts and this computer.
pub fn only(fleet: &Fleet, chosen: &[&Host]) -> Vec<String> {
    let mut patterns: Vec<String> = chosen.iter().map(|host| host.name.to_string()).collect();
    if !fleet.has_host(LOCALHOST) {
        patterns.push(LOCALHOST.to_owned());
    }
    patterns
}

/// Patterns for all that Ansible knows, less the fleet's hosts that are not chosen. None if all are.
pub fn all_but_others(fleet: &Fleet, chosen: &[&Host]) -> Vec<String> {
    let others = others(fleet, chosen);
    if others.is_empty() {
        return Vec::new();
    }
    // Excluding a host that is named like a group would exclude that group.
    if others.iter().any(|name| fleet.groups.contains_key(*name)) {
        return only(fleet, chosen);
    }
    let mut patterns = vec!["all".to_owned(), LOCALHOST.to_owned()];
    patterns.extend(others.into_iter().map(exclusion));
    patterns
}

/// Patterns that take the hosts that are not chosen out of another limit.
pub fn without_others(fleet: &Fleet, chosen: &[&Host]) -> Vec<String> {
    others(fleet, chosen).into_iter().map(exclusion).collect()
}

/// As a regex, since a name may hold characters that mean something in a pattern.
fn exclusion(name: &str) -> String {
    format!("!~{}$", fancy_regex::escape(name))
}

fn others<'a>(fleet: &'a Fleet, chosen: &[&Host]) -> Vec<&'a str> {
    let chosen: HashSet<&str> = chosen.iter().map(|host| &*host.name).collect();
    let listed = fleet.hosts.values().filter(|host| host.is_reachable());
    listed
        .map(|host| &*host.name)
        .filter(|name| !chosen.contains(name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steps_own_limit_is_found_in_every_spelling() {
        for line in ["-l web site.yml", "-lweb", "--limit web", "--limit=db --limit=web"] {
            assert_eq!(own_limit(&shlex::split(line).unwrap()), Some("web"), "{line}");
        }
        assert_eq!(own_limit(&["--list-tasks".to_owned()]), None);
    }

    #[test]
    fn our_file_joins_with_the_separator_that_the_steps_limit_uses() {
        assert_eq!(joined(Some("a:b"), "file"), "a:b:@file");
        assert_eq!(joined(Some("a,b"), "file"), "a,b,@file");
    }
}
