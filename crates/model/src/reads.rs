//! What a step was seen to read for one host, as a compiler's dependency file has it for a build.
//!
//! Receipts hold this, so nothing here can be renamed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::HostName;
use crate::fleet::{ALL, Fleet, Host, UNGROUPED};

/// Stands for all groups, or all of a peer's vars.
pub const EVERY: &str = "*";

/// Inputs with their contents, each under the name that a person knows it by. Their order counts.
pub type Items = Vec<(String, String)>;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Reads {
    /// Each is from the project folder, under `~`, or absolute. It need not exist.
    pub paths: BTreeMap<PathUse, BTreeSet<String>>,
    /// Of the environment.
    pub variables: BTreeSet<String>,
    /// The groups that the tool has the host in, and the fleet does not.
    pub further_groups: BTreeSet<String>,
    pub peers: PeerReads,
    /// The peers whose facts or mine it needed, and that had not given them.
    pub lacking: BTreeSet<HostName>,
    /// Why the run may have read more than was seen. It completes "since …".
    pub unwatched: Option<String>,
    /// What the tool must know of the host to render its work again without it, such as Salt's grains.
    pub facts: Option<Value>,
    /// Its work can differ only if the tool's code or the fleet does, which is quicker to find out.
    pub is_settled_by_code: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PathUse {
    Bytes,
    /// It was parsed as YAML, so comments and line ends do not count.
    Data,
    /// Only the plays for the host count.
    Playbook,
    Settings,
    Inventory,
    /// All the files below it.
    Tree,
    /// The folder that has `group_vars` and `host_vars`.
    Vars,
    Listing,
    /// It was looked for.
    Presence,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(default)]
pub struct PeerReads {
    /// Those whose members were listed.
    pub groups: BTreeSet<String>,
    pub addresses: BTreeSet<HostName>,
    /// Their declared facts or their groups.
    pub traits: BTreeSet<HostName>,
    /// Their gathered facts were read, or a task ran on them.
    pub machines: BTreeSet<HostName>,
    /// By the var.
    pub vars: BTreeMap<String, BTreeSet<HostName>>,
    /// It is shown the whole fleet, and which part it reads cannot be seen.
    pub sees_fleet: bool,
}

impl PeerReads {
    /// The places, facts and groups of these hosts, and any host that comes or goes.
    pub fn of_all<'a>(hosts: impl Iterator<Item = &'a HostName>) -> Self {
        let hosts: BTreeSet<HostName> = hosts.cloned().collect();
        Self {
            groups: BTreeSet::from([ALL.to_owned()]),
            addresses: hosts.clone(),
            traits: hosts,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Those that were read one by one.
    pub fn named(&self) -> BTreeSet<&HostName> {
        let sets = [&self.addresses, &self.traits, &self.machines];
        sets.into_iter().chain(self.vars.values()).flatten().collect()
    }

    /// The members that each of its groups has in a fleet, sorted.
    pub fn members<'f>(&self, fleet: &'f Fleet) -> BTreeMap<&'f str, Vec<&'f Host>> {
        let reads_all = self.groups.contains(EVERY);
        let known = fleet.groups.keys().map(|name| &**name).chain([ALL, UNGROUPED]);
        let mut members = BTreeMap::new();
        for group in known.filter(|&group| reads_all || self.groups.contains(group)) {
            let mut hosts = match group {
                ALL | UNGROUPED => fleet.sorted(),
                _ => crate::fleet::sorted(fleet.hosts_within(group).map(|index| &fleet.hosts[index])),
            };
            hosts.retain(|host| host.is_reachable() && (group != UNGROUPED || host.is_ungrouped()));
            hosts.dedup_by_key(|host| &host.name);
            members.insert(group, hosts);
        }
        members
    }

    /// All the hosts that it has read anything of.
    pub fn hosts(&self, fleet: &Fleet) -> BTreeSet<HostName> {
        let members = self.members(fleet).into_values().flatten().map(|host| &host.name);
        members.chain(self.named()).cloned().collect()
    }
}

/// What a step has just built a host from.
#[derive(Clone, Default)]
pub struct BuiltFrom {
    pub reads: Reads,
    /// `None` if the tool cannot tell them exactly.
    pub items: Option<Items>,
}
