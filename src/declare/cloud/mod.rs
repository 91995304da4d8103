//! Discovery: hosts from the cloud resources of a state, by a table of machine types.

mod machine;
pub mod path;
mod table;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

pub use self::machine::{Machine, group_name};
use self::path::Index;
pub use self::table::{MachineType, Table};
use crate::config::settings::{AddressKind, Discovery};
use crate::error::{At, Result};
use crate::fleet::{self, Host};
use crate::state::{Resource, State};

/// A resource's type, with `data.` before a data source's.
pub fn qualified_type(resource: &Resource) -> String {
    format!("{}{}", resource.mode.prefix(), resource.kind)
}

/// Every machine in a state, in the state's order.
pub fn machines<'a>(state: &'a State<'a>, table: &Table) -> Result<Vec<Machine<'a>>> {
    let joins: HashSet<(&str, &str)> =
        table.paths().flat_map(|(_, path)| path.joins()).map(|join| (&*join.kind, &*join.key)).collect();
    let mut joined = Vec::new();
    for resource in &state.resources {
        let kind = qualified_type(resource);
        let keys: Vec<_> = joins.iter().filter(|(joined, _)| *joined == kind).collect();
        for (_, instance) in resource.current().filter(|_| !keys.is_empty()) {
            let attributes = instance.attributes().at(resource.address(instance.key.as_ref()))?;
            joined.push((keys.clone(), Value::from(attributes)));
        }
    }
    let mut index = Index::new();
    for (keys, attributes) in &joined {
        for &(kind, key) in keys.iter().copied() {
            if let Some(value) = path::join_text(&attributes[key]) {
                index.entry((kind, key, value)).or_default().push(attributes);
            }
        }
    }
    let typed = state
        .managed()
        .filter_map(|(resource, instance)| Some((resource, instance, table.types.get(&*resource.kind)?)));
    typed
        .map(|(resource, instance, entry)| {
            Machine::read(resource, instance, entry, table, &index).at(resource.address(instance.key.as_ref()))
        })
        .collect()
}

/// The machines as hosts. Where a name is missing, unusable or shared, the resource's address stands in.
pub fn hosts(machines: &[Machine], settings: &Discovery, source: &Arc<str>) -> Vec<Host> {
    let order = settings.address.as_deref().unwrap_or(&[AddressKind::Public, AddressKind::Private, AddressKind::Ipv6]);
    let mut uses: HashMap<&str, usize> = HashMap::new();
    for name in machines.iter().flat_map(|machine| machine.name.iter().chain([&machine.address])) {
        *uses.entry(name).or_default() += 1;
    }
    let host = |machine: &Machine| {
        let name = machine.name.as_deref().filter(|name| uses[name] == 1 && fleet::check_name(name).is_ok());
        machine.host(name.unwrap_or(&machine.address), order, source)
    };
    machines.iter().map(host).collect()
}
