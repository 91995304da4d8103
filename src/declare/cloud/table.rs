//! The table of machine types: `types.toml`, with the project's own entries laid over it.

use std::collections::HashMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Needed;
use super::path::Path;
use crate::base::error::{At, Error, Result, error};
use crate::base::toml;
use crate::config::settings::Discovery;
use crate::config::{self};

/// Where one type of resource keeps what tfleet needs. Each value is a path into its attributes.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MachineType {
    /// Take the keys that are not given from this type.
    pub like: Option<String>,
    /// Resources of this type are not machines.
    pub ignore: bool,
    /// The machine's name.
    pub name: Option<Path>,
    /// Public addresses, best first.
    pub public: Option<Vec<Path>>,
    /// Private addresses, best first.
    pub private: Option<Vec<Path>>,
    /// Addresses that are public or private according to their range. IPv6 ones may stand under any key.
    pub addresses: Option<Vec<Path>>,
    /// Maps of tags, lists of tags, or text with `;` or `,` between tags.
    pub tags: Option<Vec<Path>>,
    /// Only the keys with this prefix are tags.
    pub tag_prefix: Option<String>,
    /// Tags that are objects with a key and a value.
    pub tag_pairs: Option<TagPairs>,
    /// The zone or region.
    pub zone: Option<Path>,
    /// The SSH user.
    pub user: Option<Path>,
    /// The SSH port.
    pub port: Option<Path>,
    /// An attribute with interface names, parallel to the lists of addresses, so that container bridges are skipped.
    pub interfaces: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TagPairs {
    /// The objects.
    pub each: Path,
    /// The tag's key in one.
    pub key: Path,
    /// The tag's value in one.
    pub value: Path,
}

impl MachineType {
    fn over(self, base: Self) -> Self {
        Self {
            like: None,
            ignore: self.ignore,
            name: self.name.or(base.name),
            public: self.public.or(base.public),
            private: self.private.or(base.private),
            addresses: self.addresses.or(base.addresses),
            tags: self.tags.or(base.tags),
            tag_prefix: self.tag_prefix.or(base.tag_prefix),
            tag_pairs: self.tag_pairs.or(base.tag_pairs),
            zone: self.zone.or(base.zone),
            user: self.user.or(base.user),
            port: self.port.or(base.port),
            interfaces: self.interfaces.or(base.interfaces),
        }
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        let lists = [&self.public, &self.private, &self.addresses, &self.tags].into_iter().flatten().flatten();
        lists.chain([&self.name, &self.zone, &self.user, &self.port].into_iter().flatten())
    }
}

pub struct Table {
    pub types: IndexMap<String, MachineType>,
    /// The project's own choice of a naming attribute.
    pub name: Option<Path>,
}

impl Table {
    pub const BUILT_IN: &str = include_str!("types.toml");

    pub fn new(settings: &Discovery) -> Result<Self> {
        let built_in: IndexMap<String, MachineType> = toml::parse(Self::BUILT_IN)?;
        let mut types: IndexMap<String, MachineType> = IndexMap::new();
        for (kind, entry) in built_in.into_iter().chain(settings.types.clone()) {
            let base = match &entry.like {
                Some(like) => Some(types.get(like).ok_or_else(|| {
                    let error = Error::unknown("type", like, types.keys().map(String::as_str));
                    error.at(format_args!("{}: discovery.types.{kind}.like", config::FILE))
                })?),
                None => types.get(&kind),
            };
            let entry = entry.over(base.cloned().unwrap_or_default());
            types.insert(kind, entry);
        }
        types.retain(|_, entry| !entry.ignore);
        let name = settings.name.clone().map(Path::try_from).transpose().map_err(|fault| error!("{fault}"));
        Ok(Self { types, name: name.at(format_args!("{}: discovery.name", config::FILE))? })
    }

    /// Every path, with the type of the machine that it starts from.
    pub fn paths(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.types.iter().flat_map(|(kind, entry)| {
            let pairs = entry.tag_pairs.iter().flat_map(|pairs| [&pairs.each, &pairs.key, &pairs.value]);
            entry.paths().chain(&self.name).chain(pairs).map(move |path| (kind.as_str(), path))
        })
    }

    /// What discovery reads in each type of resource, machine or not.
    pub fn needed(&self) -> HashMap<&str, Needed<'_>> {
        let mut needed: HashMap<&str, Needed> = HashMap::new();
        let mut need = |kind, path| needed.entry(kind).or_default().add(path);
        for (kind, path) in self.paths() {
            path.starts().for_each(|start| need(kind, start));
            for join in path.joins() {
                need(&join.kind, &join.key);
                need(&join.kind, &join.steps);
            }
        }
        for (kind, entry) in &self.types {
            need(kind, "id");
            entry.interfaces.iter().for_each(|names| need(kind, names));
        }
        needed
    }

    /// The table for finding which machine has an address, which needs no names, tags or logins.
    pub fn addresses_only(self) -> Self {
        let narrow = |(kind, MachineType { public, private, addresses, interfaces, .. })| {
            (kind, MachineType { public, private, addresses, interfaces, ..MachineType::default() })
        };
        Self { types: self.types.into_iter().map(narrow).collect(), name: None }
    }
}
