//! The entry that tells discovery how to read one type of machine.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::ValuePath;

/// Where one type of resource keeps what tfleet needs. Each value is a path into its attributes.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MachineType {
    /// Take the keys that are not given from this type.
    pub like: Option<String>,
    /// Resources of this type are not machines.
    pub ignore: bool,
    /// For a data source that lists several machines: the lists that have one item for each.
    pub members: Option<Vec<String>>,
    /// The machine's name.
    pub name: Option<ValuePath>,
    /// Public addresses, best first.
    pub public: Option<Vec<ValuePath>>,
    /// Private addresses, best first.
    pub private: Option<Vec<ValuePath>>,
    /// Addresses that are public or private according to their range. IPv6 ones may stand under any key.
    pub addresses: Option<Vec<ValuePath>>,
    /// Maps of tags, lists of tags, or text with `;` or `,` between tags.
    pub tags: Option<Vec<ValuePath>>,
    /// Only the keys with this prefix are tags.
    pub tag_prefix: Option<String>,
    /// Tags that are objects with a key and a value.
    pub tag_pairs: Option<TagPairs>,
    /// The zone or region.
    pub zone: Option<ValuePath>,
    /// The cloud's id for the machine. Default: `id`.
    pub id: Option<ValuePath>,
    /// The instance type, flavour or plan.
    pub size: Option<ValuePath>,
    /// The image or template that it was made from.
    pub image: Option<ValuePath>,
    /// Whether it is running, in the provider's words. `true` and `false` become `running` and `stopped`.
    pub state: Option<ValuePath>,
    /// `true` or `false` for the whole type, or an attribute that names the system or is true only for Windows.
    pub windows: Option<Windows>,
    /// The SSH user.
    pub user: Option<ValuePath>,
    /// The SSH port.
    pub port: Option<ValuePath>,
    /// An attribute with interface names, parallel to the lists of addresses, so that container bridges are skipped.
    pub interfaces: Option<String>,
    /// Further facts by name. They are added to those of the built-in type, and win over those under `[discovery]`.
    pub facts: IndexMap<String, ValuePath>,
    /// The same for vars.
    pub vars: IndexMap<String, ValuePath>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false, or a path such as `guest_id`")]
#[schemars(inline)]
pub enum Windows {
    Always(bool),
    ByAttribute(ValuePath),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TagPairs {
    /// The objects, by one path or by several.
    pub each: Paths,
    /// The tag's key in one.
    pub key: ValuePath,
    /// The tag's value in one.
    pub value: ValuePath,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a path such as `labels.*`, or a list of paths")]
#[schemars(inline)]
pub enum Paths {
    One(ValuePath),
    Several(Vec<ValuePath>),
}

impl Paths {
    pub fn all(&self) -> &[ValuePath] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Several(paths) => paths,
        }
    }
}

impl MachineType {
    /// This entry, with the keys that it lacks taken from `base`.
    pub fn over(self, base: Self) -> Self {
        Self {
            like: None,
            ignore: self.ignore,
            members: self.members.or(base.members),
            name: self.name.or(base.name),
            public: self.public.or(base.public),
            private: self.private.or(base.private),
            addresses: self.addresses.or(base.addresses),
            tags: self.tags.or(base.tags),
            tag_prefix: self.tag_prefix.or(base.tag_prefix),
            tag_pairs: self.tag_pairs.or(base.tag_pairs),
            zone: self.zone.or(base.zone),
            id: self.id.or(base.id),
            size: self.size.or(base.size),
            image: self.image.or(base.image),
            state: self.state.or(base.state),
            windows: self.windows.or(base.windows),
            user: self.user.or(base.user),
            port: self.port.or(base.port),
            interfaces: self.interfaces.or(base.interfaces),
            facts: base.facts.into_iter().chain(self.facts).collect(),
            vars: base.vars.into_iter().chain(self.vars).collect(),
        }
    }

    pub fn address_paths(&self) -> impl Iterator<Item = &ValuePath> {
        [&self.public, &self.private, &self.addresses]
            .into_iter()
            .flatten()
            .flatten()
    }

    /// Each path that starts at the machine, with the key that it stands under.
    pub fn paths_by_key(&self) -> Vec<(String, &ValuePath)> {
        let mut paths = Vec::new();
        for (key, list) in [
            ("public", &self.public),
            ("private", &self.private),
            ("addresses", &self.addresses),
            ("tags", &self.tags),
        ] {
            paths.extend(list.iter().flatten().map(|path| (key.to_owned(), path)));
        }
        for (key, single) in [
            ("name", &self.name),
            ("zone", &self.zone),
            ("id", &self.id),
            ("size", &self.size),
            ("image", &self.image),
            ("state", &self.state),
            ("user", &self.user),
            ("port", &self.port),
        ] {
            paths.extend(single.iter().map(|path| (key.to_owned(), path)));
        }
        if let Some(Windows::ByAttribute(path)) = &self.windows {
            paths.push(("windows".to_owned(), path));
        }
        if let Some(pairs) = &self.tag_pairs {
            paths.extend(pairs.each.all().iter().map(|path| ("tag_pairs.each".to_owned(), path)));
        }
        for (key, named) in [("facts", &self.facts), ("vars", &self.vars)] {
            paths.extend(named.iter().map(|(name, path)| (format!("{key}.{name}"), path)));
        }
        paths
    }

    pub fn paths(&self) -> Vec<&ValuePath> {
        let mut paths: Vec<_> = self.paths_by_key().into_iter().map(|(_, path)| path).collect();
        if let Some(pairs) = &self.tag_pairs {
            paths.extend([&pairs.key, &pairs.value]);
        }
        paths
    }

    /// Without the names, tags and logins, for finding which machine has an address.
    pub fn addresses_only(self) -> Self {
        Self {
            members: self.members,
            id: self.id,
            public: self.public,
            private: self.private,
            addresses: self.addresses,
            interfaces: self.interfaces,
            ..Self::default()
        }
    }
}
