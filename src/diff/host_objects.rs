//! What a plan does to the Terraform objects of one host.

use std::collections::HashMap;

use tfleet_base::wording::first_few;
use tfleet_inventory::declare::schema;
use tfleet_inventory::declare::schema::Subject;
use tfleet_model::fleet::Host;
use tfleet_model::plan::{Cause, ResourceChange};
use tfleet_tools::tool::diff::{ChangeKind, Difference, Kind};

#[derive(Default)]
pub struct HostObjects<'a> {
    /// Its machine, and whatever else holds its address.
    pub machine: Vec<&'a ResourceChange>,
    pub declarations: Vec<&'a ResourceChange>,
    /// Those of `machine` that are of a type that discovery knows.
    pub known_machines: Vec<&'a ResourceChange>,
    /// Whether the fleet has it both before and after.
    pub stays: bool,
    pub has_same_address: bool,
    /// The one that it will have, if the plan knows it.
    pub next_address: Option<&'a str>,
}

impl<'a> HostObjects<'a> {
    pub fn add_origins(&mut self, host: &Host, source: Option<&str>, by_place: &HashMap<&str, &'a ResourceChange>) {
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
