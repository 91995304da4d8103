//! Machines that data sources list: what tells them apart, and which of them are the same.

use std::cmp::Reverse;
use std::collections::HashMap;

use tfleet_model::fleet::unknown;
use tfleet_model::state::{Key, address};

use super::copied::Copied;
use super::object::Object;
use super::{Machine, provider_of};

/// What tells a machine from all others, however many resources and data sources show it.
pub fn cloud_id(kind: &str, id: &str) -> String {
    format!("{} {}", provider_of(kind), id.to_lowercase())
}

/// The last part of a listed machine's id, or its place in the list if that cannot be shown. `None` for a managed one.
pub fn label_of(object: &Object, id: Option<&Copied>) -> Option<String> {
    if !object.is_data_source() {
        return None;
    }
    Some(
        match id.filter(|id| !id.is_sensitive).and_then(|id| id.value.as_str()) {
            Some(id) => id.rsplit('/').next().unwrap_or(id).to_owned(),
            None => format!("{}-{}", object.resource.name, object.member.unwrap_or_default()),
        },
    )
}

/// Outermost first. The order in which data sources show a group's members may change, so a label replaces an index.
pub fn keys_of(object: &Object, label: Option<&str>) -> Vec<String> {
    let is_position = matches!(object.instance.key, Some(Key::Index(_)));
    let label = label.filter(|_| is_position || object.member.is_some());
    let own = object.instance.key.clone().filter(|_| !is_position || label.is_none());
    let of_modules = address::module_segments(&object.resource.module).into_iter();
    let keys = of_modules.filter_map(|module| module.key).chain(own);
    keys.map(|key| key.to_string())
        .chain(label.map(str::to_owned))
        .collect()
}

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

fn id_of<'m>(machine: &'m Machine) -> Option<&'m str> {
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
