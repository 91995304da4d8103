//! A machine as no more than its id and its addresses, which is all it takes to tell which host it is.

use std::net::IpAddr;

use tfleet_base::error::Result;
use tfleet_model::fleet::Secrets;
use tfleet_model::state::{Instance, Resource, State};

use super::addresses::Addresses;
use super::joins::Lookup;
use super::search::{each_machine, machines};
use super::{Machine, MachineTypes};
use crate::declare::identity;

pub struct AddressHolder<'a> {
    pub resource: &'a Resource<'a>,
    pub instance: &'a Instance<'a>,
    pub fingerprint: Option<String>,
    pub addresses: Box<[IpAddr]>,
}

impl<'a> AddressHolder<'a> {
    pub fn of(machine: &Machine<'a>) -> Self {
        Self {
            resource: machine.resource,
            instance: machine.instance,
            fingerprint: machine.fingerprint.clone(),
            addresses: machine.addresses.all().copied().collect(),
        }
    }
}

/// The same as [`machines`], for a fraction of the work.
pub fn address_holders<'a>(state: &'a State<'a>, table: &MachineTypes) -> Result<Vec<AddressHolder<'a>>> {
    let has_listings = table.settings.reads_data_sources();
    let table = table.addresses_only();
    // It takes more than that to tell which of the machines that data sources list are the same.
    if has_listings {
        return Ok(machines(state, &table)?.iter().map(AddressHolder::of).collect());
    }
    each_machine(state, &table, |entry, object, index| {
        let lookup = Lookup::new(index, object, Secrets::Shown);
        Ok(AddressHolder {
            resource: object.resource,
            instance: object.instance,
            fingerprint: identity::of_attributes(lookup.attributes),
            addresses: Addresses::read(entry, lookup).all().copied().collect(),
        })
    })
}
