//! A machine that several resources or data sources have counts once.

use std::cmp::Reverse;
use std::collections::HashMap;

use tfleet_model::fleet::unknown;

use super::Machine;
use super::listed::{cloud_id, provider_of};

/// Of the sightings of one machine, the managed resource counts, else the data source that says the most.
pub fn once_each(found: Vec<Machine>) -> Vec<Machine> {
    if !found.iter().any(Machine::is_listed) {
        return found;
    }
    let (mut listed, mut machines): (Vec<_>, Vec<_>) = found.into_iter().partition(Machine::is_listed);
    // In a plan, a data source that is read only during the apply shows no particular machine yet.
    listed.retain(|machine| !id_of(machine).is_some_and(unknown::is_in_text));
    listed.sort_by_key(|machine| Reverse(machine.facts.len()));

    let mut known: HashMap<String, usize> = HashMap::new();
    for (position, machine) in machines.iter().enumerate() {
        known.extend(signs_of(machine).map(|sign| (sign, position)));
    }
    for machine in listed {
        match signs_of(&machine).find_map(|sign| known.get(&sign).copied()) {
            Some(first) => machines[first].also_listed_by.push(&machine.resource.name),
            None => {
                known.extend(signs_of(&machine).map(|sign| (sign, machines.len())));
                machines.push(machine);
            }
        }
    }
    machines
}

pub(super) fn id_of<'m>(machine: &'m Machine) -> Option<&'m str> {
    let (_, id) = machine.facts.iter().find(|(key, _)| key == "id")?;
    id.value.as_str()
}

/// An Azure scale set lists a machine under another id than its resource has, so its name and address count too.
fn signs_of(machine: &Machine) -> impl Iterator<Item = String> + use<> {
    let kind = &machine.resource.kind;
    let name_and_address = Option::zip(machine.names.first(), machine.addresses.private.first())
        .filter(|_| provider_of(kind) == "azurerm")
        .map(|(name, address)| format!("{name} at {address}"));
    let id = id_of(machine).map(|id| cloud_id(kind, id));
    id.into_iter().chain(name_and_address)
}
