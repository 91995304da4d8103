//! Which machine a host is. Host keys, receipts, plans and rollouts all go by this one answer.

use tfleet_base::digest;

use super::{Field, Host};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MachineIdentity<'a> {
    /// The host's `machine_id`, which is the whole truth.
    Declared(&'a str),
    /// The fingerprints of the Terraform objects that hold its address.
    Objects(&'a [String]),
    Unknown,
}

impl Host {
    pub fn machine(&self) -> MachineIdentity<'_> {
        match self.text(Field::MachineId) {
            Some(id) => MachineIdentity::Declared(id),
            None if self.objects.is_empty() => MachineIdentity::Unknown,
            None => MachineIdentity::Objects(&self.objects),
        }
    }
}

impl MachineIdentity<'_> {
    /// They change when the machine is replaced.
    pub fn fingerprints(self) -> Vec<String> {
        match self {
            Self::Declared(id) => vec![digest::fingerprint(id)],
            Self::Objects(fingerprints) => fingerprints.to_vec(),
            Self::Unknown => Vec::new(),
        }
    }
}

impl super::Fleet {
    /// `made` are the fingerprints of the objects that a rollout has made.
    pub fn note_new_machines(&mut self, made: &std::collections::HashSet<String>) {
        let is_new = |host: &&Host| host.machine().fingerprints().iter().any(|part| made.contains(part));
        self.new_machines
            .extend(self.hosts.values().filter(is_new).map(|host| host.name.clone()));
    }
}

/// Whether something that a host was is gone, and something else stands in its place.
pub fn is_replaced(before: &[String], now: &[String]) -> bool {
    before.iter().any(|old| !now.contains(old)) && now.iter().any(|new| !before.contains(new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_only_comes_or_only_goes_is_no_replacement() {
        let parts = |letters: &str| Vec::from_iter(letters.chars().map(String::from));
        assert!(!is_replaced(&parts("a"), &parts("ab")));
        assert!(!is_replaced(&parts("ab"), &parts("a")));
        assert!(is_replaced(&parts("ab"), &parts("ac")));
    }
}
