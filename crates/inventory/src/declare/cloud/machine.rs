//! One cloud machine, as the few attributes that its type's entry names.

use std::borrow::Cow;

use serde_json::{Map, Value};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::secret::MASK;
use tfleet_base::{digest, json};
use tfleet_config as config;
use tfleet_config::settings::Discovery;
use tfleet_config::{MachineType, ValuePath};
use tfleet_model::fleet::Field;
use tfleet_model::state::{Instance, Key, Mode, Resource};

use super::addresses::Addresses;
use super::copied::{Copied, Copier};
use super::joins::{JoinIndex, Lookup};
use super::names::Place;
use super::object::Object;
use super::{MachineTypes, listed, names};
use crate::declare::identity;

pub struct Machine<'a> {
    pub resource: &'a Resource<'a>,
    pub instance: &'a Instance<'a>,
    /// Such as `aws_instance.web[0]`. For one of the many that a data source lists, its id follows as a further key.
    pub resource_address: String,
    /// Those that it would like, best first.
    pub names: Vec<String>,
    pub fingerprint: Option<String>,
    pub addresses: Addresses,
    /// A tag without a value has the empty one.
    pub tags: Map<String, Value>,
    pub(super) zone: Option<String>,
    /// The user and the port that the cloud suggests.
    pub(super) suggested_login: Vec<(Field, Value)>,
    /// Those that the project's settings lead to.
    pub(super) login: Vec<(Field, Copied)>,
    /// Why its tags or attributes give no login. It is then not reached, since the default would be another login.
    pub login_error: Option<String>,
    /// Of two with one name, the later counts.
    pub(super) facts: Vec<(Cow<'static, str>, Copied)>,
    pub(super) vars: Vec<(String, Copied)>,
    /// The names of further data sources that list it.
    pub(super) also_listed_by: Vec<&'a str>,
}

impl<'a> Machine<'a> {
    pub(super) fn read(
        object: &Object<'a>,
        entry: &MachineType,
        table: &MachineTypes,
        index: &JoinIndex,
    ) -> Result<Self> {
        let Object { resource, instance, .. } = *object;
        let settings = &table.settings;
        // Addresses and ids are needed even if they are sensitive. Names and tags are shown to people, and must not be.
        let copier = Copier::new(index, object);

        let mut facts = copier.standard_facts(entry);
        let id = facts.iter().find(|(key, _)| key == "id").map(|(_, id)| id);
        let label = listed::label_of(object, id);
        let mut resource_address = resource.address_of(instance);
        let mut fingerprint = identity::of_attributes(copier.shown.attributes);
        if let (Some(label), Some(_)) = (&label, object.member) {
            Key::Name(label.as_str().into()).append_to(&mut resource_address);
            fingerprint = id.map(|id| digest::fingerprint(json::unquoted(&id.value)));
        }
        let place = Place {
            resource_address: &resource_address,
            resource_name: &resource.name,
            keys: &|| listed::keys_of(object, label.as_deref()),
            listed_id: label.as_deref().filter(|_| id.is_some()),
        };
        let names = names::wished(settings.name.as_ref(), entry, &place, copier.masked);

        let copy = |(key, path): (&String, &ValuePath)| Some((key.clone(), copier.value(path)?));
        let chosen_facts = settings.facts.iter().chain(&entry.facts).filter_map(copy);
        facts.extend(chosen_facts.map(|(key, it)| (key.into(), it)));

        let mut vars: Vec<(String, Copied)> = settings.vars.iter().chain(&entry.vars).filter_map(copy).collect();
        let mut errors: Vec<Error> = vars.iter().filter_map(error_in_var).collect();
        vars.retain(|var| error_in_var(var).is_none());
        let login = chosen_login(settings, copier).unwrap_or_else(|error| {
            errors.push(error);
            Vec::new()
        });
        Ok(Self {
            resource,
            instance,
            names,
            fingerprint,
            addresses: Addresses::read(entry, copier.shown),
            tags: super::tags::read(entry, copier.masked),
            zone: entry.zone.as_ref().and_then(|path| copier.masked.public_text(path)),
            suggested_login: suggested_login(entry, copier.masked),
            login,
            login_error: errors
                .first()
                .map(|error| format!("{resource_address} is left without an address: {error}")),
            facts,
            vars,
            also_listed_by: Vec::new(),
            resource_address,
        })
    }

    /// Whether it is known only from a data source.
    pub fn is_listed(&self) -> bool {
        self.resource.mode == Mode::Data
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

fn suggested_login(entry: &MachineType, lookup: Lookup) -> Vec<(Field, Value)> {
    let mut login = Vec::new();
    for (field, path) in [(Field::User, &entry.user), (Field::Port, &entry.port)] {
        if let Some(text) = path.as_ref().and_then(|path| lookup.public_text(path))
            && let Ok(Some(value)) = field.normalize(text.into())
        {
            login.push((field, value));
        }
    }
    login
}

fn error_in_var((key, copied): &(String, Copied)) -> Option<Error> {
    Field::from_ansible(key)?.read_var(&copied.value).at(key).err()
}

fn chosen_login<'a>(settings: &'a Discovery, copier: Copier<'a>) -> Result<Vec<(Field, Copied)>> {
    let mut login = Vec::new();
    for (field, path) in [(Field::User, &settings.user), (Field::Port, &settings.port)] {
        let Some(path) = path else { continue };
        let Some(Copied { value, is_sensitive }) = copier.text(path) else {
            continue;
        };
        let place = format_args!("`{path}`, which is discovery.{} in {}", field.name(), config::FILE);
        if let Some(value) = field.normalize(value).at(place)? {
            login.push((field, Copied { value, is_sensitive }));
        }
    }
    Ok(login)
}
