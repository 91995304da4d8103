//! Which Terraform objects a host is, so that a replaced machine can be told from an impostor.
//!
//! A logical resource is updated in place when the machine behind it is replaced, so the machine must be
//! found: it is the resource that holds the host's address.

mod attributes;
mod candidates;
mod known;

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use tfleet_base::digest;
use tfleet_base::error::{At, Result};
use tfleet_base::maps::QuickMap;
use tfleet_base::parallel::map_each;
use tfleet_model::ResourceAddress;
use tfleet_model::fleet::Host;
use tfleet_model::state::State;

pub use self::attributes::{address_of, of_attributes};
use self::candidates::Candidates;
use self::known::KnownMachines;
use super::DeclaredHost;
use super::cloud::AddressHolder;

/// Fingerprints by the host's name.
type Identities<Text> = QuickMap<Text, Vec<Text>>;

/// That of each managed object of a state, by its address.
pub fn of_each_object(state: &State) -> Result<BTreeMap<ResourceAddress, Option<String>>> {
    let mut ids = BTreeMap::new();
    for (resource, instance) in state.managed() {
        let address = resource.address_of(instance);
        let attributes = instance.attributes().at(&address)?.into();
        ids.insert(address.into(), of_attributes(&attributes));
    }
    Ok(ids)
}

/// Tells each host which of `machines` it is, and returns the hosts whose address none of them has.
pub fn by_address<'h, 'a>(
    hosts: &'h mut [DeclaredHost<'a>],
    machines: &[AddressHolder<'a>],
) -> Result<Vec<&'h mut DeclaredHost<'a>>> {
    let known = KnownMachines::new(machines);
    let unplaced = map_each(hosts, |declared| {
        let Some(own) = known.behind(&declared.host, declared.declarer)? else {
            return Ok(Some(declared));
        };
        declared.set_machine(own.into_iter().filter_map(|it| it.fingerprint.clone()).collect());
        Ok(None)
    })?;
    Ok(unplaced.into_iter().flatten().collect())
}

/// Looks for the machines of those other hosts in every attribute of every resource.
pub fn by_any_attribute<'a>(state: &'a State, hosts: Vec<&mut DeclaredHost<'a>>) -> Result<()> {
    let sought = hosts.iter().flat_map(|it| [&*it.host.name, address_of(&it.host)]);
    let candidates = Candidates::holding_any(state, &sought.collect())?;
    map_each(hosts, |declared| {
        declared.set_machine(candidates.behind(&declared.host, declared.declarer)?);
        Ok(())
    })?;
    Ok(())
}

impl DeclaredHost<'_> {
    fn set_machine(&mut self, fingerprints: Vec<String>) {
        self.host.objects = fingerprints;
        // Our provider puts a random token here at creation, so `-replace` on the host itself counts.
        if let Some(token) = self.declarer.and_then(|instance| instance.private) {
            self.host.objects.push(digest::fingerprint(token));
        }
        self.host.objects.shrink_to_fit();
    }
}

/// The hosts' machines, as the JSON of [`Identities`], for a cache that will lack the resources to find them again.
pub fn remember(hosts: &[Box<Host>]) -> Result<Box<RawValue>> {
    let mut identities = Identities::<&str>::default();
    for host in hosts.iter().filter(|host| !host.discovered) {
        let parts = identities
            .entry(&host.name)
            .or_insert_with(|| Vec::with_capacity(host.objects.len()));
        for part in &host.objects {
            if !parts.contains(&part.as_str()) {
                parts.push(part);
            }
        }
    }
    Ok(serde_json::value::to_raw_value(&identities)?)
}

pub fn recall(remembered: &RawValue, hosts: &mut [DeclaredHost]) -> Result<()> {
    let mut identities: Identities<String> = serde_json::from_str(remembered.get())?;
    // A host's declarations are merged, so it is enough that the first has its machine.
    for DeclaredHost { host, .. } in hosts {
        host.objects = identities.get_mut(&*host.name).map(std::mem::take).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tfleet_model::state;
    use tfleet_model::state::Content;

    use super::known::MOST_POSSIBLE_MACHINES;
    use super::*;
    use crate::declare::cloud::MachineTypes;
    use crate::declare::{StateDeclarations, cloud};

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
        let machines = cloud::address_holders(&state, &MachineTypes::new(&Default::default()).unwrap()).unwrap();
        let mut hosts = StateDeclarations::read(&state, &"test".into()).unwrap().hosts;
        hosts.remove(0);
        by_any_attribute(&state, by_address(&mut hosts, &machines).unwrap()).unwrap();
        hosts.remove(0).host.objects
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

    /// Otherwise each of 10,000 hosts behind one gateway would carry the fingerprints of all.
    #[test]
    fn a_host_that_could_be_any_of_very_many_machines_is_none_of_them() {
        let machines_of_host = |count: usize| {
            let machine = |n| json!({"index_key": n, "attributes": {"id": format!("i-{n}"), "private_ip": "10.0.0.1"}});
            let machines =
                json!({"type": "aws_instance", "name": "m", "instances": Vec::from_iter((0..count).map(machine))});
            let hosts = json!({"hosts": {"a": {}, "b": {"address": "10.0.0.1"}}});
            let state = json!({"version": 4, "resources": [machines], "outputs": {"tfleet": {"value": hosts}}});
            machine_of_second_host(&state.to_string()).len()
        };
        assert_eq!(machines_of_host(MOST_POSSIBLE_MACHINES), MOST_POSSIBLE_MACHINES);
        assert_eq!(machines_of_host(MOST_POSSIBLE_MACHINES + 1), 0);
    }
}
