//! The names that hosts have once their sources are put together.

use std::collections::HashSet;

use tfleet_base::error::{At, Result};
use tfleet_config as config;
use tfleet_config::{Naming, Project, for_workspace, settings};
use tfleet_model::fleet;
use tfleet_model::fleet::{Declarations, Entry, Field, Host, Layers, Members, Origin};

use super::loaded_source::LoadedSource;
use crate::declare::cloud;

/// Gives each source's hosts its prefix, groups and vars, and keeps discovered names unique across sources.
pub fn rename(project: &Project, mut parts: Vec<LoadedSource>) -> Result<Vec<Declarations>> {
    drop_repeated_listings(&mut parts);
    let shared_names = shared_discovered_names(project, &parts);
    let origin = Origin::new(&config::FILE.into(), "sources".to_owned());
    let mut renamed = Vec::new();
    for mut part in parts {
        let prefix = prefix_of(project, &part);
        for host in &mut part.declarations.hosts {
            if host.discovered && shared_names.contains(&format!("{prefix}{}", host.name)) {
                host.name = name_from_place(&project.settings().discovery, host.origin.place()).into();
            }
            if !part.declarations.common_vars.is_empty() {
                host.vars.absorb(part.declarations.common_vars.clone());
            }
        }
        for group in &part.source(project).groups {
            let group = for_workspace(group, part.workspace());
            fleet::check_name(&group).at(&origin)?;
            for host in &mut part.declarations.hosts {
                host.join(&group, &origin);
            }
        }
        if !prefix.is_empty() {
            add_prefix(&mut part.declarations, &prefix).at(&origin)?;
        }
        renamed.push(part.declarations);
    }
    Ok(renamed)
}

/// A project with templates never gets a name that some format refuses.
fn name_from_place(settings: &settings::Discovery, place: &str) -> String {
    match settings.name {
        Some(Naming::Templates(_)) => fleet::plain_name(place),
        _ => place.to_owned(),
    }
}

/// A machine that a data source lists is no further host if another state manages it, or lists it first.
fn drop_repeated_listings(parts: &mut [LoadedSource]) {
    let hosts = || parts.iter().flat_map(|part| &part.declarations.hosts);
    if parts.len() < 2 || !hosts().any(|host| host.is_listed) {
        return;
    }
    let id_of = |host: &Host| {
        let fact = |key| host.facts.get(key).filter(|_| host.discovered)?.value.as_str();
        Some(cloud::cloud_id(fact("type")?, fact("id")?))
    };
    let managed = hosts().filter(|host| !host.is_listed);
    let mut seen: HashSet<String> = managed.filter_map(|host| id_of(host)).collect();
    for part in parts {
        let hosts = &mut part.declarations.hosts;
        hosts.retain(|host| !host.is_listed || id_of(host).is_none_or(|id| seen.insert(id)));
    }
}

fn prefix_of(project: &Project, part: &LoadedSource) -> String {
    for_workspace(&part.source(project).prefix, part.workspace())
}

/// The names, with their prefixes, that machines of several states would have.
fn shared_discovered_names(project: &Project, parts: &[LoadedSource]) -> HashSet<String> {
    let mut shared = HashSet::new();
    if parts.len() < 2 {
        return shared;
    }
    let mut seen = HashSet::new();
    for part in parts {
        let prefix = prefix_of(project, part);
        for host in part.declarations.hosts.iter().filter(|host| host.discovered) {
            if let Some(repeated) = seen.replace(format!("{prefix}{}", host.name)) {
                shared.insert(repeated);
            }
        }
    }
    shared
}

/// Renames the hosts, and whatever in the same source names one.
fn add_prefix(declarations: &mut Declarations, prefix: &str) -> Result<()> {
    let own_names: HashSet<_> = declarations.hosts.iter().map(|host| host.name.clone()).collect();
    let renamed = |name: &str| {
        if own_names.contains(name) {
            format!("{prefix}{name}")
        } else {
            name.to_owned()
        }
    };
    for host in &mut declarations.hosts {
        // Without an address, the old name was the way to reach it.
        if !host.discovered && fleet::check_address(&host.name).is_ok() {
            host.connection.push(Entry::new(
                Field::Address.name(),
                (*host.name).into(),
                &host.origin,
                i32::MIN,
            ));
        }
        let mut connection = host.connection.entries().to_vec();
        for jump in connection.iter_mut().filter(|entry| entry.key == Field::Jump.name()) {
            let hops = jump
                .value
                .as_str()
                .unwrap_or_default()
                .split(',')
                .map(|hop| renamed(hop.trim()));
            jump.value = hops.collect::<Vec<_>>().join(",").into();
        }
        host.connection = Layers::from(connection);
        host.name = renamed(&host.name).into();
        fleet::check_name(&host.name)?;
    }
    for (_, nodegroup) in &mut declarations.nodegroups {
        if let Members::Names(members) = &mut nodegroup.members {
            for name in members {
                *name = renamed(name);
            }
        }
    }
    for export in &mut declarations.exports {
        export.from = export.from.as_deref().map(renamed);
    }
    Ok(())
}
