//! Finds the machines that stay in the fleet under another name.

use std::collections::HashMap;

use tfleet_inventory::declare::schema;
use tfleet_inventory::load::planned::Planned;
use tfleet_model::fleet::{Field, Fleet, Host};
use tfleet_model::plan::Plan;

use super::host_objects::HostObjects;

/// The hosts that may be an earlier one.
pub struct NewNames<'a> {
    by_fingerprint: HashMap<String, &'a Host>,
    by_address: HashMap<String, &'a Host>,
    /// Whether the plan ends anything that could be a machine.
    destroys: bool,
}

impl<'a> NewNames<'a> {
    pub fn of(before: &Fleet, after: &'a Planned, plan: &Plan) -> Self {
        let mut destroyed = plan.current_changes().filter(|it| it.change.deletes());
        let mut names = Self {
            by_fingerprint: HashMap::new(),
            by_address: HashMap::new(),
            destroys: destroyed.any(|it| schema::resource_type(&it.kind).is_none()),
        };
        for host in after.loaded.fleet.hosts.values() {
            let is_new = !before.has_host(&host.name);
            if is_new || host.discovered {
                names
                    .by_fingerprint
                    .extend(host.machine().fingerprints().into_iter().map(|it| (it, host)));
            }
            if is_new && host.field(Field::Address).is_some() {
                names.by_address.extend(host.key_name().map(|address| (address, host)));
            }
        }
        names
    }

    pub fn of_machine(&self, gone: &Host, objects: &HostObjects) -> Option<&'a str> {
        if objects.lost().next().is_some() {
            return None;
        }
        let by_fingerprint = gone
            .machine()
            .fingerprints()
            .iter()
            .find_map(|it| self.by_fingerprint.get(it).copied());
        by_fingerprint
            .or_else(|| self.at_address_of(gone, objects))
            .map(|host| &*host.name)
    }

    /// A new machine may take an address over, so that counts only where the old one is known to stay.
    fn at_address_of(&self, gone: &Host, objects: &HostObjects) -> Option<&'a Host> {
        let stays = !objects.machine.is_empty() || !self.destroys;
        let host = self.by_address.get(&gone.key_name()?).filter(|_| stays)?;
        (host.text(Field::MachineId) == gone.text(Field::MachineId)).then_some(host)
    }
}
