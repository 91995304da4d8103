//! One cloud machine, as the few attributes that its type's entry names.

use serde_json::{Map, Value};

use super::addresses::Addresses;
use super::path::JoinIndex;
use super::{MachineTypes, Needed, addresses};
use crate::base::error::Result;
use crate::base::secret::MASK;
use crate::config::ValuePath;
use crate::declare::identity;
use crate::fleet::Field;
use crate::state::{Instance, Resource};

pub struct Machine<'a> {
    pub resource: &'a Resource<'a>,
    pub instance: &'a Instance<'a>,
    /// Such as `aws_instance.web[0]`.
    pub resource_address: String,
    pub name: Option<String>,
    pub fingerprint: Option<String>,
    pub addresses: Addresses,
    /// A tag without a value has the empty one.
    pub tags: Map<String, Value>,
    pub(super) zone: Option<String>,
    /// The user and the port that the cloud suggests.
    pub(super) login: Vec<(Field, Value)>,
}

impl<'a> Machine<'a> {
    pub(super) fn read(
        resource: &'a Resource,
        instance: &'a Instance,
        needed: &Needed,
        table: &MachineTypes,
        index: &JoinIndex,
    ) -> Result<Self> {
        let entry = &table.types[&resource.kind];
        let mut attributes = needed.read(instance)?;
        addresses::blank_inner_interfaces(&mut attributes, entry);
        // Addresses and ids are needed even if they are sensitive. All else is shown to people, and must not be.
        let masked = instance.marks()?.masked(&attributes);
        let public_text = |path: &ValuePath| index.text(path, &masked).filter(|text| text != MASK);

        let mut login = Vec::new();
        for (field, path) in [(Field::User, &entry.user), (Field::Port, &entry.port)] {
            if let Some(text) = path.as_ref().and_then(public_text)
                && let Ok(Some(value)) = field.normalize(text.into())
            {
                login.push((field, value));
            }
        }
        Ok(Self {
            resource,
            instance,
            resource_address: resource.address_of(instance),
            name: table.naming_paths(entry).find_map(public_text),
            fingerprint: identity::of_attributes(&attributes),
            addresses: Addresses::read(entry, &attributes, index),
            tags: super::tags::read(entry, &masked, index),
            zone: entry.zone.as_ref().and_then(public_text),
            login,
        })
    }

    /// Each tag that is not sensitive, as `key_value`, or as `key` alone if it has no value.
    pub fn tag_labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        for (key, value) in &self.tags {
            match super::path::text(value) {
                Some(value) if value == MASK => {}
                Some(value) => labels.push(format!("{key}_{value}")),
                None => labels.push(key.clone()),
            }
        }
        labels
    }
}
