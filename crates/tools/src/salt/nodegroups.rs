//! The fleet's groups and nodegroups as Salt's nodegroups, each a plain list of names.

use std::collections::{BTreeMap, HashSet};

use tfleet_base::error::Result;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::{RuleMatcher, Target};
use tfleet_model::fleet::{Host, UNGROUPED};

/// A term for an empty nodegroup. Salt drops an empty one from an expression, and `not not *` is invalid.
const NO_HOST: &str = "E@(?!)";

/// Those of `hosts` that each group and nodegroup holds. A nodegroup that cannot be evaluated has its error.
pub fn members<'a>(loaded: &'a Loaded, hosts: &[&'a Host]) -> BTreeMap<&'a str, Result<Vec<&'a str>>> {
    let fleet = &loaded.fleet;
    let mut groups = fleet.names_by_group(hosts);
    let ungrouped = hosts.iter().filter(|host| host.is_ungrouped());
    groups.insert(UNGROUPED, ungrouped.map(|host| &*host.name).collect());

    let mut members: BTreeMap<_, _> = groups.into_iter().map(|(name, hosts)| (name, Ok(hosts))).collect();
    if fleet.nodegroups.is_empty() {
        return members;
    }
    let wanted: HashSet<&str> = hosts.iter().map(|host| &*host.name).collect();
    let mut matcher = RuleMatcher::new(&loaded.registry);
    for name in fleet.nodegroups.keys() {
        let matched = matcher.evaluate(fleet, Target::new("nodegroup", name));
        let names = matched.map(|matched| {
            let names = matched.sorted(fleet).into_iter().map(|host| &*host.name);
            names.filter(|name| wanted.contains(name)).collect()
        });
        members.insert(name, names);
    }
    members
}

/// One word of a compound expression that matches exactly these names.
pub fn list_term(names: &[&str]) -> String {
    let breaks_list = |c: char| c == ',' || c.is_whitespace();
    if names.is_empty() {
        NO_HOST.to_owned()
    } else if names.iter().any(|name| name.contains(breaks_list)) {
        let escaped: Vec<String> = names.iter().map(|name| as_pattern(name)).collect();
        format!("E@(?:{})$", escaped.join("|"))
    } else {
        format!("L@{}", names.join(","))
    }
}

/// Salt splits an expression at any space, so none is left as it is.
fn as_pattern(name: &str) -> String {
    let mut pattern = String::new();
    for c in fancy_regex::escape(name).chars() {
        if c.is_whitespace() {
            pattern += &format!("\\u{:04x}", u32::from(c));
        } else {
            pattern.push(c);
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_a_list_cannot_hold_make_one_word_all_the_same() {
        assert_eq!(list_term(&["a", "b.c"]), "L@a,b.c");
        assert_eq!(list_term(&["a,b", "c d."]), r"E@(?:a,b|c\u0020d\.)$");
    }
}
