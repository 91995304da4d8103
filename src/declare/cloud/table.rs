//! The table of machine types: `types.toml`, with the project's own entries laid over it.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::Needed;
use crate::base::error::{At, Error, Result};
use crate::config;
use crate::config::settings::Discovery;
use crate::config::{MachineType, ValuePath};

pub struct MachineTypes {
    pub types: IndexMap<String, MachineType>,
    /// The project's own choice of a naming attribute.
    pub name: Option<ValuePath>,
}

impl MachineTypes {
    pub const BUILT_IN: &str = include_str!("types.toml");

    pub fn new(settings: &Discovery) -> Result<Self> {
        let built_in: IndexMap<String, MachineType> = crate::base::toml::parse(Self::BUILT_IN)?;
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
        types.retain(|_, entry| !entry.ignore);

        let mut name = None;
        if let Some(text) = &settings.name {
            let path = ValuePath::try_from(text.clone()).map_err(Error::new);
            name = Some(path.at(format_args!("{}: discovery.name", config::FILE))?);
        }
        Ok(Self { types, name })
    }

    pub fn is_built_in(kind: &str) -> bool {
        Self::new(&Discovery::default()).is_ok_and(|table| table.types.contains_key(kind))
    }

    /// The paths that name a machine of this type, best first.
    pub fn naming_paths<'a>(&'a self, entry: &'a MachineType) -> impl Iterator<Item = &'a ValuePath> {
        self.name.iter().chain(&entry.name)
    }

    /// The keys by which joins find each type of resource.
    pub fn join_keys(&self) -> HashMap<&str, HashSet<&str>> {
        let mut keys: HashMap<&str, HashSet<&str>> = HashMap::new();
        for path in self.types.values().flat_map(MachineType::paths).chain(&self.name) {
            for join in path.joins() {
                keys.entry(&join.kind).or_default().insert(&join.key);
            }
        }
        keys
    }

    /// What discovery reads in each type of resource, machine or not.
    pub fn needed(&self) -> HashMap<&str, Needed<'_>> {
        let mut needed: HashMap<&str, Needed> = HashMap::new();
        for (kind, entry) in &self.types {
            let own = needed.entry(kind).or_default();
            own.add("id");
            if let Some(names) = &entry.interfaces {
                own.add(names);
            }
            for path in entry.paths().into_iter().chain(&self.name) {
                for start in path.starts() {
                    needed.entry(kind).or_default().add(start);
                }
                for join in path.joins() {
                    let joined = needed.entry(&join.kind).or_default();
                    joined.add(&join.key);
                    joined.add(&join.steps);
                }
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
            name: None,
        }
    }
}
