//! Discovery: hosts from the cloud resources of a state, by a table of machine types.

mod addresses;
mod host;
mod machine;
mod needed;
pub mod path;
mod table;
mod tags;

pub use self::host::{group_name, hosts};
pub use self::machine::Machine;
pub use self::needed::Needed;
use self::path::JoinIndex;
pub use self::table::MachineTypes;
use crate::base::error::{At, Result};
use crate::base::limits;
use crate::base::parallel::map_each;
use crate::state::State;

/// Every machine in a state, in the state's order.
pub fn machines<'a>(state: &'a State<'a>, table: &MachineTypes) -> Result<Vec<Machine<'a>>> {
    let needed = table.needed();
    let join_keys = table.join_keys();
    let mut joinable = Vec::new();
    for resource in &state.resources {
        let Some((&kind, _)) = join_keys.get_key_value(resource.qualified_type().as_str()) else {
            continue;
        };
        for instance in resource.current() {
            joinable.push((kind, needed[kind].read(instance).at(resource.address_of(instance))?));
        }
    }
    let mut index = JoinIndex::default();
    for (kind, attributes) in &joinable {
        for key in &join_keys[kind] {
            index.add(kind, key, attributes);
        }
    }

    let instances: Vec<_> = state
        .managed()
        .filter(|(resource, _)| table.types.contains_key(&resource.kind))
        .collect();
    if instances.len() > limits::HOSTS {
        return Err(limits::too_many_hosts());
    }
    map_each(instances, |(resource, instance)| {
        Machine::read(resource, instance, &needed[resource.kind.as_str()], table, &index)
            .map_err(|error| error.at(resource.address_of(instance)))
    })
}
