//! Finds a host's machine among those of the types that discovery knows, by its address.

use std::collections::HashMap;
use std::net::IpAddr;

use tfleet_base::error::Result;
use tfleet_model::fleet::Host;
use tfleet_model::state::{Instance, Key};

use super::attributes::address_of;
use crate::declare::cloud::AddressHolder;

/// A host that could be any of more machines than this is taken for none of them.
pub const MOST_POSSIBLE_MACHINES: usize = 256;

pub struct KnownMachines<'m, 'a> {
    /// Sorted by the address.
    by_address: Vec<(IpAddr, &'m AddressHolder<'a>)>,
    /// Only for the addresses that several machines have.
    sharers: HashMap<IpAddr, Sharers<'m, 'a>>,
}

/// The machines that have one address.
#[derive(Default)]
struct Sharers<'m, 'a> {
    by_resource: HashMap<String, Vec<&'m AddressHolder<'a>>>,
    by_key: HashMap<Option<&'a Key>, Vec<&'m AddressHolder<'a>>>,
    by_resource_and_key: HashMap<(String, Option<&'a Key>), Vec<&'m AddressHolder<'a>>>,
}

impl<'m, 'a> KnownMachines<'m, 'a> {
    pub fn new(machines: &'m [AddressHolder<'a>]) -> Self {
        let mut by_address = Vec::with_capacity(machines.len());
        for machine in machines {
            by_address.extend(machine.addresses.iter().map(|&ip| (ip, machine)));
        }
        by_address.sort_by_key(|(ip, _)| *ip);
        let mut sharers: HashMap<IpAddr, Sharers> = HashMap::new();
        for same in by_address.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() > 1) {
            for &(ip, machine) in same {
                sharers.entry(ip).or_default().add(machine);
            }
        }
        Self { by_address, sharers }
    }

    /// `None` if no machine has the host's address.
    pub fn behind(&self, host: &Host, declarer: Option<&'a Instance>) -> Result<Option<Vec<&'m AddressHolder<'a>>>> {
        let Ok(ip) = address_of(host).trim_matches(['[', ']']).parse::<IpAddr>() else {
            return Ok(None);
        };
        let from_first = &self.by_address[self.by_address.partition_point(|(other, _)| *other < ip)..];
        let holders = from_first.iter().take_while(|(other, _)| *other == ip);
        let mut own = Vec::new();
        if let (Some(sharers), Some(declarer)) = (self.sharers.get(&ip), declarer) {
            own = sharers.declared_by(declarer)?;
        }
        if own.is_empty() {
            own.extend(holders.map(|(_, machine)| *machine).take(MOST_POSSIBLE_MACHINES + 1));
        }
        if own.is_empty() {
            return Ok(None);
        }
        if own.len() > MOST_POSSIBLE_MACHINES {
            own.clear();
        }
        Ok(Some(own))
    }
}

impl<'m, 'a> Sharers<'m, 'a> {
    fn add(&mut self, machine: &'m AddressHolder<'a>) {
        let (resource, key) = (machine.resource.address(), machine.instance.key.as_ref());
        self.by_resource.entry(resource.clone()).or_default().push(machine);
        self.by_key.entry(key).or_default().push(machine);
        self.by_resource_and_key
            .entry((resource, key))
            .or_default()
            .push(machine);
    }

    /// Private networks repeat addresses. A host is the machines that its declaration depends on, and of those the ones
    /// with the declaration's own key, if there are any.
    fn declared_by(&self, declarer: &'a Instance) -> Result<Vec<&'m AddressHolder<'a>>> {
        let key = declarer.key.as_ref();
        let mut depended_on = Vec::new();
        let mut with_key = Vec::new();
        for resource in declarer.dependencies()? {
            depended_on.extend(self.by_resource.get(&resource));
            with_key.extend(self.by_resource_and_key.get(&(resource, key)));
        }
        let best = [with_key, depended_on, Vec::from_iter(self.by_key.get(&key))];
        let best = best.into_iter().find(|lists| !lists.is_empty()).unwrap_or_default();
        Ok(best
            .into_iter()
            .flatten()
            .copied()
            .take(MOST_POSSIBLE_MACHINES + 1)
            .collect())
    }
}
