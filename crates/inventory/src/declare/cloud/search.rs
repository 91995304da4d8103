//! Goes through the machines of a state, with the resources that their joins lead to.

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::limits;
use tfleet_base::parallel::{joined, map_batches, map_each};
use tfleet_config::MachineType;
use tfleet_model::state::{Instance, Mode, Resource, State};

use super::duplicates::once_each;
use super::joins::JoinIndex;
use super::machine::Machine;
use super::object::Object;
use super::{MachineTypes, Needed, addresses};

/// An instance of a type in the table. Its attributes are parsed when they are needed, and not kept.
#[derive(Clone, Copy)]
struct Candidate<'a, 't> {
    resource: &'a Resource<'a>,
    instance: &'a Instance<'a>,
    entry: &'t MachineType,
    needed: &'t Needed,
}

impl<'a> Candidate<'a, '_> {
    fn read(self) -> Result<Object<'a>> {
        let prepare = |attributes: &mut Value| addresses::blank_inner_interfaces(attributes, self.entry);
        Object::read(self.resource, self.instance, self.needed, prepare)
    }
}

/// What `visit` makes of each machine, in the state's order.
pub fn each_machine<'a, T: Send>(
    state: &'a State<'a>,
    table: &MachineTypes,
    visit: impl Fn(&MachineType, &Object<'a>, &JoinIndex) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (needed, join_keys) = (table.needed(), table.join_keys());
    let mut joinable = Vec::new();
    let mut candidates = Vec::new();
    for resource in &state.resources {
        let kind = resource.qualified_type();
        if let Some((&kind, _)) = join_keys.get_key_value(kind.as_str()) {
            for instance in resource.current() {
                joinable.push((kind, Object::read(resource, instance, &needed[kind], |_| {})?));
            }
        }
        if let Some(entry) = table.types.get(&kind) {
            let needed = &needed[kind.as_str()];
            candidates.extend(resource.current().map(|instance| Candidate {
                resource,
                instance,
                entry,
                needed,
            }));
        }
    }
    refuse_too_many(candidates.len())?;

    let mut index = JoinIndex::default();
    for (kind, resource) in &joinable {
        for key in &join_keys[kind] {
            index.add(kind, key, resource);
        }
    }
    add_claims(&mut index, &candidates)?;

    let batches = map_batches(candidates, |batch| {
        let mut visited = Vec::with_capacity(batch.len());
        for candidate in batch {
            let (entry, object) = (candidate.entry, candidate.read()?);
            let Some(lists) = &entry.members else {
                visited.push(visit(entry, &object, &index)?);
                continue;
            };
            for member in object.into_members(lists) {
                visited.push(visit(entry, &member, &index)?);
            }
        }
        Ok(visited)
    })?;
    refuse_too_many(batches.iter().map(Vec::len).sum())?;
    Ok(joined(batches))
}

/// A data source may show a machine that the state also manages, so it is nobody's rival.
fn add_claims<'a>(index: &mut JoinIndex<'a>, candidates: &[Candidate<'a, 'a>]) -> Result<()> {
    let may_claim = |it: &&Candidate| {
        it.resource.mode == Mode::Managed && it.entry.address_paths().any(|path| index.may_answer(path))
    };
    let claims = map_each(candidates.iter().filter(may_claim), |candidate| {
        let machine = candidate.read()?;
        let paths = candidate.entry.address_paths();
        Ok(Vec::from_iter(paths.flat_map(|path| index.claims(&machine, path))))
    })?;
    for claim in claims.into_iter().flatten() {
        index.add_claim(claim);
    }
    Ok(())
}

fn refuse_too_many(machines: usize) -> Result<()> {
    if machines > limits::HOSTS {
        return Err(limits::too_many_hosts());
    }
    Ok(())
}

/// Every machine in a state, once: the managed ones in the state's order, and then those that data sources list.
pub fn machines<'a>(state: &'a State<'a>, table: &MachineTypes) -> Result<Vec<Machine<'a>>> {
    let found = each_machine(state, table, |entry, object, index| {
        Machine::read(object, entry, table, index)
    })?;
    Ok(once_each(found))
}
