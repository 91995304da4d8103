//! The vars and the facts that a host is built from.

use std::collections::BTreeMap;

use tfleet_model::fleet::{Entry, Field, Fleet, Host};

use super::section::canonical;

/// Without the credentials, which differ from one person to the next and are nothing that a host is built from.
pub fn vars_of<'a>(fleet: &'a Fleet, host: &'a Host) -> Vec<&'a Entry> {
    let is_credential = |field: Field| field.is_secret() || field == Field::IdentityFile;
    let mut vars = fleet.vars(host);
    vars.retain(|entry| !Field::from_ansible(&entry.key).is_some_and(is_credential));
    vars
}

/// A roster's `grains` are facts to Salt.
pub fn facts_of(host: &Host) -> Vec<&Entry> {
    let grains = host.roster.winners().filter(|entry| entry.key == "grains");
    host.facts.winners().chain(grains).collect()
}

pub fn contents(entries: Vec<&Entry>) -> BTreeMap<&str, String> {
    let mut contents: BTreeMap<&str, String> = BTreeMap::new();
    for entry in entries {
        *contents.entry(&entry.key).or_default() += &canonical(entry.value.clone());
    }
    contents
}
