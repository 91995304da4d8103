//! Values that remember where they came from and what they overrode.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};
use tfleet_base::secret::MASK;

/// The priority of a declaration that states none; nbering/ansible chose it.
pub const DEFAULT_PRIORITY: i32 = 50;

const FEW_ENTRIES: usize = 16;

/// A source, such as a state's path, and a place in it, such as a resource's address.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin(Arc<OriginParts>);

#[derive(Debug, PartialEq)]
struct OriginParts {
    source: Arc<str>,
    place: String,
}

impl Origin {
    pub fn new(source: &Arc<str>, place: String) -> Self {
        Self(Arc::new(OriginParts {
            source: source.clone(),
            place,
        }))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn place(&self) -> &str {
        &self.0.place
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.source(), self.place())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Sensitivity {
    #[default]
    Public,
    /// Part of a sensitive output. Terraform marks an output as a whole, so this value may or may not be the secret.
    Possible,
    Marked,
}

impl Sensitivity {
    pub fn marked_if(is_marked: bool) -> Self {
        if is_marked { Self::Marked } else { Self::Public }
    }
}

/// What a view does with sensitive values.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Masked,
    Shown,
}

#[derive(Clone)]
pub struct Entry {
    pub key: Cow<'static, str>,
    pub value: Value,
    pub origin: Origin,
    pub priority: i32,
    pub sensitivity: Sensitivity,
    /// A connection field that was read from an Ansible var, which the inventory therefore has already.
    pub from_var: bool,
    /// It was written for Ansible, in an inventory, so a template in it is meant as one.
    pub is_ansibles: bool,
}

impl Entry {
    pub fn new(key: impl Into<Cow<'static, str>>, value: Value, origin: &Origin, priority: i32) -> Self {
        Self {
            key: key.into(),
            value,
            origin: origin.clone(),
            priority,
            sensitivity: Sensitivity::Public,
            from_var: false,
            is_ansibles: false,
        }
    }

    /// Whether it comes from the project's `[[defaults]]`.
    pub fn is_default(&self) -> bool {
        self.priority == super::INHERITED_PRIORITY && !self.from_var
    }

    pub fn is_sensitive(&self) -> bool {
        self.sensitivity != Sensitivity::Public
    }

    pub fn to_map<'a>(entries: impl IntoIterator<Item = &'a Self>) -> Map<String, Value> {
        entries
            .into_iter()
            .map(|entry| (entry.key.to_string(), entry.value.clone()))
            .collect()
    }

    /// The value for a person to read.
    pub fn shown(&self, secrets: Secrets) -> Value {
        if self.is_sensitive() && secrets == Secrets::Masked {
            MASK.into()
        } else {
            self.value.clone()
        }
    }
}

/// Even a debug print masks a sensitive value.
impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} = {} ({}, priority {})",
            self.key,
            self.shown(Secrets::Masked),
            self.origin,
            self.priority
        )
    }
}

/// Every value declared for each key. The one with the highest priority wins, and among equals the last.
#[derive(Clone, Default, Debug)]
pub struct Layers(Vec<Entry>);

impl Layers {
    pub fn push(&mut self, entry: Entry) {
        self.extend([entry]);
    }

    pub fn extend(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let entries = entries.into_iter();
        // Most hosts have a handful of values, and spare room in each list would double the fleet's size.
        self.0.reserve_exact(entries.size_hint().0);
        self.0.extend(entries);
        self.sort();
    }

    /// The sort is stable, so among equals the last one declared stays last.
    fn sort(&mut self) {
        self.0
            .sort_by(|a, b| a.key.cmp(&b.key).then(a.priority.cmp(&b.priority)));
    }

    pub fn absorb(&mut self, other: Self) {
        if self.0.is_empty() {
            *self = other;
        } else {
            self.extend(other.0);
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Entry) -> bool) {
        self.0.retain(keep);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        // Keys of different lengths are told apart without a look at their bytes, so a few are best tried in turn.
        if self.0.len() <= FEW_ENTRIES {
            return self.0.iter().rfind(|entry| entry.key == key);
        }
        let end = self.0.partition_point(|entry| *entry.key <= *key);
        self.0[..end].last().filter(|entry| entry.key == key)
    }

    /// The values of each key, weakest first.
    pub fn histories(&self) -> impl Iterator<Item = &[Entry]> {
        self.0.chunk_by(|a, b| a.key == b.key)
    }

    /// The winning value of each key, sorted by key.
    pub fn winners(&self) -> impl Iterator<Item = &Entry> {
        self.histories().filter_map(<[Entry]>::last)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    pub fn to_map(&self) -> Map<String, Value> {
        Entry::to_map(self.winners())
    }
}

/// The winners of several layers, where a later layer replaces an earlier one's value whole.
pub fn overlay<'a>(layers: impl DoubleEndedIterator<Item = &'a Layers>) -> Vec<&'a Entry> {
    // With the strongest layer first, the first entry of each key is the one to keep.
    let mut entries: Vec<&Entry> = layers.rev().flat_map(Layers::winners).collect();
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    entries.dedup_by(|a, b| a.key == b.key);
    entries
}

impl From<Vec<Entry>> for Layers {
    fn from(mut entries: Vec<Entry>) -> Self {
        entries.shrink_to_fit();
        let mut layers = Self(entries);
        layers.sort();
        layers
    }
}

/// Connection fields from groups and targets rank below everything declared for the host, and never conflict.
pub const INHERITED_PRIORITY: i32 = i32::MIN + 1;

/// Below a declaration, so that a declared host of the same name wins.
pub const DISCOVERED_PRIORITY: i32 = 20;

/// Vars for every host that a target matches.
#[derive(Clone)]
pub struct Targeted {
    pub target: String,
    /// It is one of the project's `[[defaults]]`, which lose to a group's vars.
    pub is_default: bool,
    pub vars: Layers,
    pub origin: Origin,
}
