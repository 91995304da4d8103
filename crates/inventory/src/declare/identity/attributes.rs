//! What identifies a Terraform object, and what is looked up to find it.

use serde_json::Value;
use tfleet_base::{digest, json};
use tfleet_model::fleet::{Field, Host};

use crate::declare::cloud::path;

/// The fingerprint of an object's id. An id can be a secret, as a `random_string`'s is.
pub fn of_attributes(attributes: &Value) -> Option<String> {
    let id = path::text(json::member(attributes, "id")?)?;
    Some(digest::fingerprint(&*id))
}

/// The address that one declaration gives, before hosts are merged.
pub fn address_of(host: &Host) -> &str {
    if let Some(address) = host.text(Field::Address) {
        return address;
    }
    let from_var = Field::Address
        .ansible_names()
        .iter()
        .find_map(|name| host.vars.get(name)?.value.as_str());
    from_var.unwrap_or(&host.name)
}
