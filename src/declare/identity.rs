//! Which Terraform objects a host is, so that a replaced machine can be told from an impostor.
//!
//! A logical resource is updated in place when the machine behind it is replaced, so the machine must be
//! found: it is the resource that holds the host's address.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use serde_json::Value;

use super::cloud::{Machine, path};
use super::schema::{
    Subject, {self},
};
use crate::base::error::{At, Result};
use crate::base::parallel::map_each;
use crate::base::{digest, json};
use crate::fleet::{Field, Host};
use crate::state::{Instance, Key, State};

/// Fingerprints by the host's name.
pub type Identities = BTreeMap<String, Vec<String>>;

/// The fingerprint of an object's id. An id can be a secret, as a `random_string`'s is.
pub fn of_attributes(attributes: &Value) -> Option<String> {
    path::text(&attributes["id"]).map(|id| digest::fingerprint(&*id))
}

/// Whether something that a host was is gone, and something else stands in its place.
pub fn is_replaced(before: &[String], now: &[String]) -> bool {
    before.iter().any(|old| !now.contains(old)) && now.iter().any(|new| !before.contains(new))
}

/// Tells each host which machine it is. `declared` is as [`super::from_state`] gave it.
pub fn identify(state: &State, declared: &mut [Box<Host>], machines: &[Machine]) -> Result<()> {
    let mut by_ip: HashMap<IpAddr, Vec<&Machine>> = HashMap::with_capacity(machines.len());
    for machine in machines {
        machine.ips().for_each(|&ip| by_ip.entry(ip).or_default().push(machine));
    }
    let known_machines = |host: &Host| by_ip.get(&address_of(host).trim_matches(['[', ']']).parse().ok()?);
    let candidates =
        Candidates::for_hosts(state, declared.iter().map(Box::as_ref).filter(|host| known_machines(host).is_none()))?;

    // Each of these resources declares one host, and the output declares the rest.
    let declarers = super::logical(state).filter(|(schema, ..)| schema.subject == Subject::Host);
    let declarers = declarers.map(|(.., instance)| Some(instance)).chain(std::iter::repeat(None));
    let identified = map_each(declared.iter_mut().zip(declarers), |(host, declarer)| {
        host.machine = match known_machines(host) {
            Some(known) => own_machines(known, declarer)?.filter_map(|machine| machine.fingerprint.clone()).collect(),
            None => candidates.behind(host, declarer)?,
        };
        // Our provider puts a random token here at creation, so `-replace` on the host itself counts.
        host.machine.extend(declarer.and_then(|instance| instance.private).map(|token| digest::fingerprint(token)));
        Ok(())
    });
    identified.map(drop)
}

/// Private networks repeat addresses. Among several machines with one, a host is those that it was declared from.
fn own_machines<'a>(
    machines: &[&'a Machine<'a>],
    declarer: Option<&Instance>,
) -> Result<impl Iterator<Item = &'a Machine<'a>> + use<'a>> {
    let mut own = machines.to_vec();
    if let Some(declarer) = declarer.filter(|_| machines.len() > 1) {
        let dependencies = declarer.dependencies()?;
        narrow(&mut own, |machine| dependencies.contains(&machine.resource.address()));
        narrow(&mut own, |machine| machine.instance.key == declarer.key);
    }
    Ok(own.into_iter())
}

/// Keeps the machines that pass, unless none does.
fn narrow(machines: &mut Vec<&Machine>, passes: impl Fn(&Machine) -> bool) {
    if machines.iter().any(|machine| passes(machine)) {
        machines.retain(|machine| passes(machine));
    }
}

/// What [`identify`] found, for a copy that will lack the resources to find it again.
pub fn remember(hosts: &[Box<Host>]) -> Identities {
    let mut identities = Identities::new();
    for host in hosts.iter().filter(|host| !host.discovered) {
        identities.entry(host.name.to_string()).or_default().extend(host.machine.iter().cloned());
    }
    identities
}

pub fn recall(identities: &Identities, declared: &mut [Box<Host>]) {
    for host in declared {
        host.machine = identities.get(&*host.name).cloned().unwrap_or_default();
    }
}

/// The address that one declaration gives, before hosts are merged.
fn address_of(host: &Host) -> &str {
    let from_var = || Field::Address.ansible_names().iter().find_map(|name| host.vars.get(name)?.value.as_str());
    host.text(Field::Address).or_else(from_var).unwrap_or(&host.name)
}

/// A resource that may be a machine of a type that we do not know.
struct Candidate<'a> {
    key: Option<&'a Key>,
    fingerprint: String,
}

#[derive(Default)]
struct Candidates<'a> {
    all: Vec<Candidate<'a>>,
    /// Sorted indexes of those that hold a host's name or address anywhere in their attributes.
    holding: HashMap<String, Vec<usize>>,
    /// Indexes by the resource's address and the instance's key.
    by_address: HashMap<(String, Option<&'a Key>), usize>,
}

impl<'a> Candidates<'a> {
    /// This reads every attribute of every resource, unless there is no host to look for.
    fn for_hosts<'b>(state: &'a State, hosts: impl Iterator<Item = &'b Host>) -> Result<Self> {
        let wanted: HashSet<&str> = hosts.flat_map(|host| [&*host.name, address_of(host)]).collect();
        let mut candidates = Self::default();
        if wanted.is_empty() {
            return Ok(candidates);
        }
        let others = state.managed().filter(|(resource, _)| schema::resource_type(&resource.kind).is_none());
        let read = map_each(others, |(resource, instance)| {
            let attributes = Value::from(instance.attributes().at(resource.address_of(instance))?);
            let held: HashSet<&str> =
                json::strings_in(&attributes).filter_map(|text| wanted.get(text)).copied().collect();
            Ok(of_attributes(&attributes).map(|fingerprint| (resource, instance, fingerprint, held)))
        })?;
        for (resource, instance, fingerprint, held) in read.into_iter().flatten() {
            let (index, key) = (candidates.all.len(), instance.key.as_ref());
            held.into_iter().for_each(|text| candidates.holding.entry(text.to_owned()).or_default().push(index));
            candidates.by_address.insert((resource.address(), key), index);
            candidates.all.push(Candidate { key, fingerprint });
        }
        Ok(candidates)
    }

    /// The fingerprints of the resources that hold the host's address, else of the dependencies with its key.
    fn behind(&self, host: &Host, declarer: Option<&'a Instance>) -> Result<Vec<String>> {
        let holding = |text: &str| self.holding.get(text).map_or(&[][..], Vec::as_slice);
        let (key, holding_name) = (declarer.and_then(|instance| instance.key.as_ref()), holding(&host.name));
        let is_own = |index: &usize| {
            let has_key = |own: &Key| Some(own) == key || own.to_string() == *host.name;
            self.all[*index].key.is_some_and(has_key) || holding_name.binary_search(index).is_ok()
        };
        // Hosts may share an address and differ in port, and a machine may hold its peers' addresses.
        let mut chosen = match holding(address_of(host)) {
            [only] => vec![*only],
            several => several.iter().copied().filter(is_own).collect(),
        };
        if let Some(declarer) = declarer.filter(|_| chosen.is_empty() && key.is_some()) {
            chosen.extend(declarer.dependencies()?.into_iter().filter_map(|other| self.by_address.get(&(other, key))));
        }
        Ok(chosen.into_iter().map(|index| self.all[index].fingerprint.clone()).collect())
    }
}
