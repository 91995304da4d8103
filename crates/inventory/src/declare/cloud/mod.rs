//! Discovery: hosts from the cloud resources of a state, by a table of machine types.

mod addresses;
mod clashes;
mod copied;
mod duplicates;
mod holder;
mod host;
mod joins;
mod listed;
mod machine;
pub mod missed;
mod names;
mod needed;
mod object;
pub mod path;
mod search;
mod table;
mod tags;

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_config::ValuePath;
use tfleet_model::state::State;
use tfleet_model::state::address::Address;

use self::copied::Copier;
pub use self::holder::{AddressHolder, address_holders};
pub use self::host::{group_name, group_name_in_any_script, hosts};
use self::joins::{JoinIndex, Lookup};
pub use self::listed::cloud_id;
pub use self::machine::Machine;
pub use self::needed::Needed;
use self::search::each_machine;
pub use self::search::machines;
pub use self::table::MachineTypes;

/// Which of `paths` lead to a value in some machine. Each comes with the type that it is for, or `None` for all.
pub fn paths_with_values(
    state: &State,
    table: &MachineTypes,
    paths: &[(Option<&str>, &ValuePath)],
) -> Result<Vec<bool>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let by_machine = each_machine(state, table, |_, object, index| {
        let has_value = |&(kind, path): &(Option<&str>, &ValuePath)| {
            kind.is_none_or(|kind| kind == object.resource.qualified_type())
                && Copier::new(index, object).value(path).is_some()
        };
        Ok(Vec::from_iter(paths.iter().map(has_value)))
    })?;
    Ok((0..paths.len())
        .map(|at| by_machine.iter().any(|has| has[at]))
        .collect())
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
