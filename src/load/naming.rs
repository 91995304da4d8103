//! The names that hosts have once their sources are put together.

use std::collections::{HashMap, HashSet};

use super::reader::Part;
use crate::base::error::{At, Result};
use crate::config::settings::for_workspace;
use crate::config::{
    Source, {self},
};
use crate::fleet::{
    Declarations, Entry, Field, Layers, Members, Origin, {self},
};

/// Gives each source's hosts its prefix and groups, and keeps discovered names unique across sources.
pub fn rename(read: Vec<(&Source, Part)>) -> Result<Vec<Declarations>> {
    let mut uses: HashMap<String, usize> = HashMap::new();
    for (source, part) in read.iter().filter(|_| read.len() > 1) {
        let discovered = part.declarations.hosts.iter().filter(|host| host.discovered);
        discovered.for_each(|host| {
            *uses.entry(for_workspace(&source.prefix, &part.workspace) + &host.name).or_default() += 1
        });
    }
    let adjust = |(source, Part { mut declarations, workspace, .. }): (&Source, Part)| {
        let prefix = for_workspace(&source.prefix, &workspace);
        let origin = Origin::new(&config::FILE.into(), "sources".to_owned());
        for host in declarations.hosts.iter_mut().filter(|host| host.discovered) {
            if uses.get(&format!("{prefix}{}", host.name)).is_some_and(|&uses| uses > 1) {
                host.name = host.origin.place().into();
            }
        }
        for group in source.groups.iter().map(|group| for_workspace(group, &workspace)) {
            fleet::check_name(&group).at(&origin)?;
            declarations.hosts.iter_mut().for_each(|host| host.join(&group, &origin));
        }
        if !prefix.is_empty() {
            add_prefix(&mut declarations, &prefix).at(&origin)?;
        }
        Ok(declarations)
    };
    read.into_iter().map(adjust).collect()
}

/// Renames the hosts, and whatever in the same source names one.
fn add_prefix(declarations: &mut Declarations, prefix: &str) -> Result<()> {
    let names: HashSet<_> = declarations.hosts.iter().map(|host| host.name.clone()).collect();
    let renamed = |name: &str| if names.contains(name) { format!("{prefix}{name}") } else { name.to_owned() };
    for host in &mut declarations.hosts {
        if !host.discovered {
            // Without an address, the old name was the way to reach it.
            let address = Entry::new(Field::Address.name(), (*host.name).into(), &host.origin, i32::MIN);
            host.connection.extend(fleet::check_address(&host.name).is_ok().then_some(address));
        }
        let mut connection = host.connection.entries().to_vec();
        for jump in connection.iter_mut().filter(|entry| entry.key == Field::Jump.name()) {
            let hops = jump.value.as_str().unwrap_or_default().split(',').map(|hop| renamed(hop.trim()));
            jump.value = hops.collect::<Vec<_>>().join(",").into();
        }
        host.connection = Layers::from(connection);
        host.name = renamed(&host.name).into();
        fleet::check_name(&host.name)?;
    }
    for (_, nodegroup) in &mut declarations.nodegroups {
        if let Members::Names(members) = &mut nodegroup.members {
            members.iter_mut().for_each(|name| *name = renamed(name));
        }
    }
    declarations.exports.iter_mut().for_each(|export| export.from = export.from.as_deref().map(renamed));
    Ok(())
}
