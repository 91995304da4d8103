//! Finds the machines that stay in the fleet under another name.

use std::collections::HashMap;

use crate::fleet::{Field, Fleet, Host};
use crate::load::planned::Planned;

/// The hosts that may be an earlier one, by what tells their machines.
pub struct NewNames<'a>(HashMap<String, &'a str>);

impl<'a> NewNames<'a> {
    pub fn of(before: &Fleet, after: &'a Planned) -> Self {
        let mut names = HashMap::new();
        for host in after.loaded.fleet.hosts.values() {
            if host.discovered || !before.has_host(&host.name) {
                names.extend(signs_of(host).into_iter().map(|sign| (sign, &*host.name)));
            }
        }
        Self(names)
    }

    pub fn of_machine(&self, gone: &Host) -> Option<&'a str> {
        signs_of(gone).iter().find_map(|sign| self.0.get(sign)).copied()
    }
}

/// The address counts only for a machine that Terraform does not know, since a new one may take it over.
fn signs_of(host: &Host) -> Vec<String> {
    let fingerprints = host.machine_fingerprints();
    if fingerprints.is_empty() && host.field(Field::Address).is_some() {
        return Vec::from_iter(host.key_name());
    }
    fingerprints
}
