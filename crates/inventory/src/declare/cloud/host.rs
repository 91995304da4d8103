//! The host that a cloud machine makes: its name, its connection, its facts and its groups.

use std::sync::Arc;

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::limits;
use tfleet_base::parallel::map_each;
use tfleet_config::settings::AddressKind::{Ipv6, Private, Public};
use tfleet_config::settings::{AddressKind, Discovery};
use tfleet_model::fleet::{DISCOVERED_PRIORITY as PRIORITY, Entry, Field, Host, Origin};
use tfleet_model::state::address;

use super::Machine;
use super::clashes::settle;

/// A login that the cloud suggests also ranks below the defaults in `tfleet.toml`.
const LOGIN_PRIORITY: i32 = i32::MIN;
const LONGEST_GROUP_NAME: usize = 120;

pub fn hosts(machines: &[Machine], settings: &Discovery, source: &Arc<str>) -> Result<Vec<Host>> {
    map_each(
        machines.iter().zip(settle(machines, settings.name.as_ref())),
        |(machine, name)| Ok(host(machine, name, settings.address_order(), source)),
    )
}

fn host(machine: &Machine, name: &str, order: &[AddressKind], source: &Arc<str>) -> Host {
    let origin = Origin::new(source, machine.resource_address.clone());
    let mut host = Host::new(name, &origin);
    host.discovered = true;
    host.is_listed = machine.is_listed();
    host.objects.extend(machine.fingerprint.clone());
    if let Some(address) = machine.addresses.best(order).filter(|_| machine.login_error.is_none()) {
        host.connection
            .push(Entry::new(Field::Address.name(), address, &origin, PRIORITY));
    }
    for (field, value) in &machine.suggested_login {
        host.connection
            .push(Entry::new(field.name(), value.clone(), &origin, LOGIN_PRIORITY));
    }
    for (field, copied) in &machine.login {
        host.connection.push(copied.entry(field.name(), &origin, PRIORITY));
    }
    let of_resource = facts(machine).into_iter();
    let of_resource = of_resource.map(|(key, value)| Entry::new(key, value, &origin, PRIORITY));
    let copied = machine.facts.iter();
    let copied = copied.map(|(key, copied)| copied.entry(key.clone(), &origin, PRIORITY));
    host.facts.extend(of_resource.chain(copied));
    let vars = machine.vars.iter();
    host.vars
        .extend(vars.map(|(key, copied)| copied.entry(key.clone(), &origin, PRIORITY)));
    for group in groups(machine) {
        host.join(&group_name(&group), &origin);
    }
    host
}

fn facts(machine: &Machine) -> Vec<(&'static str, Value)> {
    let addresses = &machine.addresses;
    let ipv4: Vec<_> = addresses.public.union(&addresses.private).collect();
    let listed = |kinds: &[AddressKind], ips: Value| addresses.unknown_among(kinds).cloned().unwrap_or(ips);
    let mut facts = vec![
        ("type", json!(machine.resource.kind)),
        ("resource", json!(machine.resource_address)),
        ("public_ipv4", listed(&[Public], json!(addresses.public))),
        ("private_ipv4", listed(&[Private], json!(addresses.private))),
        ("ipv4", listed(&[Public, Private], json!(ipv4))),
        ("ipv6", listed(&[Ipv6], json!(addresses.ipv6))),
        ("tags", machine.tags.clone().into()),
    ];
    if !machine.resource.module.is_empty() {
        facts.push(("module", json!(machine.resource.module)));
    }
    if let Some(zone) = &machine.zone {
        facts.push(("zone", json!(zone)));
    }
    if machine.instance.is_tainted {
        facts.push(("tainted", json!(true)));
    }
    facts
}

/// The resource's name, its type, each module that holds it, and each tag.
fn groups(machine: &Machine) -> Vec<String> {
    let resource = machine.resource;
    let mut groups = vec![resource.name.clone(), format!("type_{}", resource.kind)];
    groups.extend(machine.also_listed_by.iter().map(|&name| name.to_owned()));
    let mut module = "module".to_owned();
    for segment in address::module_segments(&resource.module)
        .iter()
        .take(limits::GROUP_DEPTH)
    {
        module += &format!("_{}", segment.name);
        groups.push(module.clone());
    }
    for label in machine.tag_labels() {
        groups.push(format!("tag_{label}"));
    }
    groups
}

/// A name that Ansible accepts for a group without a warning.
pub fn group_name(text: &str) -> String {
    with_only(text, |c| c.is_ascii_alphanumeric())
}

/// The same with the letters of every script, so that two values in Cyrillic do not become one group.
pub fn group_name_in_any_script(text: &str) -> String {
    with_only(text, |c| c.is_alphabetic() || c.is_ascii_digit())
}

fn with_only(text: &str, is_kept: impl Fn(char) -> bool) -> String {
    let chars = text.chars().take(LONGEST_GROUP_NAME);
    let name: String = chars.map(|c| if is_kept(c) { c } else { '_' }).collect();
    if name.starts_with(|c: char| c.is_ascii_digit()) || name == "_meta" {
        format!("_{name}")
    } else {
        name
    }
}
