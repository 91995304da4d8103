//! Finds the machine of a host whose address does not lead to it.
//!
//! After a failed apply the state gives the host the address of a machine that is gone, and only a DNS record may still
//! hold that. And a reserved address outlasts each machine that it is attached to.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::schema;
use tfleet_model::plan::{Cause, Plan, ResourceChange};
use tfleet_model::state::Key;
use tfleet_model::state::address::Address;

use super::host_objects::HostObjects;

pub fn add_missed_machines<'a>(
    by_host: &mut HashMap<&str, HostObjects<'a>>,
    plan: &'a Plan,
    types: &MachineTypes,
) -> Result<()> {
    let is_certain =
        |own: &HostObjects| own.is_replaced() || own.machine.iter().any(|it| types.types.contains_key(&it.kind));
    if by_host.values().all(is_certain) {
        return Ok(());
    }
    let fallback = Candidates::of(by_host, plan)?;
    if fallback.by_place.is_empty() {
        return Ok(());
    }
    for (name, own) in by_host.iter_mut().filter(|(_, own)| !is_certain(own)) {
        let mut found = if own.has_same_address {
            fallback.behind_reserved_address(name, own)
        } else if own.declarations.is_empty() {
            fallback.named_like(name)
        } else {
            fallback.source_of_address(own)?
        };
        found.retain(|object| own.stays || object.change.deletes());
        // An address that is merely edited in the code comes from none of them.
        if let Some(address) = own.next_address.filter(|_| !own.has_same_address) {
            found.retain(|object| json::strings_in(&object.change.after).any(|text| text == address));
        }
        own.machine.extend(found);
    }
    Ok(())
}

/// The objects that a plan destroys, for a host whose declaration alone shows that it loses its machine.
pub struct Deleted<'a> {
    /// By their block and their keys.
    by_place: HashMap<(String, Vec<Key>), &'a ResourceChange>,
    dependencies: Dependencies<'a>,
}

/// The blocks that each resource depends on, by its address.
type Dependencies<'a> = HashMap<&'a str, &'a Value>;

impl<'a> Deleted<'a> {
    pub fn of(plan: &'a Plan) -> Result<Self> {
        let mut by_place = HashMap::new();
        for object in plan
            .current_changes()
            .filter(|it| it.change.deletes() && schema::resource_type(&it.kind).is_none())
        {
            let address: Address = object.address.parse()?;
            by_place.insert((address.block(), address.keys()), object);
        }
        Ok(Self {
            by_place,
            dependencies: dependencies_in(plan),
        })
    }

    /// Those among a declaration's dependencies that have its keys.
    pub fn behind(&self, declaration: &ResourceChange) -> Vec<&'a ResourceChange> {
        let keys = declaration.address.parse::<Address>().unwrap_or_default().keys();
        let blocks = self
            .dependencies
            .get(&*declaration.address)
            .into_iter()
            .flat_map(|it| json::strings_in(it));
        blocks
            .filter_map(|block| self.by_place.get(&(block.to_owned(), keys.clone())).copied())
            .collect()
    }
}

fn dependencies_in(plan: &Plan) -> Dependencies<'_> {
    let prior = plan.prior_resources().into_iter();
    prior
        .filter_map(|it| Some((it["address"].as_str()?, &it["depends_on"])))
        .collect()
}

/// The objects that come or go, and that no host is known to be.
struct Candidates<'a> {
    /// By their block and their keys.
    by_place: HashMap<(String, Vec<Key>), &'a ResourceChange>,
    /// By each text among their values.
    by_text: HashMap<&'a str, Vec<&'a ResourceChange>>,
    /// Those that are tainted or stand beside other hosts' machines, by each key and text that they have.
    by_name: HashMap<String, Vec<&'a ResourceChange>>,
    dependencies: Dependencies<'a>,
}

impl<'a> Candidates<'a> {
    fn of(by_host: &HashMap<&str, HostObjects<'a>>, plan: &'a Plan) -> Result<Self> {
        let claimed: HashSet<&str> = by_host
            .values()
            .flat_map(|own| &own.machine)
            .map(|it| &*it.address)
            .collect();
        let machine_blocks = claimed
            .iter()
            .map(|address| block_of(address))
            .collect::<Result<HashSet<_>>>()?;
        let mut fallback = Self {
            by_place: HashMap::new(),
            by_text: HashMap::new(),
            by_name: HashMap::new(),
            dependencies: dependencies_in(plan),
        };
        for object in plan
            .current_changes()
            .filter(|it| it.change.deletes() || it.change.creates())
        {
            if claimed.contains(&*object.address) || schema::resource_type(&object.kind).is_some() {
                continue;
            }
            let address: Address = object.address.parse()?;
            let change = &object.change;
            let texts: HashSet<&str> = json::strings_in(&change.before)
                .chain(json::strings_in(&change.after))
                .collect();
            if object.cause() == Cause::Tainted || machine_blocks.contains(&address.block()) {
                let mut names: HashSet<String> = address.keys().iter().map(Key::to_string).collect();
                names.extend(texts.iter().map(|&text| text.to_owned()));
                for name in names {
                    fallback.by_name.entry(name).or_default().push(object);
                }
            }
            for text in texts {
                fallback.by_text.entry(text).or_default().push(object);
            }
            fallback.by_place.insert((address.block(), address.keys()), object);
        }
        Ok(fallback)
    }

    /// Where a declaration depends on nothing that holds its address, it takes that from a dependency with its keys.
    fn source_of_address(&self, own: &HostObjects) -> Result<Vec<&'a ResourceChange>> {
        let holders = own
            .machine
            .iter()
            .map(|it| block_of(&it.address))
            .collect::<Result<Vec<_>>>()?;
        let mut found = Vec::new();
        for declaration in &own.declarations {
            let blocks = self.dependencies.get(&*declaration.address).into_iter();
            let blocks: Vec<&str> = blocks.flat_map(|blocks| json::strings_in(blocks)).collect();
            if holders.iter().any(|holder| blocks.contains(&holder.as_str())) {
                return Ok(Vec::new());
            }
            let keys = declaration.address.parse::<Address>()?.keys();
            found.extend(
                blocks
                    .iter()
                    .filter_map(|&block| self.by_place.get(&(block.to_owned(), keys.clone()))),
            );
        }
        Ok(found)
    }

    /// A host of the output has no dependencies of its own to go by.
    fn named_like(&self, host: &str) -> Vec<&'a ResourceChange> {
        self.by_name.get(host).cloned().unwrap_or_default()
    }

    /// What has the host's name, where the holder of its address has not, and is joined to that holder by their ids.
    fn behind_reserved_address(&self, host: &str, own: &HostObjects) -> Vec<&'a ResourceChange> {
        if own.machine.iter().any(|holder| holds(holder, host)) {
            return Vec::new();
        }
        let holder_ids = own
            .machine
            .iter()
            .filter_map(|holder| holder.change.before["id"].as_str());
        let joints: Vec<_> = holder_ids.filter_map(|id| self.by_text.get(id)).flatten().collect();
        let is_joined = |object: &ResourceChange| {
            let id = object.change.before["id"].as_str();
            id.is_some_and(|id| {
                joints
                    .iter()
                    .any(|joint| joint.address != object.address && holds(joint, id))
            })
        };
        let named = self.by_text.get(host).into_iter().flatten().copied();
        named
            .filter(|object| object.change.is_replacement() && is_joined(object))
            .collect()
    }
}

fn holds(object: &ResourceChange, text: &str) -> bool {
    json::strings_in(&object.change.before).any(|own| own == text)
}

fn block_of(address: &str) -> Result<String> {
    Ok(address.parse::<Address>()?.block())
}
