//! Data sources that give hosts. A plan has each as just read, or not at all, and never as the state has it.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use tfleet_base::error::Result;
use tfleet_config::{Settings, settings};
use tfleet_model::fleet::{Declarations, Host};
use tfleet_model::plan::Plan;
use tfleet_model::state::Mode;
use tfleet_model::state::address::Address;

use crate::declare::ansible_inventory;
use crate::declare::cloud::{MachineTypes, group_name};

/// Then only the state itself has the present fleet.
pub fn give_hosts(settings: &settings::Discovery, plan: &Plan) -> Result<bool> {
    let table = MachineTypes::new(settings)?;
    let read = plan.prior_resources().into_iter().filter(|it| it["mode"] == "data");
    let deferred = plan.resource_changes.iter().filter(|it| it.mode == Mode::Data);
    let kinds = read
        .filter_map(|it| it["type"].as_str())
        .chain(deferred.map(|it| &*it.kind));
    let gives_hosts = |kind: String| kind == ansible_inventory::TYPE || table.types.contains_key(&kind);
    Ok(kinds.map(|kind| format!("data.{kind}")).any(gives_hosts))
}

/// The addresses of those that list machines, and that are read only during the apply. Which member of a group comes
/// at which index is the cloud's choice, so one instance of a block with `count` makes the whole block unknown.
pub fn deferred<'a>(settings: &Settings, plan: &'a Plan) -> Result<Vec<&'a str>> {
    let table = MachineTypes::new(&settings.discovery)?;
    let mut addresses = IndexSet::new();
    for resource in &plan.resource_changes {
        let is_deferred = resource.mode == Mode::Data && !resource.change.after.is_null();
        if is_deferred && table.types.contains_key(&format!("data.{}", resource.kind)) {
            addresses.insert(without_index(&resource.address));
        }
    }
    Ok(addresses.into_iter().collect())
}

fn without_index(address: &str) -> &str {
    match address.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some((block, index)) if index.parse::<u64>().is_ok() => block,
        _ => address,
    }
}

/// Nobody knows yet what the `deferred` ones will list. Their machines must not look as if they went, nor as if they
/// left the groups that these give them.
pub fn keep_as_stored(planned: &mut Declarations, stored: Declarations, deferred: &[&str]) {
    let is_deferred = |host: &Host| {
        let mut rests = deferred.iter().filter_map(|it| host.origin.place().strip_prefix(it));
        rests.any(|rest| rest.is_empty() || rest.starts_with('['))
    };
    let groups: HashSet<String> = deferred.iter().filter_map(|address| group_of(address)).collect();
    let (listed, others): (Vec<_>, Vec<_>) = stored.hosts.into_iter().partition(|host| is_deferred(host));
    let others: HashMap<&str, _> = others.iter().map(|host| (host.origin.place(), host)).collect();

    planned.hosts.retain(|host| !is_deferred(host));
    for host in &mut planned.hosts {
        if let Some(stored) = others.get(host.origin.place()) {
            let links = stored.groups.iter().filter(|link| groups.contains(&*link.group));
            host.groups.extend(links.cloned());
        }
    }
    planned.hosts.extend(listed);
}

fn group_of(address: &str) -> Option<String> {
    let resource = address.parse::<Address>().ok()?.resource?;
    Some(group_name(&resource.instance.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resources_own_index_is_dropped() {
        assert_eq!(without_index("module.a[1].data.vm.web[10]"), "module.a[1].data.vm.web");
        for address in [
            "module.a[1].data.vm.web",
            r#"data.vm.web["1"]"#,
            r#"data.vm.web["a[1]"]"#,
        ] {
            assert_eq!(without_index(address), address);
        }
    }
}
