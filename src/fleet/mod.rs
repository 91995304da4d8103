//! The one model: hosts, groups and exports, with the origin of every value. No I/O.

mod connection;
mod export;
mod groups;
mod host;
mod layers;
mod secrets;

use std::sync::Arc;

use indexmap::IndexMap;

pub use self::connection::{Field, check_address};
pub use self::export::{Export, type_name};
pub use self::groups::Group;
pub use self::host::{Host, INHERITED_PRIORITY, Link};
pub use self::layers::{DEFAULT_PRIORITY, Entry, Layers, Origin, Sensitivity};
use crate::base::error::{At, Error, ErrorKind, Result, bail};
use crate::base::limits;
use crate::base::parallel::map_each;

pub const ALL: &str = "all";
pub const UNGROUPED: &str = "ungrouped";

/// What one source says, before it is merged with the others. A name may occur many times.
#[derive(Clone, Default)]
pub struct Declarations {
    /// Boxed, since the lists of many threads are joined while the state still takes its room.
    pub hosts: Vec<Box<Host>>,
    pub groups: Vec<Group>,
    pub nodegroups: Vec<(String, Nodegroup)>,
    pub targeted: Vec<Targeted>,
    pub exports: Vec<Export>,
}

impl FromIterator<Self> for Declarations {
    fn from_iter<T: IntoIterator<Item = Self>>(parts: T) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.hosts.extend(part.hosts);
            all.groups.extend(part.groups);
            all.nodegroups.extend(part.nodegroups);
            all.targeted.extend(part.targeted);
            all.exports.extend(part.exports);
        }
        all
    }
}

#[derive(Clone, PartialEq, Debug)]
pub enum Members {
    Target(String),
    Names(Vec<String>),
}

#[derive(Clone)]
pub struct Nodegroup {
    pub members: Members,
    pub origin: Origin,
}

/// Vars for every host that a target matches.
#[derive(Clone)]
pub struct Targeted {
    pub target: String,
    pub vars: Layers,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Fleet {
    /// In the order of first declaration, which Ansible's subscripts count in.
    pub hosts: IndexMap<Arc<str>, Host>,
    /// `all` is always first.
    pub groups: IndexMap<Arc<str>, Group>,
    pub nodegroups: IndexMap<String, Nodegroup>,
    pub targeted: Vec<Targeted>,
    pub exports: Vec<Export>,
}

impl Fleet {
    pub fn merge(sources: Vec<Declarations>) -> Result<Self> {
        let mut fleet = Self::default();
        fleet.groups.insert(ALL.into(), Group::new(ALL));
        fleet.hosts.reserve(sources.iter().map(|source| source.hosts.len()).sum::<usize>().min(limits::HOSTS));
        for source in sources {
            fleet.add(source)?;
        }
        export::refuse_duplicates(&fleet.exports)?;
        fleet.settle()?;
        Ok(fleet)
    }

    fn add(&mut self, source: Declarations) -> Result<()> {
        use indexmap::map::Entry::{Occupied, Vacant};
        for group in source.groups {
            match self.groups.entry(group.name.clone()) {
                Occupied(known) => known.into_mut().absorb(group),
                Vacant(new) => drop(new.insert(group)),
            }
        }
        for host in source.hosts {
            match self.hosts.entry(host.name.clone()) {
                Occupied(known) => known.into_mut().absorb(*host),
                Vacant(new) => drop(new.insert(*host)),
            }
            if self.hosts.len() > limits::HOSTS {
                return Err(limits::too_many_hosts());
            }
        }
        for (name, nodegroup) in source.nodegroups {
            if let Some(known) = self.nodegroups.get(&name).filter(|known| known.members != nodegroup.members) {
                bail!("nodegroup `{name}` has one meaning in {} and another in {}", known.origin, nodegroup.origin;
                    "keep one");
            }
            self.nodegroups.insert(name, nodegroup);
        }
        self.targeted.extend(source.targeted);
        self.exports.extend(source.exports);
        Ok(())
    }

    /// Works out what follows from the declarations. Call it again after adding memberships or targeted vars.
    pub fn settle(&mut self) -> Result<()> {
        groups::settle(&mut self.groups, &mut self.hosts)?;
        map_each(self.hosts.values_mut(), |host| host.settle(&self.groups, &self.targeted)).map(drop)
    }

    pub fn host(&self, name: &str) -> Result<&Host> {
        let unknown = || Error::unknown("host", name, self.hosts.keys().map(|name| &**name)).kind(ErrorKind::NoMatch);
        self.hosts.get(name).ok_or_else(unknown)
    }

    /// Every host, sorted bytewise by name.
    pub fn sorted(&self) -> Vec<&Host> {
        sorted(self.hosts.values())
    }

    /// The groups that hold a host directly or through a child, in the order that their vars apply. `all` is first.
    pub fn groups_of<'a>(&'a self, host: &'a Host) -> impl DoubleEndedIterator<Item = &'a Group> {
        host.lineage.iter().map(|&index| &self.groups[index])
    }

    /// What `N@` can name.
    pub fn group_and_nodegroup_names(&self) -> impl Iterator<Item = &str> {
        self.nodegroups.keys().map(String::as_str).chain(self.groups.keys().map(|name| &**name))
    }

    /// The names of a host's groups, sorted, without `all`.
    pub fn group_names<'a>(&'a self, host: &'a Host) -> Vec<&'a str> {
        let mut names: Vec<&str> = self.groups_of(host).skip(1).map(|group| &*group.name).collect();
        names.sort_unstable();
        names
    }

    /// Where a host's vars come from, weakest first: its groups, then targets, then the host itself.
    pub fn var_layers<'a>(&'a self, host: &'a Host) -> impl DoubleEndedIterator<Item = &'a Layers> {
        let targeted = host.targeted.iter().map(|&index| &self.targeted[index].vars);
        self.groups_of(host).map(|group| &group.vars).chain(targeted).chain([&host.vars])
    }

    pub fn var<'a>(&'a self, host: &'a Host, key: &str) -> Option<&'a Entry> {
        self.var_layers(host).rev().find_map(|layers| layers.get(key))
    }

    /// A host's vars, sorted by key.
    pub fn vars<'a>(&'a self, host: &'a Host) -> Vec<&'a Entry> {
        layers::overlay(self.var_layers(host))
    }

    /// The vars that a host has from targets and of its own, which is what Ansible calls host vars.
    pub fn own_vars<'a>(&'a self, host: &'a Host) -> Vec<&'a Entry> {
        layers::overlay(self.var_layers(host).skip(host.lineage.len()))
    }
}

pub fn sorted<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<&'a Host> {
    // Most comparisons end in the first bytes, which are kept beside each host to spare two cache misses.
    let start =
        |name: &str| u128::from_be_bytes(std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0)));
    let mut keyed: Vec<_> = hosts.into_iter().map(|host| (start(&host.name), host)).collect();
    keyed.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.name.cmp(&b.1.name)));
    keyed.into_iter().map(|(_, host)| host).collect()
}

/// Refuses a host's or group's name that no tool could use safely.
pub fn check_name(name: &str) -> Result<()> {
    let fault = if name.trim().is_empty() {
        bail!("the name is empty"; "give it a name")
    } else if name.len() > limits::NAME_BYTES {
        bail!("the name is longer than the limit of {} bytes", limits::NAME_BYTES; "shorten it")
    } else if name.starts_with('-') {
        "starts with `-`, which programs take for an option"
    } else if name.contains(char::is_control) {
        "holds a control character"
    } else if name.trim() != name {
        "starts or ends with a space"
    } else {
        return Ok(());
    };
    Err(Error::new(fault).hint("rename it")).at(format_args!("the name {name:?}"))
}
