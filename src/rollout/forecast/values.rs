//! How a host's own values differ, once its groups and targeted vars are merged.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use tfleet_base::redactor::Redactor;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::load::planned::{Doubts, Keys, Planned};
use tfleet_model::fleet::{Entry, Field, Host, UNGROUPED, unknown};
use tfleet_tools::tool::forecast::{Difference, Effect, Kind};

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
        let no_doubts = Doubts::default();
        let doubts = new.map_or(&no_doubts, |host| self.planned.doubts_of(host));
        let mut differences = Vec::new();
        if doubts.name {
            let name = old.map(|host| Value::from(&*host.name));
            let difference = Difference::new(Kind::Field, Some("name"), Effect::Unknown);
            differences.push(difference.showing(name.as_ref(), Some(&unknown::TEXT.into()), self.redactors));
        }
        for (kind, in_doubt) in [
            (Kind::Field, &doubts.fields),
            (Kind::Roster, &doubts.roster),
            (Kind::Var, &doubts.vars),
            (Kind::Fact, &doubts.facts),
        ] {
            let (before, after) = (self.before.entries(old, kind), self.after.entries(new, kind));
            for key in names_among(before.keys().chain(after.keys()), in_doubt) {
                let [before, after] = [&before, &after].map(|entries| entries.get(key).copied());
                differences.extend(self.of_value(kind, key, before, after, in_doubt.contains(key)));
            }
            // A field that nobody can name yet would come from one of the further vars or roster fields.
            if in_doubt.is_open() && kind != Kind::Field {
                differences.push(Difference::new(kind, None, Effect::Unknown));
            }
        }
        for (kind, in_doubt) in [(Kind::Group, &doubts.groups), (Kind::Nodegroup, &doubts.nodegroups)] {
            let (before, after) = (self.before.memberships(old, kind), self.after.memberships(new, kind));
            differences.extend(of_memberships(kind, &before, &after, in_doubt));
        }
        differences
    }

    fn of_value(
        &self,
        kind: Kind,
        key: &str,
        old: Option<&Entry>,
        new: Option<&Entry>,
        is_in_doubt: bool,
    ) -> Option<Difference> {
        let before = old.map(|entry| &entry.value);
        let mut after = new.map(|entry| &entry.value);
        let wholly_unknown = unknown::TEXT.into();
        let effect = if is_in_doubt {
            after = after.filter(|value| unknown::is_in(value)).or(Some(&wholly_unknown));
            Effect::Unknown
        } else {
            Effect::between(before, after)?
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

fn of_memberships(kind: Kind, before: &BTreeSet<&str>, after: &BTreeSet<&str>, in_doubt: &Keys) -> Vec<Difference> {
    let mut differences = Vec::new();
    for name in names_among(before.union(after), in_doubt) {
        let effect = if in_doubt.contains(name) {
            Some(Effect::Unknown)
        } else {
            Effect::between(before.get(name), after.get(name))
        };
        if let Some(effect) = effect.filter(|_| name != UNGROUPED) {
            differences.push(Difference::new(kind, Some(name), effect));
        }
    }
    if in_doubt.is_open() {
        differences.push(Difference::new(kind, None, Effect::Unknown));
    }
    differences
}

/// Those that either side has, and those that the apply may add.
fn names_among<'n>(present: impl Iterator<Item = &'n &'n str>, in_doubt: &'n Keys) -> BTreeSet<&'n str> {
    present
        .copied()
        .chain(in_doubt.named.iter().map(String::as_str))
        .collect()
}
