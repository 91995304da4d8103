//! Discovery: hosts from the cloud resources of a state, by a table of machine types.

mod machine;
mod needed;
pub mod path;
mod table;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub use self::machine::{Machine, group_name};
pub use self::needed::Needed;
use self::path::Index;
pub use self::table::{MachineType, Table};
use crate::base::error::{At, Result};
use crate::base::limits;
use crate::base::parallel::map_each;
use crate::config::settings::{AddressKind, Discovery};
use crate::fleet::{
    Host, {self},
};
use crate::state::State;

/// Every machine in a state, in the state's order.
pub fn machines<'a>(state: &'a State<'a>, table: &Table) -> Result<Vec<Machine<'a>>> {
    let needed = table.needed();
    let mut join_keys: HashMap<&str, HashSet<&str>> = HashMap::new();
    for join in table.paths().flat_map(|(_, path)| path.joins()) {
        join_keys.entry(&join.kind).or_default().insert(&join.key);
    }
    let mut joined = Vec::new();
    for resource in &state.resources {
        let Some((&kind, keys)) = join_keys.get_key_value(resource.qualified_type().as_str()) else { continue };
        for instance in resource.current() {
            joined.push((kind, keys, needed[kind].read(instance).at(resource.address_of(instance))?));
        }
    }
    let mut index = Index::new();
    for (kind, keys, attributes) in &joined {
        for (key, value) in keys.iter().filter_map(|&key| Some((key, path::join_text(&attributes[key])?))) {
            index.entry((kind, key, value)).or_default().push(attributes);
        }
    }
    let typed = Vec::from_iter(state.managed().filter(|(resource, _)| table.types.contains_key(&*resource.kind)));
    if typed.len() > limits::HOSTS {
        return Err(limits::too_many_hosts());
    }
    map_each(typed, |(resource, instance)| {
        let read = || Machine::read(resource, instance, needed[&*resource.kind].read(instance)?, table, &index);
        read().map_err(|error| error.at(resource.address_of(instance)))
    })
}

/// The machines as hosts. Where a name is missing, unusable or shared, the resource's address stands in.
pub fn hosts(machines: &[Machine], settings: &Discovery, source: &Arc<str>) -> Result<Vec<Host>> {
    let order = settings.address.as_deref().unwrap_or(&[AddressKind::Public, AddressKind::Private, AddressKind::Ipv6]);
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for name in machines.iter().flat_map(|machine| machine.name.iter().chain([&machine.address])) {
        *uses.entry(name).or_default() += 1;
    }
    map_each(machines, |machine| {
        let name = machine.name.as_deref().filter(|name| uses[name] == 1 && fleet::check_name(name).is_ok());
        Ok(machine.host(name.unwrap_or(&machine.address), order, source))
    })
}
