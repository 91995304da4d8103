//! The name that each machine has as a host.

use tfleet_config::{MachineType, NamePart, Naming, ValuePath};
use tfleet_model::fleet;
use tfleet_model::fleet::{ALL, UNGROUPED, plain_name};

use super::copied::leads_through_secret_name;
use super::joins::Lookup;

/// To Ansible these mean other things than a machine.
const RESERVED: [&str; 5] = [ALL, UNGROUPED, "localhost", "127.0.0.1", "::1"];

/// What a name can be made of, besides attributes.
pub struct Place<'a> {
    pub resource_address: &'a str,
    pub resource_name: &'a str,
    /// Outermost first.
    pub keys: &'a dyn Fn() -> Vec<String>,
    /// The members of a group have no name or all the same one, so one that a data source lists may go by its id.
    pub listed_id: Option<&'a str>,
}

/// The names that a machine would like, best first. `lookup` must hide what is sensitive.
pub fn wished(naming: Option<&Naming>, entry: &MachineType, place: &Place, lookup: Lookup) -> Vec<String> {
    let public_text = |path: &ValuePath| {
        let text = lookup.public_text(path);
        text.filter(|_| !path.alternatives.iter().any(leads_through_secret_name))
    };
    let listed_id = place.listed_id.map(str::to_owned);
    let own = entry.name.as_ref().and_then(public_text).or(listed_id.clone());
    let mut names = Vec::new();
    match naming {
        None => {}
        Some(Naming::Path(path)) => names.extend(public_text(path)),
        Some(Naming::Templates(templates)) => {
            let value_of = |part: &NamePart| match part {
                NamePart::Text(text) => Some(text.clone()),
                NamePart::Attribute(path) => public_text(path).filter(|text| !plain_name(text).is_empty()),
                NamePart::OwnName => own.clone().filter(|text| !plain_name(text).is_empty()),
                NamePart::Key => Some((place.keys)().pop().unwrap_or_default()),
                NamePart::Keys => Some((place.keys)().join("-")),
                NamePart::Resource => Some(place.resource_address.to_owned()),
                NamePart::ResourceName => Some(place.resource_name.to_owned()),
            };
            names.extend(templates.iter().filter_map(|parts| fill(parts, value_of)));
        }
    }
    if names.is_empty() {
        names.extend(own);
    }
    names.extend(listed_id);
    names.retain(|name| fleet::check_name(name).is_ok() && !RESERVED.contains(&name.as_str()));
    names
}

/// `None` if the machine lacks a value. A key that it lacks is left out, with the separator before it.
fn fill(parts: &[NamePart], value_of: impl Fn(&NamePart) -> Option<String>) -> Option<String> {
    let mut name = String::new();
    for part in parts {
        let value = value_of(part)?;
        if value.is_empty() && name.ends_with(['-', '_', '.']) {
            name.pop();
        }
        name += &value;
    }
    Some(plain_name(&name)).filter(|name| !name.is_empty())
}
