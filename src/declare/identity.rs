//! Which Terraform objects a host is, so that a replaced machine can be told from an impostor.
//!
//! A logical resource is updated in place when the machine behind it is replaced, so the machine must be
//! found: it is the resource that holds the host's address.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use serde_json::Value;

use super::cloud::{Machine, path};
use super::{DeclaredHost, schema};
use crate::base::error::{At, Result};
use crate::base::parallel::map_each;
use crate::base::{digest, json};
use crate::fleet::{Field, Host};
use crate::state::{Instance, Key, State};

/// Fingerprints by the host's name.
pub type Identities = BTreeMap<String, Vec<String>>;

/// The fingerprint of an object's id. An id can be a secret, as a `random_string`'s is.
pub fn of_attributes(attributes: &Value) -> Option<String> {
    let id = path::text(&attributes["id"])?;
    Some(digest::fingerprint(&*id))
}

/// That of each managed object of a state, by its address.
pub fn of_each_object(state: &State) -> Result<BTreeMap<String, Option<String>>> {
    let mut ids = BTreeMap::new();
    for (resource, instance) in state.managed() {
        let address = resource.address_of(instance);
        let attributes = instance.attributes().at(&address)?.into();
        ids.insert(address, of_attributes(&attributes));
    }
    Ok(ids)
}

/// Tells each host which machine it is.
pub fn identify<'a>(state: &'a State, hosts: &mut [DeclaredHost<'a>], machines: &[Machine]) -> Result<()> {
    let known = MachinesByAddress::new(machines);
    let mut sought = HashSet::new();
    for DeclaredHost { host, .. } in hosts.iter() {
        if known.of(host).is_empty() {
            sought.extend([&*host.name, address_of(host)]);
        }
    }
    let candidates = Candidates::holding_any(state, &sought)?;

    map_each(hosts, |DeclaredHost { host, declarer }| {
        host.machine = match known.of(host) {
            [] => candidates.behind(host, *declarer)?,
            machines => own_machines(machines, *declarer)?,
        };
        // Our provider puts a random token here at creation, so `-replace` on the host itself counts.
        if let Some(token) = declarer.and_then(|instance| instance.private) {
            host.machine.push(digest::fingerprint(token));
        }
        Ok(())
    })?;
    Ok(())
}

/// What [`identify`] found, for a copy that will lack the resources to find it again.
pub fn remember(hosts: &[Box<Host>]) -> Identities {
    let mut identities = Identities::new();
    for host in hosts.iter().filter(|host| !host.discovered) {
        identities
            .entry(host.name.to_string())
            .or_default()
            .extend(host.machine.iter().cloned());
    }
    identities
}

pub fn recall(identities: &Identities, hosts: &mut [DeclaredHost]) {
    for DeclaredHost { host, .. } in hosts {
        host.machine = identities.get(&*host.name).cloned().unwrap_or_default();
    }
}

/// The address that one declaration gives, before hosts are merged.
fn address_of(host: &Host) -> &str {
    if let Some(address) = host.text(Field::Address) {
        return address;
    }
    let from_var = Field::Address
        .ansible_names()
        .iter()
        .find_map(|name| host.vars.get(name)?.value.as_str());
    from_var.unwrap_or(&host.name)
}

/// The machines of the types that discovery knows.
struct MachinesByAddress<'a>(HashMap<IpAddr, Vec<&'a Machine<'a>>>);

impl<'a> MachinesByAddress<'a> {
    fn new(machines: &'a [Machine]) -> Self {
        let mut by_address: HashMap<_, Vec<_>> = HashMap::with_capacity(machines.len());
        for machine in machines {
            for &ip in machine.addresses.all() {
                by_address.entry(ip).or_default().push(machine);
            }
        }
        Self(by_address)
    }

    fn of(&self, host: &Host) -> &[&'a Machine<'a>] {
        let Ok(ip) = address_of(host).trim_matches(['[', ']']).parse() else {
            return &[];
        };
        self.0.get(&ip).map_or(&[], Vec::as_slice)
    }
}

/// Private networks repeat addresses. Among several machines with one, a host is those that it was declared from.
fn own_machines(machines: &[&Machine], declarer: Option<&Instance>) -> Result<Vec<String>> {
    let mut own = machines.to_vec();
    if let Some(declarer) = declarer
        && machines.len() > 1
    {
        let dependencies = declarer.dependencies()?;
        narrow(&mut own, |machine| dependencies.contains(&machine.resource.address()));
        narrow(&mut own, |machine| machine.instance.key == declarer.key);
    }
    Ok(own.iter().filter_map(|machine| machine.fingerprint.clone()).collect())
}

/// Keeps the machines that pass, unless none does.
fn narrow(machines: &mut Vec<&Machine>, passes: impl Fn(&Machine) -> bool) {
    if machines.iter().any(|machine| passes(machine)) {
        machines.retain(|machine| passes(machine));
    }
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
    by_text: HashMap<String, Vec<usize>>,
    /// Indexes by the resource's address and the instance's key.
    by_address: HashMap<(String, Option<&'a Key>), usize>,
}

impl<'a> Candidates<'a> {
    /// This reads every attribute of every resource, unless nothing is sought.
    fn holding_any(state: &'a State, sought: &HashSet<&str>) -> Result<Self> {
        let mut candidates = Self::default();
        if sought.is_empty() {
            return Ok(candidates);
        }
        let others = state
            .managed()
            .filter(|(resource, _)| schema::resource_type(&resource.kind).is_none());
        let found = map_each(others, |(resource, instance)| {
            let attributes = Value::from(instance.attributes().at(resource.address_of(instance))?);
            let Some(fingerprint) = of_attributes(&attributes) else {
                return Ok(None);
            };
            let texts = json::strings_in(&attributes).filter(|text| sought.contains(text));
            let candidate = Candidate {
                key: instance.key.as_ref(),
                fingerprint,
            };
            Ok(Some((
                resource,
                candidate,
                HashSet::<String>::from_iter(texts.map(str::to_owned)),
            )))
        })?;
        for (resource, candidate, texts) in found.into_iter().flatten() {
            let index = candidates.all.len();
            for text in texts {
                candidates.by_text.entry(text).or_default().push(index);
            }
            candidates.by_address.insert((resource.address(), candidate.key), index);
            candidates.all.push(candidate);
        }
        Ok(candidates)
    }

    fn holding(&self, text: &str) -> &[usize] {
        self.by_text.get(text).map_or(&[], Vec::as_slice)
    }

    /// The fingerprints of the resources that hold the host's address, else of the dependencies with its key.
    fn behind(&self, host: &Host, declarer: Option<&'a Instance>) -> Result<Vec<String>> {
        let key = declarer.and_then(|instance| instance.key.as_ref());
        let mut chosen = self.holding(address_of(host)).to_vec();
        // Hosts may share an address and differ in port, and a machine may hold its peers' addresses.
        if chosen.len() > 1 {
            chosen.retain(|&index| self.is_tied_to(index, host, key));
        }
        if let Some(declarer) = declarer
            && chosen.is_empty()
            && key.is_some()
        {
            for dependency in declarer.dependencies()? {
                chosen.extend(self.by_address.get(&(dependency, key)));
            }
        }
        Ok(chosen
            .into_iter()
            .map(|index| self.all[index].fingerprint.clone())
            .collect())
    }

    /// Whether a candidate has the key of the host's declaration, or the host's name as its key or in an attribute.
    fn is_tied_to(&self, index: usize, host: &Host, key: Option<&Key>) -> bool {
        let has_key = self.all[index]
            .key
            .is_some_and(|own| Some(own) == key || own.to_string() == *host.name);
        has_key || self.holding(&host.name).binary_search(&index).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::declare::cloud::MachineTypes;
    use crate::declare::{StateDeclarations, cloud};
    use crate::state;
    use crate::state::Content;

    /// Two machines of `kind` at the addresses `ips`, and a host declared from each.
    fn state(kind: &str, ips: [&str; 2]) -> String {
        let machine = |n: usize| json!({"index_key": n, "attributes": {"id": format!("i-{n}"), "private_ip": ips[n]}});
        let host = |n: usize| {
            let attributes = json!({"name": format!("web{n}"), "address": ips[n]});
            json!({"index_key": n, "attributes": attributes, "dependencies": [format!("{kind}.m")]})
        };
        let resources = json!([
            {"type": kind, "name": "m", "instances": [machine(0), machine(1)]},
            {"type": "tfleet_host", "name": "h", "instances": [host(0), host(1)]},
        ]);
        json!({"version": 4, "resources": resources}).to_string()
    }

    /// The machine of the second host, once the first has been filtered out.
    fn machine_of_second_host(text: &str) -> Vec<String> {
        let Ok(Content::State(state)) = state::read(text) else {
            panic!("not a state")
        };
        let machines = cloud::machines(&state, &MachineTypes::new(&Default::default()).unwrap()).unwrap();
        let mut hosts = StateDeclarations::read(&state, &"test".into()).unwrap().hosts;
        hosts.remove(0);
        identify(&state, &mut hosts, &machines).unwrap();
        hosts.remove(0).host.machine
    }

    #[test]
    fn a_host_is_the_resource_that_holds_its_address() {
        for kind in ["aws_instance", "unknown_vm"] {
            let machine = machine_of_second_host(&state(kind, ["10.0.0.1", "10.0.0.2"]));
            assert_eq!(machine, [digest::fingerprint("i-1")], "{kind}");
        }
    }

    #[test]
    fn where_machines_share_an_address_a_host_is_the_one_with_its_own_declarers_key() {
        for kind in ["aws_instance", "unknown_vm"] {
            let machine = machine_of_second_host(&state(kind, ["10.0.0.1", "10.0.0.1"]));
            assert_eq!(machine, [digest::fingerprint("i-1")], "{kind}");
        }
    }
}
