//! The table of machine types: `types.toml`, with the project's own entries laid over it.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use tfleet_base::error::{Error, Result};
use tfleet_config as config;
use tfleet_config::settings::Discovery;
use tfleet_config::{MachineType, ValuePath};

use super::Needed;

pub struct MachineTypes {
    /// A data source's type has `data.` before it.
    pub types: IndexMap<String, MachineType>,
    /// The types that are described, but ignored or not asked for.
    pub left_out: HashSet<String>,
    /// What serves every type.
    pub settings: Discovery,
}

impl MachineTypes {
    pub const BUILT_IN: &str = concat!(include_str!("types.toml"), include_str!("data_sources.toml"));

    pub fn new(settings: &Discovery) -> Result<Self> {
        let built_in: IndexMap<String, MachineType> = tfleet_base::toml::parse(Self::BUILT_IN)?;
        let mut types: IndexMap<String, MachineType> = IndexMap::new();
        for (kind, entry) in built_in.into_iter().chain(settings.types.clone()) {
            if let Some(like) = &entry.like
                && !types.contains_key(like)
            {
                let error = Error::unknown("type", like, types.keys().map(String::as_str));
                return Err(error.at(format_args!("{}: discovery.types.{kind}.like", config::FILE)));
            }
            let base = types.get(entry.like.as_ref().unwrap_or(&kind)).cloned();
            types.insert(kind, entry.over(base.unwrap_or_default()));
        }
        let is_unwanted = |kind: &String, entry: &mut MachineType| {
            entry.ignore || (kind.starts_with("data.") && !settings.reads_data_sources())
        };
        Ok(Self {
            left_out: types.extract_if(.., is_unwanted).map(|(kind, _)| kind).collect(),
            types,
            settings: settings.clone(),
        })
    }

    pub fn is_built_in(kind: &str) -> bool {
        Self::new(&Discovery::default()).is_ok_and(|table| table.types.contains_key(kind))
    }

    /// Every path that is followed for a machine of one type.
    fn paths<'a>(&'a self, entry: &'a MachineType) -> impl Iterator<Item = &'a ValuePath> {
        let common = self.settings.paths_by_key().into_iter().map(|(_, path)| path);
        entry.paths().into_iter().chain(common)
    }

    /// The keys by which joins find each type of resource.
    pub fn join_keys(&self) -> HashMap<&str, HashSet<&str>> {
        let mut keys: HashMap<&str, HashSet<&str>> = HashMap::new();
        for path in self.types.values().flat_map(|entry| self.paths(entry)) {
            for join in path.joins() {
                keys.entry(&join.kind).or_default().insert(&join.key);
            }
        }
        keys
    }

    /// What discovery reads in each type of resource, machine or not.
    pub fn needed(&self) -> HashMap<&str, Needed> {
        let mut needed: HashMap<&str, Needed> = HashMap::new();
        for (kind, entry) in &self.types {
            let starts = self.paths(entry).flat_map(ValuePath::starts);
            for start in starts.chain(["id"]).chain(entry.interfaces.as_deref()) {
                let own = needed.entry(kind).or_default();
                own.add(start);
                for list in entry.members.iter().flatten() {
                    own.add(&format!("{list}.*.{start}"));
                }
            }
            for join in self.paths(entry).flat_map(ValuePath::joins) {
                let joined = needed.entry(&join.kind).or_default();
                joined.add(&join.key);
                joined.add(&join.steps);
            }
        }
        needed
    }

    /// The table for finding which machine has an address, which needs no names, tags or logins.
    pub fn addresses_only(&self) -> Self {
        let types = self
            .types
            .iter()
            .map(|(kind, entry)| (kind.clone(), entry.clone().addresses_only()));
        Self {
            types: types.collect(),
            left_out: HashSet::new(),
            settings: Discovery::default(),
        }
    }
}
