//! Discovery: hosts from the cloud resources of a state, by a table of machine types.

mod addresses;
mod copied;
mod host;
mod joins;
mod machine;
pub mod missed;
mod names;
mod needed;
mod object;
pub mod path;
mod table;
mod tags;

use std::collections::HashMap;

use serde_json::Value;

use self::copied::Copier;
pub use self::host::{group_name, hosts};
use self::joins::{JoinIndex, Lookup};
pub use self::machine::Machine;
pub use self::needed::Needed;
use self::object::Object;
pub use self::table::MachineTypes;
use crate::base::error::Result;
use crate::base::limits;
use crate::base::parallel::map_each;
use crate::config::{MachineType, ValuePath};
use crate::fleet::unknown;
use crate::state::State;
use crate::state::address::Address;

/// Every machine in a state, once: the managed ones in the state's order, and then those that data sources list.
pub fn machines<'a>(state: &'a State<'a>, table: &MachineTypes) -> Result<Vec<Machine<'a>>> {
    let found = with_objects(state, table, |objects, index| {
        map_each(objects, |(entry, object)| Machine::read(object, entry, table, index))
    })?;
    Ok(once_each(found))
}

/// Those of `paths` that lead to a value in some machine. Each comes with the type that it is for, or `None` for all.
pub fn paths_with_values(
    state: &State,
    table: &MachineTypes,
    paths: &[(Option<&str>, &ValuePath)],
) -> Result<Vec<bool>> {
    with_objects(state, table, |objects, index| {
        let has_value = |&(kind, path): &(Option<&str>, &ValuePath)| {
            let mut all = objects.iter().map(|(_, object)| object);
            all.any(|object| {
                kind.is_none_or(|kind| kind == object.resource.qualified_type())
                    && Copier::new(index, object).value(path).is_some()
            })
        };
        Ok(paths.iter().map(has_value).collect())
    })
}

/// The name that a machine of a plan would like best, as far as its own attributes tell.
pub fn likely_name(table: &MachineTypes, resource_address: &str, attributes: &Value) -> Option<String> {
    let address: Address = resource_address.parse().ok()?;
    let resource = address.resource.as_ref()?;
    let place = names::Place {
        resource_address,
        resource_name: &resource.instance.name,
        keys: &|| address.keys().iter().map(ToString::to_string).collect(),
        listed_id: None,
    };
    let (entry, no_joins) = (table.types.get(&resource.kind)?, JoinIndex::default());
    let lookup = Lookup::detached(&no_joins, attributes);
    let wished = names::wished(table.settings.name.as_ref(), entry, &place, lookup);
    wished.into_iter().next()
}

/// What tells a machine from all others, however many resources and data sources show it.
pub fn cloud_id(kind: &str, id: &str) -> String {
    format!("{} {}", provider_of(kind), id.to_lowercase())
}

fn provider_of(kind: &str) -> &str {
    kind.split_once('_').map_or(kind, |(provider, _)| provider)
}

/// Hands `visit` each machine with its type's entry, and the resources that their joins lead to.
fn with_objects<'a, T>(
    state: &'a State<'a>,
    table: &MachineTypes,
    visit: impl FnOnce(&[(&MachineType, Object<'a>)], &JoinIndex) -> Result<T>,
) -> Result<T> {
    let needed = table.needed();
    let join_keys = table.join_keys();
    let mut joinable = Vec::new();
    let mut instances = Vec::new();
    for resource in &state.resources {
        let kind = resource.qualified_type();
        if let Some((&kind, _)) = join_keys.get_key_value(kind.as_str()) {
            for instance in resource.current() {
                joinable.push((kind, Object::read(resource, instance, &needed[kind], |_| {})?));
            }
        }
        if let Some(entry) = table.types.get(&kind) {
            let needed = &needed[kind.as_str()];
            instances.extend(resource.current().map(|instance| (resource, instance, entry, needed)));
        }
    }
    refuse_too_many(instances.len())?;
    let read = map_each(instances, |(resource, instance, entry, needed)| {
        let prepare = |attributes: &mut Value| addresses::blank_inner_interfaces(attributes, entry);
        Ok((entry, Object::read(resource, instance, needed, prepare)?))
    })?;
    let mut objects = Vec::with_capacity(read.len());
    for (entry, object) in read {
        match &entry.members {
            Some(lists) => objects.extend(object.into_members(lists).into_iter().map(|member| (entry, member))),
            None => objects.push((entry, object)),
        }
    }
    refuse_too_many(objects.len())?;

    let mut index = JoinIndex::default();
    for (kind, resource) in &joinable {
        for key in &join_keys[kind] {
            index.add(kind, key, resource);
        }
    }
    for (entry, machine) in objects.iter().filter(|(_, object)| !object.is_data_source()) {
        for path in entry.address_paths() {
            index.claim(machine, path);
        }
    }
    visit(&objects, &index)
}

fn refuse_too_many(machines: usize) -> Result<()> {
    if machines > limits::HOSTS {
        return Err(limits::too_many_hosts());
    }
    Ok(())
}

/// Of the sightings of one machine, the managed resource counts, else the data source that says the most.
fn once_each(found: Vec<Machine>) -> Vec<Machine> {
    if !found.iter().any(Machine::is_listed) {
        return found;
    }
    let (mut listed, mut machines): (Vec<_>, Vec<_>) = found.into_iter().partition(Machine::is_listed);
    // In a plan, a data source that is read only during the apply shows no particular machine yet.
    listed.retain(|machine| !machine.cloud_id.as_deref().is_some_and(unknown::is_in_text));
    listed.sort_by_key(|machine| std::cmp::Reverse(machine.facts.len()));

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

/// An Azure scale set lists a machine under another id than the machine's resource has, so its name and address count too.
fn signs_of(machine: &Machine) -> impl Iterator<Item = String> + use<> {
    let is_azures = provider_of(&machine.resource.kind) == "azurerm";
    let name_and_address = Option::zip(machine.names.first(), machine.addresses.private.first())
        .filter(|_| is_azures)
        .map(|(name, address)| format!("{name} at {address}"));
    machine.cloud_id.clone().into_iter().chain(name_and_address)
}
