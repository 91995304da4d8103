//! The entry that tells discovery how to read one type of machine.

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
    /// The SSH user.
    pub user: Option<ValuePath>,
    /// The SSH port.
    pub port: Option<ValuePath>,
    /// An attribute with interface names, parallel to the lists of addresses, so that container bridges are skipped.
    pub interfaces: Option<String>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TagPairs {
    /// The objects.
    pub each: ValuePath,
    /// The tag's key in one.
    pub key: ValuePath,
    /// The tag's value in one.
    pub value: ValuePath,
}

impl MachineType {
    /// This entry, with the keys that it lacks taken from `base`.
    pub fn over(self, base: Self) -> Self {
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

    pub fn paths(&self) -> Vec<&ValuePath> {
        let mut paths = Vec::new();
        for list in [&self.public, &self.private, &self.addresses, &self.tags] {
            paths.extend(list.iter().flatten());
        }
        for single in [&self.name, &self.zone, &self.user, &self.port] {
            paths.extend(single);
        }
        if let Some(pairs) = &self.tag_pairs {
            paths.extend([&pairs.each, &pairs.key, &pairs.value]);
        }
        paths
    }

    /// Without the names, tags and logins, for finding which machine has an address.
    pub fn addresses_only(self) -> Self {
        let Self {
            public,
            private,
            addresses,
            interfaces,
            ..
        } = self;
        Self {
            public,
            private,
            addresses,
            interfaces,
            ..Self::default()
        }
    }
}
