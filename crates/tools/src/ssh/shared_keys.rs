//! The hosts' keys in the team's record, by which a fresh clone refuses what an old one would.

use std::collections::{BTreeMap, HashSet};

use tfleet_inventory::load::team::{HostKeys, SharedFleet};
use tfleet_model::fleet;

use super::keys_file::KeysFile;

/// By the name that ssh has them under.
pub type KeysByName = BTreeMap<String, HostKeys>;

/// Gives a clone's list the keys of the team that it lacks, and takes out those that the team has dropped. A key that
/// the clone has stays, since the record may have been filled from a clone that trusted too much.
///
/// `machine_at` gives the machine that the fleet has under a name, or `None` if it has no such host.
pub fn adopt<'a>(team: &KeysByName, own: &mut KeysFile, machine_at: impl Fn(&str) -> Option<&'a [String]>) {
    for (name, keys) in team {
        let is_of_this_machine = match machine_at(name) {
            Some(machine) => !fleet::is_replaced(&keys.machine, machine),
            None => keys.machine.is_empty(),
        };
        if is_of_this_machine {
            own.remove_lines(&keys.forgotten);
            own.add_lines_of_new_names(&keys.lines);
        }
    }
}

/// Adds the keys of the machines that the team has none of. Returns whether that changed anything.
pub fn contribute(team: &mut KeysByName, own: &KeysByName) -> bool {
    let mut has_changed = false;
    for (name, own) in own {
        let keys = team.entry(name.clone()).or_default();
        let before = keys.clone();
        if fleet::is_replaced(&keys.machine, &own.machine) {
            *keys = HostKeys::default();
        }
        if keys.lines.is_empty() {
            keys.lines.clone_from(&own.lines);
            keys.forgotten.retain(|line| !own.lines.contains(line));
        }
        if own.machine.len() > keys.machine.len() {
            keys.machine.clone_from(&own.machine);
        }
        has_changed |= *keys != before;
    }
    has_changed
}

/// Drops those of the machines that no host has any part of. Returns whether there were any.
pub fn drop_departed(team: &mut KeysByName, parts: &HashSet<String>) -> bool {
    let before = team.len();
    team.retain(|_, keys| keys.machine.is_empty() || keys.machine.iter().any(|part| parts.contains(part)));
    team.len() != before
}

pub fn forget(shared: &mut SharedFleet, names: &[String]) -> bool {
    let mut has_changed = false;
    for name in names {
        if let Some(keys) = shared.host_keys.get_mut(name).filter(|keys| !keys.lines.is_empty()) {
            keys.forgotten.append(&mut keys.lines);
            has_changed = true;
        }
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(machine: &str, key: &str) -> KeysByName {
        let keys = HostKeys {
            machine: vec![machine.to_owned()],
            lines: vec![format!("a {key}")],
            ..HostKeys::default()
        };
        [("a".to_owned(), keys)].into()
    }

    #[test]
    fn the_first_key_of_a_machine_stays_until_it_is_forgotten_or_the_machine_is_replaced() {
        let mut shared = SharedFleet {
            host_keys: keys("old", "first"),
            ..SharedFleet::default()
        };
        assert!(!contribute(&mut shared.host_keys, &keys("old", "second")));

        assert!(forget(&mut shared, &["a".to_owned()]));
        assert!(contribute(&mut shared.host_keys, &keys("old", "second")));
        let recorded = &shared.host_keys["a"];
        assert_eq!([&recorded.lines[..], &recorded.forgotten], [["a second"], ["a first"]]);

        assert!(contribute(&mut shared.host_keys, &keys("new", "third")));
        assert!(shared.host_keys == keys("new", "third"));
    }
}
