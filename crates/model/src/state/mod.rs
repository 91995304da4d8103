//! Terraform's state in every format, as one list of resources. Knows nothing of hosts.
//!
//! Attributes stay unparsed text until someone asks for them, so a resource that the fleet does not
//! need costs one scan and no tree.

pub mod address;
pub mod dynamic;
pub mod flat;
mod instance;
mod legacy;
mod marks;
mod masking;
mod read;
mod scan;
mod show;
mod v4;

use indexmap::IndexMap;
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::json;

use self::address::{Address, module_segments};
pub use self::address::{Key, Mode};
pub use self::instance::Instance;
pub use self::marks::Marks;
pub use self::masking::mask_secrets;
pub use self::read::{Content, read};

#[derive(Clone, Default)]
pub struct State<'a> {
    pub format: StateFormat,
    /// The random id that Terraform gives a state when it first saves it.
    pub lineage: Option<String>,
    /// Terraform raises it with each change.
    pub serial: Option<u64>,
    pub resources: Vec<Resource<'a>>,
    pub outputs: IndexMap<String, Output<'a>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StateFormat {
    /// Formats 1 to 3, up to Terraform 0.11.
    Legacy,
    #[default]
    V4,
    /// The output of `show -json`.
    Show,
}

/// A resource as format 4 stores it. The other formats are converted to this.
#[derive(Clone)]
pub struct Resource<'a> {
    pub module: String,
    pub mode: Mode,
    pub kind: String,
    pub name: String,
    /// The provider's configuration, alias and all, as unparsed JSON. Only format 4 records it.
    pub provider: Option<&'a str>,
    pub instances: Vec<Instance<'a>>,
}

#[derive(Clone)]
pub struct Output<'a> {
    json: Option<&'a str>,
    pub sensitive: bool,
}

impl<'a> State<'a> {
    /// The instances that exist and that Terraform manages: no data source and nothing deposed.
    pub fn managed(&self) -> impl Iterator<Item = (&Resource<'a>, &Instance<'a>)> {
        let resources = self.resources.iter().filter(|resource| resource.mode == Mode::Managed);
        resources.flat_map(|resource| resource.current().map(move |instance| (resource, instance)))
    }

    /// Every instance, in the order of `terraform state list`.
    pub fn listing(&self) -> Vec<(&Resource<'a>, &Instance<'a>)> {
        let mut resources: Vec<&Resource> = self.resources.iter().collect();
        resources.sort_by_cached_key(|resource| {
            (
                address::module_order(&resource.module),
                resource.mode,
                &resource.kind,
                &resource.name,
            )
        });
        let mut listing = Vec::new();
        // Only format 4 gathers a resource's instances in one entry.
        for entries in resources.chunk_by(|a, b| a.has_address_of(b)) {
            let mut instances = Vec::new();
            for &resource in entries {
                for instance in &resource.instances {
                    instances.push((resource, instance));
                }
            }
            // A deposed object is listed only if nothing has taken its place.
            instances.sort_by_key(|(_, instance)| (&instance.key, instance.is_deposed));
            instances.dedup_by_key(|(_, instance)| &instance.key);
            listing.extend(instances);
        }
        listing
    }
}

impl<'a> Resource<'a> {
    fn has_address_of(&self, other: &Self) -> bool {
        self.module == other.module && self.mode == other.mode && self.kind == other.kind && self.name == other.name
    }

    /// The instances that are not deposed.
    pub fn current(&self) -> impl Iterator<Item = &Instance<'a>> {
        self.instances.iter().filter(|instance| !instance.is_deposed)
    }

    /// The type, with `data.` before a data source's.
    pub fn qualified_type(&self) -> String {
        format!("{}{}", self.mode.prefix(), self.kind)
    }

    /// The address without an instance's key.
    pub fn address(&self) -> String {
        const ROOM_FOR_DOTS_AND_KEY: usize = 12;
        let length = self.module.len() + self.kind.len() + self.name.len() + ROOM_FOR_DOTS_AND_KEY;
        let mut address = String::with_capacity(length);
        if !self.module.is_empty() {
            address.extend([&self.module, "."]);
        }
        address.extend([self.mode.prefix(), &self.kind, ".", &self.name]);
        address
    }

    pub fn address_of(&self, instance: &Instance) -> String {
        let mut address = self.address();
        if let Some(key) = &instance.key {
            key.append_to(&mut address);
        }
        address
    }
}

impl Output<'_> {
    pub fn json(&self) -> &str {
        self.json.unwrap_or("null")
    }

    pub fn value(&self) -> Result<Value> {
        json::parse(self.json())
    }
}

impl Address {
    /// Whether this address names the instance, or a resource or module that holds it.
    pub fn covers(&self, resource: &Resource, key: Option<&Key>) -> bool {
        let modules = module_segments(&resource.module);
        if let Some(own) = &self.resource {
            return self.modules == modules
                && own.mode == resource.mode
                && own.kind == resource.kind
                && own.instance.covers(&resource.name, key);
        }
        // Only the last module may stand for all of its instances.
        let Some((last, outer)) = self.modules.split_last() else {
            return true;
        };
        let Some(counterpart) = modules.get(outer.len()) else {
            return false;
        };
        modules.starts_with(outer) && last.covers(&counterpart.name, counterpart.key.as_ref())
    }
}
