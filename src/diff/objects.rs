//! Finds each host's machine in a plan: by what [`Host::machine`] says, and else by fallback matching.

use std::collections::HashMap;

use tfleet_base::error::Result;
use tfleet_config::settings::Discovery;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::{identity, schema};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_model::fleet::{Field, Host};
use tfleet_model::plan::{Plan, ResourceChange};
use tfleet_model::{HostName, ResourceAddress};

use super::fallback;
use super::fallback::Deleted;
use super::host_objects::HostObjects;

pub struct ObjectsByHost<'a> {
    by_host: HashMap<&'a str, HostObjects<'a>>,
    none: HostObjects<'a>,
    deleted: Deleted<'a>,
}

impl<'a> ObjectsByHost<'a> {
    pub fn of(discovery: &Discovery, plan: &'a Plan, before: &'a Loaded, after: &'a Planned) -> Result<Self> {
        let types = MachineTypes::new(discovery)?;
        let index = Index::of(plan);
        let own_source = after.own_source.as_deref();
        let mut by_host = HashMap::new();
        for host in before.fleet.hosts.values() {
            let mut objects = HostObjects::default();
            objects.add_origins(host, own_source, &index.by_stored_address);
            if let Some(new) = after.loaded.fleet.hosts.get(&host.name) {
                objects.stays = true;
                let is_known = !after.unknowns_of(new).fields.contains(Field::Address.name());
                objects.has_same_address = is_known && host.endpoint() == new.endpoint();
                objects.next_address = new.text(Field::Address).filter(|_| is_known);
            }
            if objects.machine.is_empty() {
                objects.machine = index.with_ids_of(host, &types);
            }
            by_host.insert(&*host.name, objects);
        }
        fallback::add_missed_machines(&mut by_host, plan, &types)?;
        prefer_own_objects(&mut by_host);
        for host in after.loaded.fleet.hosts.values() {
            if !before.fleet.has_host(&host.name) {
                let objects = by_host.entry(&host.name).or_default();
                objects.add_origins(host, own_source, &index.by_address);
            }
        }
        for objects in by_host.values_mut() {
            objects.known_machines = objects.machine.clone();
            objects
                .known_machines
                .retain(|object| types.types.contains_key(&object.kind));
        }
        Ok(Self {
            by_host,
            none: HostObjects::default(),
            deleted: Deleted::of(plan)?,
        })
    }

    pub fn of_host(&self, name: &str) -> &HostObjects<'a> {
        self.by_host.get(name).unwrap_or(&self.none)
    }

    /// Each host with each object of its machine.
    pub fn machines(&self) -> Vec<(HostName, &'a ResourceChange)> {
        let mut machines: Vec<(HostName, _)> = Vec::new();
        for (&name, own) in &self.by_host {
            machines.extend(own.machine.iter().map(|&object| (name.into(), object)));
        }
        machines.sort_by(|one, other| one.0.cmp(&other.0));
        machines
    }

    /// The objects whose end is that of the machine, for a host that is known to lose it.
    pub fn machine_of_leaving(&self, name: &str) -> Vec<&'a ResourceChange> {
        let own = self.of_host(name);
        let mut lost = Vec::from_iter(own.lost());
        if lost.is_empty() {
            lost.extend(own.declarations.iter().flat_map(|it| self.deleted.behind(it)));
        }
        lost
    }
}

struct Index<'a> {
    by_address: HashMap<&'a str, &'a ResourceChange>,
    by_stored_address: HashMap<&'a str, &'a ResourceChange>,
    /// By the fingerprint of the id that the stored state has.
    by_id: HashMap<String, Vec<&'a ResourceChange>>,
}

impl<'a> Index<'a> {
    fn of(plan: &'a Plan) -> Self {
        let by_address = plan.current_changes().map(|it| (it.address.as_str(), it)).collect();
        // What moves away counts, and not what is made in its place.
        let (moved, others): (Vec<_>, Vec<_>) = plan.current_changes().partition(|it| it.previous_address.is_some());
        let by_stored_address = others
            .into_iter()
            .chain(moved)
            .map(|it| (it.stored_address().as_str(), it))
            .collect();
        let drifted: HashMap<&str, _> = plan.resource_drift.iter().map(|it| (&*it.address, it)).collect();
        let mut by_id: HashMap<_, Vec<_>> = HashMap::new();
        for resource in plan
            .current_changes()
            .filter(|it| schema::resource_type(&it.kind).is_none())
        {
            let stored = drifted.get(resource.address.as_str()).unwrap_or(&resource);
            if let Some(id) = identity::of_attributes(&stored.change.before) {
                by_id.entry(id).or_default().push(resource);
            }
        }
        Self {
            by_address,
            by_stored_address,
            by_id,
        }
    }

    fn with_ids_of(&self, host: &Host, types: &MachineTypes) -> Vec<&'a ResourceChange> {
        let mut ids = [host.objects.clone(), host.machine().fingerprints()].concat();
        ids.sort_unstable();
        ids.dedup();
        let mut found = Vec::new();
        for alike in ids.iter().filter_map(|id| self.by_id.get(id)) {
            // Some clouds give a machine's id to what is attached to it too.
            let is_machine = |object: &&ResourceChange| types.types.contains_key(&object.kind);
            let has_machine = alike.iter().any(is_machine);
            found.extend(
                alike
                    .iter()
                    .copied()
                    .filter(|object| !has_machine || is_machine(object)),
            );
        }
        found
    }
}

/// A list of all addresses, such as a balancer's, is no part of a host that has objects of its own.
fn prefer_own_objects(by_host: &mut HashMap<&str, HostObjects>) {
    let mut hosts_of: HashMap<ResourceAddress, usize> = HashMap::new();
    for object in by_host.values().flat_map(|objects| &objects.machine) {
        *hosts_of.entry(object.address.clone()).or_default() += 1;
    }
    for objects in by_host.values_mut() {
        let fewest = objects.machine.iter().map(|object| hosts_of[&object.address]).min();
        objects
            .machine
            .retain(|object| Some(hosts_of[&object.address]) == fewest);
    }
}
