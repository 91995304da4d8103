//! The Terraform objects that each host is, and what the plan does to them.

use std::collections::HashMap;

use tfleet_base::error::Result;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::schema::Subject;
use tfleet_inventory::declare::{identity, schema};
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::Planned;
use tfleet_model::ResourceAddress;
use tfleet_model::fleet::{Field, Host};
use tfleet_model::plan::{Cause, Plan, ResourceChange};
use tfleet_tools::tool::diff::{ChangeKind, Difference, Kind};

use super::fallback;

#[derive(Default)]
pub struct HostObjects<'a> {
    /// Its machine, and whatever else holds its address.
    pub machine: Vec<&'a ResourceChange>,
    pub declarations: Vec<&'a ResourceChange>,
    /// Those of `machine` that are of a type that discovery knows.
    known_machines: Vec<&'a ResourceChange>,
    /// Whether the fleet has it both before and after.
    pub stays: bool,
    pub has_same_address: bool,
    /// The one that it will have, if the plan knows it.
    pub next_address: Option<&'a str>,
}

pub struct ObjectsByHost<'a> {
    by_host: HashMap<&'a str, HostObjects<'a>>,
    none: HostObjects<'a>,
}

impl<'a> ObjectsByHost<'a> {
    pub fn of(project: &Project, plan: &'a Plan, before: &'a Loaded, after: &'a Planned) -> Result<Self> {
        let types = MachineTypes::new(&project.settings().discovery)?;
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
        })
    }

    pub fn of_host(&self, name: &str) -> &HostObjects<'a> {
        self.by_host.get(name).unwrap_or(&self.none)
    }

    pub fn all(&self) -> impl Iterator<Item = (&'a str, &HostObjects<'a>)> {
        self.by_host.iter().map(|(name, objects)| (*name, objects))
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

impl<'a> HostObjects<'a> {
    fn add_origins(&mut self, host: &Host, source: Option<&str>, by_place: &HashMap<&str, &'a ResourceChange>) {
        let own = host.origins().filter(|origin| Some(origin.source()) == source);
        let mut places: Vec<&str> = own.map(|origin| origin.place()).collect();
        places.sort_unstable();
        places.dedup();
        for &resource in places.into_iter().filter_map(|place| by_place.get(place)) {
            match schema::resource_type(&resource.kind) {
                Some(schema) if schema.subject == Subject::Host => self.declarations.push(resource),
                Some(_) => {}
                None => self.machine.push(resource),
            }
        }
    }

    /// The objects whose end is that of the host's machine. A record that merely goes, and leaves the host where
    /// it was, is not among them.
    pub fn lost(&self) -> impl Iterator<Item = &'a ResourceChange> {
        let outlives_deletions = self.has_same_address && !self.machine.iter().all(|it| it.change.deletes());
        let machine = self.machine.iter().copied();
        machine.filter(move |it| it.change.is_replacement() || (it.change.deletes() && !outlives_deletions))
    }

    /// Those that the refresh did not find, and that are made anew.
    fn vanished(&self) -> impl Iterator<Item = &'a ResourceChange> {
        let machine = self.machine.iter().copied();
        machine.filter(|it| self.stays && it.change.creates() && it.change.before.is_null())
    }

    fn replaced_declarations(&self) -> impl Iterator<Item = &'a ResourceChange> {
        self.declarations
            .iter()
            .copied()
            .filter(|it| it.change.is_replacement())
    }

    pub fn is_replaced(&self) -> bool {
        let mut causes = self.lost().chain(self.vanished()).chain(self.replaced_declarations());
        causes.next().is_some()
    }

    /// Whether its machine is gone already, or a `removed` block leaves it running.
    pub fn needs_no_drain(&self) -> bool {
        let mut all = self.machine.iter().chain(&self.declarations);
        self.lost().next().is_none()
            && (self.vanished().next().is_some() || all.any(|it| it.change.is_only_forgotten()))
    }

    pub fn differences(&self) -> Vec<Difference> {
        let about = |object: &ResourceChange, effect| Difference::new(Kind::Machine, Some(&object.address), effect);
        let mut differences = Vec::new();
        for object in self.lost().chain(self.replaced_declarations()) {
            differences.push(if object.change.is_replacement() {
                about(object, ChangeKind::Changed).because(format!("is replaced, since {}", cause_of(object)))
            } else {
                about(object, ChangeKind::Removed).because("is destroyed")
            });
        }
        for object in self.vanished() {
            differences.push(about(object, ChangeKind::Changed).because("does not exist, and is made"));
        }
        for object in self.known_machines.iter().filter(|it| it.change.updates()) {
            let reason = match quoted(object.change.changed_attributes()).as_str() {
                "" => "is updated in place".to_owned(),
                attributes => format!("is updated in place: {attributes}"),
            };
            differences.push(about(object, ChangeKind::Changed).because(reason));
        }
        for object in self.machine.iter().chain(&self.declarations).filter(|_| !self.stays) {
            if object.change.is_only_forgotten() {
                differences.push(about(object, ChangeKind::Removed).because("leaves the state, and is not destroyed"));
            } else if object.change.imports() {
                differences.push(about(object, ChangeKind::Added).because("is imported"));
            } else if let Some(previous) = &object.previous_address {
                differences.push(about(object, ChangeKind::Changed).because(format!("is moved from {previous}")));
            }
        }
        differences
    }
}

fn cause_of(object: &ResourceChange) -> String {
    match object.cause() {
        Cause::Tainted => "it is tainted".to_owned(),
        Cause::Request => "-replace names it".to_owned(),
        Cause::Trigger => "its `replace_triggered_by` fires".to_owned(),
        Cause::Attributes => {
            // Further steps of a path may be the keys of a sensitive map.
            let mut attributes: Vec<&str> = object
                .change
                .replace_paths
                .iter()
                .filter_map(|it| it[0].as_str())
                .collect();
            attributes.dedup();
            match attributes[..] {
                [] => "it cannot be updated in place".to_owned(),
                [only] => format!("`{only}` changes"),
                _ => format!("{} change", quoted(attributes.into_iter())),
            }
        }
    }
}

pub fn quoted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<String> = names.map(|name| format!("`{name}`")).collect();
    first_few(&names.iter().map(String::as_str).collect::<Vec<_>>())
}
