//! Host names that Ansible cannot tell from a group's.

use std::net::IpAddr;

use tfleet_base::error;
use tfleet_base::error::{Error, Result};
use tfleet_model::fleet::{ALL, Fleet, Group, Host, UNGROUPED};

use crate::render::cannot_hold;

/// Ansible puts a host's vars, its address among them, on the group of the same name, and takes that name in a
/// pattern for the host alone (`InventoryData.set_variable` and `InventoryManager._evaluate_patterns`, 2.19).
pub fn refuse_clashes(fleet: &Fleet) -> Result<()> {
    clashes(fleet)
        .into_iter()
        .next()
        .map_or(Ok(()), |(_, error)| Err(error))
}

/// The discovered hosts that Ansible must do without, each with why. Anyone who can tag a machine can name it, so such
/// a name may cost only that machine.
pub fn left_out(fleet: &Fleet) -> Result<Vec<(&Host, Error)>> {
    let clashes = clashes(fleet);
    match clashes.iter().find(|(host, _)| !host.discovered) {
        Some((_, error)) => Err(error.clone()),
        None => Ok(clashes),
    }
}

fn clashes(fleet: &Fleet) -> Vec<(&Host, Error)> {
    let mut clashes = Vec::new();
    for (name, meaning) in [(ALL, "its name for every host"), (UNGROUPED, "a group of its own")] {
        if let Some(host) = listed_host(fleet, name) {
            let error = error!("{}: Ansible cannot have a host named `{name}`, which is {meaning}", host.origin;
                "rename the host");
            clashes.push((host, error));
        }
    }
    for (name, group) in &fleet.groups {
        let Some(host) = listed_host(fleet, name) else { continue };
        if !holds_only(fleet, group, host) {
            let fix = if host.discovered {
                "a machine is in a group of its resource's name; set `name` under [discovery], such as \"{name}-{id}\""
            } else {
                "rename one of them"
            };
            let error = error!("{}: a host and a group are both named `{name}`, so Ansible would give the host's \
                address and vars to the group's hosts", host.origin; "{fix}");
            clashes.push((host, error));
        }
    }
    clashes
}

/// Then the vars reach the right host after all.
fn holds_only(fleet: &Fleet, group: &Group, host: &Host) -> bool {
    if group.children.is_empty() {
        return matches!(group.members[..], [only] if fleet.hosts[only].name == host.name);
    }
    let is_member = |other: &Host| fleet.groups_of(other).any(|own| own.name == group.name);
    fleet
        .hosts
        .values()
        .all(|other| is_member(other) == (other.name == host.name))
}

fn listed_host<'a>(fleet: &'a Fleet, name: &str) -> Option<&'a Host> {
    fleet.hosts.get(name).filter(|host| host.is_reachable())
}

/// For an inventory that other programs than Ansible may read.
pub fn warn_of_clashes(fleet: &Fleet) {
    if let Err(error) = refuse_clashes(fleet) {
        log::warn!("{error}");
    }
}

/// In Ansible's static formats `web[1:3]` is a range and `web:22` has a port.
pub fn fits_static_formats(name: &str) -> bool {
    let has_range_or_port = name.contains(['[', ':']) && name.parse::<IpAddr>().is_err();
    !has_range_or_port && name != "---"
}

pub fn check_static_name(format: &str, name: &str) -> Result<()> {
    if !fits_static_formats(name) {
        let fix = "Ansible would read a range or a port in it; rename it";
        return Err(cannot_hold(format, format_args!("the host name `{name}`"), fix));
    }
    Ok(())
}
