//! A machine that an inventory lists too is one host, under the inventory's name.

use std::collections::HashMap;

use tfleet_model::HostName;
use tfleet_model::fleet::{Declarations, Field, Host};

use crate::declare::identity::address_of;

const USUAL_PORT: u64 = 22;

/// Renames each discovered machine that a file gives another name.
pub fn join(sources: &mut [Declarations]) {
    let mut listed: HashMap<String, Vec<(HostName, Option<u64>)>> = HashMap::new();
    let of_files = sources.iter().filter(|source| !source.is_state);
    // Behind a jump host, the same address is another network's.
    for host in of_files
        .flat_map(|it| &it.hosts)
        .filter(|it| it.jump_hosts().is_empty())
    {
        let at_address = listed.entry(address_of(host).to_owned()).or_default();
        at_address.push((host.name.clone(), port_of(host)));
    }
    if listed.is_empty() {
        return;
    }
    let mut machines: HashMap<(String, Option<u64>), usize> = HashMap::new();
    for host in sources.iter().flat_map(|it| &it.hosts).filter(|it| it.discovered) {
        *machines.entry(endpoint_of(host)).or_default() += 1;
    }
    for source in sources.iter_mut().filter(|source| source.is_state) {
        for host in std::mem::take(&mut source.hosts) {
            let endpoint = endpoint_of(&host);
            let names = match listed.get(&endpoint.0) {
                Some(hosts) if host.discovered && machines[&endpoint] == 1 => names_on(hosts, endpoint.1),
                _ => Vec::new(),
            };
            for name in &names {
                let mut renamed = host.clone();
                (renamed.name, renamed.has_unknown_name) = ((*name).clone(), false);
                source.hosts.push(renamed);
            }
            source.hosts.extend(names.is_empty().then_some(host));
        }
    }
}

fn endpoint_of(machine: &Host) -> (String, Option<u64>) {
    let address = machine.present_address.as_deref().or(machine.text(Field::Address));
    (address.unwrap_or_default().to_owned(), port_of(machine))
}

/// Where the ports differ, those on another one than the machine's are its containers or guests.
fn names_on(hosts: &[(HostName, Option<u64>)], port: Option<u64>) -> Vec<&HostName> {
    let has_one_port = hosts.iter().all(|(_, own)| *own == hosts[0].1);
    let is_machine = |own: Option<u64>| match (own, port) {
        (None, _) | (_, None) if has_one_port => true,
        _ => own.unwrap_or(USUAL_PORT) == port.unwrap_or(USUAL_PORT),
    };
    let on_machine = hosts.iter().filter(|(_, own)| is_machine(*own));
    on_machine.map(|(name, _)| name).collect()
}

fn port_of(host: &Host) -> Option<u64> {
    let var = Field::Port.ansible_names().iter().find_map(|name| host.vars.get(name));
    let value = var.and_then(|var| Field::Port.read_var(&var.value).ok()?);
    host.port().map(u64::from).or_else(|| value?.as_u64())
}
