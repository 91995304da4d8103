//! Terraform's state in every format, as one list of resources. Knows nothing of hosts.
//!
//! Attributes stay unparsed text until someone asks for them, so a resource that the fleet does not
//! need costs one scan and no tree.

pub mod address;
mod budget;
pub mod encryption;
pub mod flat;
mod legacy;
mod read;
mod runs;
mod sensitive;
mod show;

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::address::Key;
pub use self::read::{Content, read};
pub use self::sensitive::{Marks, is_named_like_a_secret, mask_secrets};
use crate::base::error::Result;
use crate::base::json;
use crate::base::json::{Pairs, Raw};

#[derive(Default)]
pub struct State<'a> {
    pub resources: Vec<Resource<'a>>,
    pub outputs: IndexMap<String, Output<'a>>,
    /// `show -json` gives values of dynamic type bare, where a state wraps them as `{value, type}`.
    pub bare_values: bool,
    /// Formats 1 to 3.
    pub is_legacy: bool,
}

/// A resource as format 4 stores it. The other formats are converted to this.
#[derive(Deserialize)]
#[serde(remote = "Self")]
pub struct Resource<'a> {
    #[serde(borrow, default)]
    pub module: Cow<'a, str>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow, default)]
    pub instances: Vec<Instance<'a>>,
}

/// In the order of `terraform state list`.
#[derive(Clone, Copy, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Data,
    #[default]
    Managed,
    Ephemeral,
}

#[derive(Default, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Instance<'a> {
    #[serde(rename = "index_key")]
    pub key: Option<Key>,
    /// Data that the provider keeps for itself.
    #[serde(borrow)]
    pub private: Option<Raw<'a>>,
    #[serde(borrow)]
    status: Option<Raw<'a>>,
    #[serde(borrow)]
    deposed: Option<Raw<'a>>,
    #[serde(borrow)]
    attributes: Option<Raw<'a>>,
    #[serde(borrow)]
    attributes_flat: Option<Raw<'a>>,
    #[serde(borrow)]
    sensitive_attributes: Option<Raw<'a>>,
    #[serde(borrow)]
    dependencies: Option<Raw<'a>>,
    #[serde(skip)]
    sensitive_values: Option<Raw<'a>>,
    #[serde(skip)]
    marked_tainted: bool,
    /// Only in the outline that [`runs`] makes.
    #[serde(rename = "tfleet run")]
    stub_for_run: Option<u32>,
}

#[derive(Deserialize)]
#[serde(remote = "Self")]
pub struct Output<'a> {
    #[serde(borrow, default)]
    value: Option<Raw<'a>>,
    #[serde(default)]
    pub sensitive: bool,
}

budget::entries!(Resource, Instance, Output);

impl<'a> State<'a> {
    /// The instances that exist and that Terraform manages: no data source and nothing deposed.
    pub fn managed(&self) -> impl Iterator<Item = (&Resource<'a>, &Instance<'a>)> {
        self.resources.iter().filter(|resource| resource.mode == Mode::Managed).flat_map(Resource::current)
    }

    /// Every instance, in the order of `terraform state list`.
    pub fn listing(&self) -> Vec<(&Resource<'a>, &Instance<'a>)> {
        let mut resources: Vec<_> = self.resources.iter().collect();
        resources.sort_by_cached_key(|r| (address::module_order(&r.module), r.mode, &r.kind, &r.name));
        let mut listing = Vec::new();
        for same_address in resources.chunk_by(|a, b| a.identity() == b.identity()) {
            let mut instances: Vec<_> =
                same_address.iter().flat_map(|&r| r.instances.iter().map(move |instance| (r, instance))).collect();
            instances.sort_by_key(|(_, instance)| (&instance.key, instance.is_deposed()));
            instances.dedup_by_key(|(_, instance)| &instance.key);
            listing.append(&mut instances);
        }
        listing
    }
}

impl<'a> Resource<'a> {
    fn identity(&self) -> (&str, Mode, &str, &str) {
        (&self.module, self.mode, &self.kind, &self.name)
    }

    pub fn current(&self) -> impl Iterator<Item = (&Self, &Instance<'a>)> {
        self.instances.iter().filter(|instance| !instance.is_deposed()).map(move |instance| (self, instance))
    }

    pub fn address(&self, key: Option<&Key>) -> String {
        let mut address = String::with_capacity(self.module.len() + self.kind.len() + self.name.len() + 12);
        if !self.module.is_empty() {
            address.extend([&self.module, "."]);
        }
        address.extend([self.mode.prefix(), &self.kind, ".", &self.name]);
        if let Some(key) = key {
            key.append_to(&mut address);
        }
        address
    }
}

impl Mode {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Data => "data.",
            Self::Managed => "",
            Self::Ephemeral => "ephemeral.",
        }
    }
}

impl<'a> Instance<'a> {
    pub fn is_deposed(&self) -> bool {
        self.deposed.is_some_and(|key| key.get() != "\"\"")
    }

    pub fn is_tainted(&self) -> bool {
        self.marked_tainted || self.status.is_some_and(|status| status.get() == "\"tainted\"")
    }

    /// The attributes as the text of a JSON object. Flat ones are nested first.
    pub fn json(&self) -> Result<Cow<'a, str>> {
        Ok(match (self.attributes, self.attributes_flat) {
            (Some(nested), _) => nested.get().into(),
            (None, Some(flat)) => serde_json::to_string(&flat::nest(&json::parse(flat.get())?)?)?.into(),
            (None, None) => "{}".into(),
        })
    }

    pub fn attributes(&self) -> Result<Map<String, Value>> {
        json::parse(&self.json()?)
    }

    /// The attributes whose names are wanted. The others cost a scan and no tree.
    pub fn attributes_where(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Map<String, Value>> {
        let json = self.json()?;
        let wanted = json::parse::<Pairs<Raw>>(&json)?.0.into_iter().filter(|(name, _)| is_wanted(name));
        wanted.map(|(name, raw)| Ok((name.into_owned(), json::parse(raw.get())?))).collect()
    }

    /// The parts of the attributes that Terraform marks sensitive.
    pub fn marks(&self) -> Result<Marks> {
        match (self.sensitive_attributes, self.sensitive_values) {
            (Some(paths), _) if paths.get() != "[]" => Marks::from_paths(paths.get()),
            (_, Some(tree)) => Marks::from_tree(tree.get()),
            _ => Ok(Marks::default()),
        }
    }

    /// The addresses, without instance keys, of the resources that this one was made from.
    pub fn dependencies(&self) -> Result<Vec<String>> {
        self.dependencies.map_or(Ok(Vec::new()), |list| json::parse(list.get()))
    }
}

impl Output<'_> {
    pub fn value(&self) -> Result<Value> {
        self.value.map_or(Ok(Value::Null), |value| json::parse(value.get()))
    }
}

/// Whether a value is a state's wrapper around an attribute of dynamic type.
pub fn is_wrapped(value: &Value) -> bool {
    let Some(wrapper) = value.as_object().filter(|wrapper| wrapper.len() == 2) else { return false };
    // A map of strings that happens to have these two keys is told apart by the caller, who knows it wants a map.
    match (wrapper.get("type"), wrapper.get("value")) {
        (Some(Value::String(kind)), Some(_)) => matches!(kind.as_str(), "string" | "number" | "bool" | "dynamic"),
        (Some(Value::Array(kind)), Some(_)) => {
            kind.first().and_then(Value::as_str).is_some_and(|k| ["object", "map", "tuple", "list", "set"].contains(&k))
        }
        _ => false,
    }
}
