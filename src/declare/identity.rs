//! Which Terraform objects a host is, so that a replaced machine can be told from an impostor.
//!
//! A logical resource is updated in place when the machine behind it is replaced, so the machine must be
//! found: it is the resource that holds the host's address.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::cloud::{Machine, path};
use super::schema::{self, Subject};
use crate::error::Result;
use crate::fleet::{Field, Host};
use crate::state::{Instance, Key, Resource, State};
use crate::text;

/// Fingerprints by the host's name.
pub type Identities = BTreeMap<String, Vec<String>>;

/// The fingerprint of an object's id. An id can be a secret, as a `random_string`'s is.
pub fn of_attributes(attributes: &Value) -> Option<String> {
    path::text(&attributes["id"]).map(|id| text::fingerprint(&*id))
}

/// Whether something that a host was is gone, and something else stands in its place.
pub fn is_replaced(before: &[String], now: &[String]) -> bool {
    before.iter().any(|old| !now.contains(old)) && now.iter().any(|new| !before.contains(new))
}

/// A resource that may be a machine of a type that we do not know.
struct Candidate<'a> {
    resource: &'a Resource<'a>,
    key: Option<&'a Key>,
    fingerprint: String,
}

pub fn identify(state: &State, declared: &[Host], machines: &[Machine]) -> Result<Identities> {
    let mut wanted: HashMap<String, Vec<usize>> = HashMap::new();
    wanted.extend(
        declared.iter().flat_map(|host| [&*host.name, address_of(host)]).map(|text| (text.to_owned(), Vec::new())),
    );
    let mut candidates = Vec::new();
    let mut declarers: HashMap<String, &Instance> = HashMap::new();
    for (resource, instance) in state.managed().filter(|_| !declared.is_empty()) {
        if let Some(logical) = schema::resource_type(&resource.kind) {
            declarers.extend(
                (logical.subject == Subject::Host).then(|| (resource.address(instance.key.as_ref()), instance)),
            );
            continue;
        }
        let attributes = Value::from(instance.attributes()?);
        let Some(fingerprint) = of_attributes(&attributes) else { continue };
        each_text(&attributes, &mut |text| {
            wanted.get_mut(text).into_iter().for_each(|holders| holders.push(candidates.len()))
        });
        candidates.push(Candidate { resource, key: instance.key.as_ref(), fingerprint });
    }
    let mut by_key: HashMap<(String, Option<&Key>), Vec<&Candidate>> = HashMap::new();
    candidates.iter().for_each(|c| by_key.entry((c.resource.address(None), c.key)).or_default().push(c));
    let mut by_address: HashMap<String, Vec<&Machine>> = HashMap::new();
    machines.iter().for_each(|m| m.ips().for_each(|ip| by_address.entry(ip.to_string()).or_default().push(m)));

    let mut identities = Identities::new();
    for host in declared {
        let found = identities.entry(host.name.to_string()).or_default();
        let declarer = declarers.get(host.origin.place());
        // Our provider puts a random token here at creation, so `-replace` on the host itself counts.
        found.extend(declarer.and_then(|instance| instance.private).map(|token| text::fingerprint(token.get())));
        if let Some(known) = by_address.get(address_of(host)) {
            found.extend(known.iter().filter_map(|machine| machine.fingerprint.clone()));
            continue;
        }
        let key = declarer.and_then(|instance| instance.key.as_ref());
        let is_own = |index: &&usize| {
            let candidate: &Candidate = &candidates[**index];
            let has_name =
                candidate.key.is_some_and(|key| key.to_string() == *host.name) || wanted[&*host.name].contains(index);
            key.is_some() && candidate.key == key || has_name
        };
        // Hosts may share an address and differ in port, and a machine may hold its peers' addresses.
        let mut holders = wanted[address_of(host)].clone();
        holders.dedup();
        let own: Vec<usize> = holders.iter().filter(is_own).copied().collect();
        let mut chosen: Vec<&Candidate> =
            if holders.len() == 1 { holders } else { own }.iter().map(|&i| &candidates[i]).collect();
        if let (true, Some(declarer), Some(_)) = (chosen.is_empty(), declarer, key) {
            chosen.extend(declarer.dependencies()?.into_iter().filter_map(|other| by_key.get(&(other, key))).flatten());
        }
        found.extend(chosen.into_iter().map(|candidate| candidate.fingerprint.clone()));
    }
    Ok(identities)
}

/// The address that one declaration gives, before hosts are merged.
fn address_of(host: &Host) -> &str {
    let from_var = || Field::Address.ansible_names().iter().find_map(|name| host.vars.get(name)?.value.as_str());
    host.text(Field::Address).or_else(from_var).unwrap_or(&host.name)
}

fn each_text(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(list) => list.iter().for_each(|item| each_text(item, visit)),
        Value::Object(map) => map.values().for_each(|item| each_text(item, visit)),
        _ => {}
    }
}
