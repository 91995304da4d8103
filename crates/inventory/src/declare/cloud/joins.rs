//! Follows paths from a machine through joins to other resources.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tfleet_base::secret::MASK;
use tfleet_config::{Alternative, Join, ValuePath};
use tfleet_model::fleet::{Secrets, unknown};
use tfleet_model::state::{Instance, Resource};

use super::object::Object;
use super::path::{is_set, text, walk};

/// A type, one of its attributes, and a value of that.
type JoinKey<'a> = (&'a str, &'a str, String);

/// Where an object stands in the state.
type Site<'a> = (&'a Resource<'a>, &'a Instance<'a>);

/// A machine takes the resources under a key to be its own.
pub struct Claim<'a>(JoinKey<'a>, Site<'a>);

#[derive(Default)]
pub struct JoinIndex<'a> {
    resources: HashMap<JoinKey<'a>, Vec<&'a Object<'a>>>,
    kinds: HashSet<&'a str>,
    claimants: HashMap<JoinKey<'a>, Vec<Site<'a>>>,
    /// The types and keys for which some resource's value is unknown until an apply.
    with_unknown_keys: HashSet<(&'a str, &'a str)>,
}

impl<'a> JoinIndex<'a> {
    pub fn add(&mut self, kind: &'a str, key: &'a str, resource: &'a Object) {
        self.kinds.insert(kind);
        for value in walk(resource.attributes(Secrets::Shown), key) {
            if unknown::is_marker(value) {
                self.with_unknown_keys.insert((kind, key));
            } else if let Some(value) = comparable(value) {
                self.resources.entry((kind, key, value)).or_default().push(resource);
            }
        }
    }

    pub fn may_answer(&self, path: &ValuePath) -> bool {
        !self.kinds.is_empty() && path.joins().any(|join| self.kinds.contains(&*join.kind))
    }

    /// Those on resources that point back at a machine, by a value that another machine may have too.
    pub fn claims(&self, machine: &Object<'a>, path: &'a ValuePath) -> Vec<Claim<'a>> {
        let mut claims = Vec::new();
        for Alternative { steps, joins } in &path.alternatives {
            let Some(join) = joins.first().filter(|join| join.key != "id") else {
                continue;
            };
            let values = walk(machine.attributes(Secrets::Shown), steps);
            for value in values.into_iter().filter_map(comparable) {
                let key = (&*join.kind, &*join.key, value);
                if self.resources.contains_key(&key) {
                    claims.push(Claim(key, site(machine)));
                }
            }
        }
        claims
    }

    pub fn add_claim(&mut self, Claim(key, machine): Claim<'a>) {
        self.claimants.entry(key).or_default().push(machine);
    }
}

/// Reads the values of one machine.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    index: &'a JoinIndex<'a>,
    machine: Option<&'a Object<'a>>,
    secrets: Secrets,
    pub attributes: &'a Value,
}

impl<'a> Lookup<'a> {
    pub fn new(index: &'a JoinIndex, machine: &'a Object, secrets: Secrets) -> Self {
        Self {
            index,
            machine: Some(machine),
            secrets,
            attributes: machine.attributes(secrets),
        }
    }

    /// For attributes that are in no state.
    pub fn detached(index: &'a JoinIndex, attributes: &'a Value) -> Self {
        Self {
            index,
            machine: None,
            secrets: Secrets::Shown,
            attributes,
        }
    }

    /// The same for paths that start at a value which another path has led to.
    pub fn within(self, attributes: &'a Value) -> Self {
        Self { attributes, ..self }
    }

    /// What `accept` makes of the values of the first alternative for which it makes anything.
    pub fn find<T, I>(self, path: &'a ValuePath, accept: impl Fn(&'a Value) -> I) -> Vec<T>
    where
        I: IntoIterator<Item = T>,
    {
        for alternative in &path.alternatives {
            let mut accepted = Vec::new();
            for value in self.values(alternative) {
                accepted.extend(accept(value));
            }
            if !accepted.is_empty() {
                return accepted;
            }
        }
        Vec::new()
    }

    /// The first text or number that a path leads to. Where a join leads to several that differ, there is none.
    pub fn text(self, path: &'a ValuePath) -> Option<String> {
        for alternative in &path.alternatives {
            let texts: Vec<_> = self.values(alternative).into_iter().filter_map(text).collect();
            if let Some(first) = texts.first()
                && (alternative.fans_out() || texts.iter().all(|other| other == first))
            {
                return Some(first.to_string());
            }
        }
        None
    }

    /// The same, unless it is masked.
    pub fn public_text(self, path: &'a ValuePath) -> Option<String> {
        self.text(path).filter(|text| text != MASK)
    }

    pub fn values(self, alternative: &'a Alternative) -> Vec<&'a Value> {
        // Most states have none of the resources that a machine's type may join.
        if !alternative.joins.iter().all(|it| self.index.kinds.contains(&*it.kind)) {
            return Vec::new();
        }
        let mut values = walk(self.attributes, &alternative.steps);
        for join in &alternative.joins {
            values = values.into_iter().flat_map(|value| self.follow(join, value)).collect();
        }
        values
    }

    fn follow(self, join: &'a Join, value: &'a Value) -> Vec<&'a Value> {
        if unknown::is_marker(value) && self.index.with_unknown_keys.contains(&(&*join.kind, &*join.key)) {
            return vec![value];
        }
        let Some(value) = comparable(value) else {
            return Vec::new();
        };
        let key = (&*join.kind, &*join.key, value);
        let mut matches = Vec::new();
        for &resource in self.index.resources.get(&key).into_iter().flatten() {
            let values = walk(resource.attributes(self.secrets), &join.steps);
            if values.iter().any(|value| is_set(value)) && self.has_best_claim(&key, resource) {
                matches.push((resource, values));
            }
        }
        // Several addresses can be attached to one machine, but an id or a data source stands for one thing.
        if matches.len() > 1 && (join.key == "id" || join.kind.starts_with("data.")) {
            return self.only_answer(matches);
        }
        matches.into_iter().flat_map(|(_, values)| values).collect()
    }

    /// A resource that several machines match belongs to the one that it is nearest to, or to none.
    fn has_best_claim(self, key: &JoinKey<'a>, resource: &Object) -> bool {
        let (Some(machine), Some(claimants)) = (self.machine, self.index.claimants.get(key)) else {
            return true;
        };
        let mut rivals = claimants
            .iter()
            .filter(|(_, other)| !std::ptr::eq(*other, machine.instance));
        machine.is_data_source() || rivals.all(|&rival| nearness(site(machine), resource) > nearness(rival, resource))
    }

    /// The values of the nearest matches, if those agree.
    fn only_answer(self, mut matches: Vec<(&Object, Vec<&'a Value>)>) -> Vec<&'a Value> {
        if let Some(machine) = self.machine {
            let best = matches.iter().map(|(other, _)| nearness(site(machine), other)).max();
            matches.retain(|(other, _)| Some(nearness(site(machine), other)) == best);
        }
        let (_, answer) = matches.swap_remove(0);
        if matches.iter().all(|(_, other)| *other == answer) {
            answer
        } else {
            Vec::new()
        }
    }
}

fn site<'a>(object: &Object<'a>) -> Site<'a> {
    (object.resource, object.instance)
}

/// The signs that two resources were written for one another, strongest first.
fn nearness((resource, instance): Site, other: &Object) -> [bool; 4] {
    [
        resource.provider.is_some() && resource.provider == other.resource.provider,
        !resource.module.is_empty() && resource.module == other.resource.module,
        instance.key.is_some() && instance.key == other.instance.key,
        resource.name == other.resource.name,
    ]
}

/// Ids are numbers in one resource and text in another, and Azure's vary in case.
fn comparable(value: &Value) -> Option<String> {
    text(value).map(|text| text.to_lowercase())
}
