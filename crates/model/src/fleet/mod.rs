//! The one model: hosts, groups and exports, with the origin of every value. No I/O.

mod connection;
mod declarations;
pub mod describe;
mod endpoint;
mod export;
mod group;
mod groups;
mod host;
mod layers;
mod login;
mod machine;
mod names;
mod secrets;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod unknown;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use indexmap::map::Entry::{Occupied, Vacant};
use indexmap::{IndexMap, IndexSet};
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::maps::{QuickMap, QuickSet};
use tfleet_base::parallel::map_each;
use tfleet_base::{bail, limits};

pub use self::connection::{AGENT_FORWARDING, Field, check_address, may_be_ssh};
pub use self::declarations::{Declaration, Declarations, Members, Nodegroup, WrittenFile};
pub use self::endpoint::key_name;
pub use self::export::{Export, type_name};
pub use self::group::{ALL, Group, Link, UNGROUPED};
pub use self::host::Host;
pub use self::layers::{
    DEFAULT_PRIORITY, DISCOVERED_PRIORITY, Entry, INHERITED_PRIORITY, Layers, Origin, Secrets, Sensitivity, Targeted,
};
pub use self::login::{Login, Logins, OtherLogins, Proxy};
pub use self::machine::{MachineIdentity, is_replaced};
pub use self::names::{check_name, plain_name};
use crate::HostName;

#[derive(Default)]
pub struct Fleet {
    /// In the order of first declaration, which Ansible's subscripts count in.
    pub hosts: QuickMap<HostName, Host>,
    /// `all` is always first.
    pub groups: QuickMap<Arc<str>, Group>,
    pub nodegroups: IndexMap<String, Nodegroup>,
    pub targeted: Vec<Targeted>,
    pub exports: Vec<Export>,
    /// What the tools' own settings add to a host's declaration.
    pub logins: HashMap<HostName, Login>,
    /// The hosts that the tools were asked about, whether or not they had anything to add.
    pub asked_about: QuickSet<HostName>,
    /// The hosts whose machines this run has made.
    pub new_machines: HashSet<HostName>,
    ancestry: groups::Ancestry,
}

impl Fleet {
    pub fn merge(sources: Vec<Declarations>) -> Result<Self> {
        let mut fleet = Self::default();
        fleet.groups.insert(ALL.into(), Group::new(ALL));
        let declared_hosts: usize = sources.iter().map(|source| source.hosts.len()).sum();
        fleet.hosts.reserve(declared_hosts.min(limits::HOSTS));
        for source in sources {
            fleet.add(source)?;
        }
        export::refuse_duplicates(&fleet.exports)?;
        fleet.settle()?;
        Ok(fleet)
    }

    fn add(&mut self, source: Declarations) -> Result<()> {
        for group in source.groups {
            match self.groups.get_mut(&group.name) {
                Some(known) => known.absorb(group),
                None => {
                    self.groups.insert(group.name.clone(), group);
                }
            }
        }
        for host in source.hosts {
            match self.hosts.entry(host.name.clone()) {
                Occupied(mut known) => known.get_mut().absorb(*host),
                Vacant(place) => {
                    place.insert(*host);
                }
            }
            if self.hosts.len() > limits::HOSTS {
                return Err(limits::too_many_hosts());
            }
        }
        for (name, nodegroup) in source.nodegroups {
            if let Some(known) = self.nodegroups.get(&name)
                && known.members != nodegroup.members
            {
                bail!("nodegroup `{name}` has one meaning in {} and another in {}", known.origin, nodegroup.origin;
                    "keep one");
            }
            self.nodegroups.insert(name, nodegroup);
        }
        self.targeted.extend(source.targeted);
        self.exports.extend(source.exports);
        Ok(())
    }

    /// Puts the hosts at some sorted indexes in a group, which is added unless it exists. The fleet stays settled.
    pub fn join(&mut self, group: &str, hosts: &[usize], origin: &Origin) -> Result<()> {
        for &index in hosts {
            self.hosts[index].join(group, origin);
        }
        groups::settle_joined(&mut self.groups, &mut self.hosts, &self.ancestry, group, hosts)?;
        for &index in hosts {
            self.hosts[index].settle(&self.groups, &self.targeted)?;
        }
        Ok(())
    }

    /// Works out what follows from the declarations. Call it again after adding memberships or targeted vars.
    pub fn settle(&mut self) -> Result<()> {
        self.ancestry = groups::settle(&mut self.groups, &mut self.hosts)?;
        map_each(self.hosts.values_mut(), |host| {
            host.settle(&self.groups, &self.targeted)
        })?;
        Ok(())
    }

    pub fn host(&self, name: &str) -> Result<&Host> {
        self.hosts
            .get(name)
            .ok_or_else(|| Error::unknown("host", name, self.host_names()).kind(ErrorKind::NoMatch))
    }

    pub fn has_host(&self, name: &str) -> bool {
        self.hosts.contains_key(name)
    }

    pub fn host_names(&self) -> impl Iterator<Item = &str> {
        self.hosts.keys().map(|name| &**name)
    }

    pub fn hosts_at(&self, indexes: &[usize]) -> Vec<&Host> {
        indexes.iter().map(|&index| &self.hosts[index]).collect()
    }

    /// Every host, sorted bytewise by name.
    pub fn sorted(&self) -> Vec<&Host> {
        sorted(self.hosts.values())
    }

    /// The groups that hold a host directly or through a child, in the order that their vars apply. `all` is first.
    pub fn groups_of<'a>(&'a self, host: &'a Host) -> impl DoubleEndedIterator<Item = &'a Group> {
        host.group_indexes().iter().map(|&index| &self.groups[index])
    }

    /// The indexes of a group's own hosts, and then its children's, level by level. One may come several times.
    pub fn hosts_within(&self, group: &str) -> impl Iterator<Item = usize> {
        // The set grows at its end while it is walked, and takes each group once.
        let mut groups = IndexSet::from([&*self.groups[group].name]);
        let mut next = 0;
        while let Some(&name) = groups.get_index(next) {
            groups.extend(self.groups[name].child_names());
            next += 1;
        }
        groups.into_iter().flat_map(|name| &self.groups[name].members).copied()
    }

    /// Each group's name, with the names of those of `hosts` that it holds, directly or not.
    pub fn names_by_group<'a>(&'a self, hosts: &[&'a Host]) -> BTreeMap<&'a str, Vec<&'a str>> {
        let mut names = vec![Vec::new(); self.groups.len()];
        for host in hosts {
            for &group in host.group_indexes() {
                names[group].push(&*host.name);
            }
        }
        self.groups.keys().map(|name| &**name).zip(names).collect()
    }

    /// The keys of the vars that a host gets by joining a group.
    pub fn vars_brought_by(&self, group: &str) -> impl Iterator<Item = &str> {
        let direct = Vec::from_iter(self.groups.get_index_of(group));
        let lineage = self.ancestry.lineage(&self.groups, &direct).to_vec();
        let vars = lineage
            .into_iter()
            .skip(1)
            .flat_map(|index| self.groups[index].vars.winners());
        vars.map(|var| &*var.key)
    }

    /// What `N@` can name.
    pub fn group_and_nodegroup_names(&self) -> impl Iterator<Item = &str> {
        self.nodegroups
            .keys()
            .map(String::as_str)
            .chain(self.groups.keys().map(|name| &**name))
    }

    /// The names of a host's groups, sorted, without `all`.
    pub fn group_names<'a>(&'a self, host: &'a Host) -> Vec<&'a str> {
        let mut names: Vec<&str> = self.groups_of(host).skip(1).map(|group| &*group.name).collect();
        names.sort_unstable();
        names
    }

    /// Where a host's vars come from, weakest first: the defaults, its groups, targets, and the host itself.
    pub fn var_layers<'a>(&'a self, host: &'a Host) -> impl DoubleEndedIterator<Item = &'a Layers> {
        let of_groups = self.groups_of(host).map(|group| &group.vars);
        self.default_var_layers(host)
            .chain(of_groups)
            .chain(self.own_var_layers(host))
    }

    fn default_var_layers<'a>(&'a self, host: &'a Host) -> impl DoubleEndedIterator<Item = &'a Layers> {
        let (defaults, _) = host.defaults_and_targets(&self.targeted);
        defaults.iter().map(|&index| &self.targeted[index].vars)
    }

    /// The vars that a host has from the defaults, and from nowhere else.
    pub fn default_vars<'a>(&'a self, host: &'a Host) -> Vec<&'a Entry> {
        let mut vars = layers::overlay(self.default_var_layers(host));
        vars.retain(|var| self.var(host, &var.key).is_some_and(Entry::is_default));
        vars
    }

    /// Those of every group, target and host.
    pub fn all_var_layers(&self) -> impl Iterator<Item = &Layers> {
        self.shared_var_layers()
            .chain(self.hosts.values().map(|host| &host.vars))
    }

    /// Those of every group and then of every target, which many hosts have in common.
    pub fn shared_var_layers(&self) -> impl Iterator<Item = &Layers> {
        let of_groups = self.groups.values().map(|group| &group.vars);
        of_groups.chain(self.targeted.iter().map(|targeted| &targeted.vars))
    }

    /// The positions in [`Self::shared_var_layers`] of those that a host has, weakest first.
    pub fn shared_layers_of<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = usize> + 'a {
        let (defaults, targets) = host.defaults_and_targets(&self.targeted);
        let [of_defaults, of_targets] =
            [defaults, targets].map(|indexes| indexes.iter().map(|index| self.groups.len() + index));
        of_defaults
            .chain(host.group_indexes().iter().copied())
            .chain(of_targets)
    }

    fn own_var_layers<'a>(&'a self, host: &'a Host) -> impl DoubleEndedIterator<Item = &'a Layers> {
        let (_, targets) = host.defaults_and_targets(&self.targeted);
        targets
            .iter()
            .map(|&index| &self.targeted[index].vars)
            .chain([&host.vars])
    }

    pub fn var<'a>(&'a self, host: &'a Host, key: &str) -> Option<&'a Entry> {
        self.var_layers(host).rev().find_map(|layers| layers.get(key))
    }

    /// The host's `ansible_connection`, if that gives us no shell over SSH.
    pub fn connection_without_ssh<'a>(&'a self, host: &'a Host) -> Option<&'a str> {
        if let Some(login) = self.login(host) {
            return login.other_connection.as_deref();
        }
        let plugin = self.var(host, "ansible_connection")?.value.as_str()?;
        (!connection::may_be_ssh(plugin)).then_some(plugin)
    }

    pub fn uses_ssh(&self, host: &Host) -> bool {
        self.connection_without_ssh(host).is_none()
    }

    /// A host's vars, sorted by key.
    pub fn vars<'a>(&'a self, host: &'a Host) -> Vec<&'a Entry> {
        layers::overlay(self.var_layers(host))
    }

    /// The vars that a host has from targets and of its own, which is what Ansible calls host vars.
    pub fn own_vars<'a>(&'a self, host: &'a Host) -> Vec<&'a Entry> {
        layers::overlay(self.own_var_layers(host))
    }
}

pub fn sorted<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<&'a Host> {
    // Most comparisons end in the first bytes, which are kept beside each host to spare two cache misses.
    let mut keyed: Vec<(u128, &Host)> = hosts.into_iter().map(|host| (first_bytes(&host.name), host)).collect();
    keyed.sort_unstable_by(|(start_a, a), (start_b, b)| start_a.cmp(start_b).then_with(|| a.name.cmp(&b.name)));
    keyed.into_iter().map(|(_, host)| host).collect()
}

/// The start of a name, as a number that sorts as the bytes do.
fn first_bytes(name: &str) -> u128 {
    let mut bytes = [0; 16];
    let length = name.len().min(bytes.len());
    bytes[..length].copy_from_slice(&name.as_bytes()[..length]);
    u128::from_be_bytes(bytes)
}

pub fn names<'a>(hosts: &[&'a Host]) -> Vec<&'a str> {
    hosts.iter().map(|host| &*host.name).collect()
}
