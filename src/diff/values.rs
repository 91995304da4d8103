//! How a host's own values differ, once its groups and targeted vars are merged.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tfleet_base::redactor::Redactor;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::{Keys, Planned, Unknowns};
use tfleet_model::fleet::{Entry, Field, Host, UNGROUPED, unknown};
use tfleet_tools::tool::diff::{ChangeKind, Difference, Kind};

pub struct Comparer<'a> {
    before: Side<'a>,
    after: Side<'a>,
    planned: &'a Planned,
    redactors: [&'a Redactor; 2],
}

struct Side<'a> {
    loaded: &'a Loaded,
    nodegroups: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Side<'a> {
    fn of(loaded: &'a Loaded) -> Self {
        Self {
            loaded,
            nodegroups: loaded.nodegroups_by_host(),
        }
    }

    fn entries(&self, host: Option<&'a Host>, kind: Kind) -> BTreeMap<&'a str, &'a Entry> {
        let entries = match (host, kind) {
            (None, _) => Vec::new(),
            (Some(host), Kind::Field) => host.connection.winners().collect(),
            (Some(host), Kind::Roster) => host.roster.winners().collect(),
            (Some(host), Kind::Fact) => host.facts.winners().collect(),
            (Some(host), _) => self.loaded.fleet.vars(host),
        };
        let named = entries.into_iter().filter(|entry| !unknown::is_in_text(&entry.key));
        named.map(|entry| (&*entry.key, entry)).collect()
    }

    fn memberships(&self, host: Option<&'a Host>, kind: Kind) -> BTreeSet<&'a str> {
        let names = match (host, kind) {
            (None, _) => Vec::new(),
            (Some(host), Kind::Group) => self.loaded.fleet.group_names(host),
            (Some(host), _) => self.nodegroups.get(&*host.name).cloned().unwrap_or_default(),
        };
        names.into_iter().filter(|name| !unknown::is_in_text(name)).collect()
    }
}

impl<'a> Comparer<'a> {
    pub fn new(before: &'a Loaded, after: &'a Planned) -> Self {
        Self {
            before: Side::of(before),
            after: Side::of(&after.loaded),
            planned: after,
            redactors: [before.redactor(), after.loaded.redactor()],
        }
    }

    pub fn differences(&self, old: Option<&'a Host>, new: Option<&'a Host>) -> Vec<Difference> {
        let no_unknowns = Unknowns::default();
        let unknowns = new.map_or(&no_unknowns, |host| self.planned.unknowns_of(host));
        let mut differences = Vec::new();
        if unknowns.name {
            let name = old.map(|host| Value::from(&*host.name));
            let difference = Difference::new(Kind::Field, Some("name"), ChangeKind::Unknown);
            differences.push(difference.showing(name.as_ref(), Some(&unknown::TEXT.into()), self.redactors));
        }
        for (kind, unknown) in [
            (Kind::Field, &unknowns.fields),
            (Kind::Roster, &unknowns.roster),
            (Kind::Var, &unknowns.vars),
            (Kind::Fact, &unknowns.facts),
        ] {
            let (before, after) = (self.before.entries(old, kind), self.after.entries(new, kind));
            for key in names_among(before.keys().chain(after.keys()), unknown) {
                let [before, after] = [&before, &after].map(|entries| entries.get(key).copied());
                differences.extend(self.of_value(kind, key, before, after, unknown.contains(key)));
            }
            // A field that nobody can name yet would come from one of the further vars or roster fields.
            if unknown.is_open() && kind != Kind::Field {
                differences.push(Difference::new(kind, None, ChangeKind::Unknown));
            }
        }
        for (kind, unknown) in [(Kind::Group, &unknowns.groups), (Kind::Nodegroup, &unknowns.nodegroups)] {
            let (before, after) = (self.before.memberships(old, kind), self.after.memberships(new, kind));
            differences.extend(of_memberships(kind, &before, &after, unknown));
        }
        differences
    }

    fn of_value(
        &self,
        kind: Kind,
        key: &str,
        old: Option<&Entry>,
        new: Option<&Entry>,
        is_unknown: bool,
    ) -> Option<Difference> {
        let before = old.map(|entry| &entry.value);
        let mut after = new.map(|entry| &entry.value);
        let wholly_unknown = unknown::TEXT.into();
        let effect = if is_unknown {
            after = after.filter(|value| unknown::is_in(value)).or(Some(&wholly_unknown));
            ChangeKind::Unknown
        } else {
            ChangeKind::between(before, after)?
        };
        let difference = Difference::new(kind, Some(key), effect);
        let is_sensitive = old.into_iter().chain(new).any(Entry::is_sensitive);
        let is_credential = kind == Kind::Field && Field::from_name(key).is_some_and(Field::is_secret);
        Some(
            if is_credential || is_sensitive && !self.redactors[0].shows_sensitive() {
                difference.masking(before, after)
            } else {
                difference.showing(before, after, self.redactors)
            },
        )
    }
}

fn of_memberships(kind: Kind, before: &BTreeSet<&str>, after: &BTreeSet<&str>, unknown: &Keys) -> Vec<Difference> {
    let mut differences = Vec::new();
    for name in names_among(before.union(after), unknown) {
        let effect = if unknown.contains(name) {
            Some(ChangeKind::Unknown)
        } else {
            ChangeKind::between(before.get(name), after.get(name))
        };
        if let Some(effect) = effect.filter(|_| name != UNGROUPED) {
            differences.push(Difference::new(kind, Some(name), effect));
        }
    }
    if unknown.is_open() {
        differences.push(Difference::new(kind, None, ChangeKind::Unknown));
    }
    differences
}

/// Those that either side has, and those that the apply may add.
fn names_among<'n>(present: impl Iterator<Item = &'n &'n str>, unknown: &'n Keys) -> BTreeSet<&'n str> {
    present
        .copied()
        .chain(unknown.named.iter().map(String::as_str))
        .collect()
}
