//! Groups within groups: cycles, depth, and the order in which their vars apply.

use std::collections::BTreeSet;
use std::sync::Arc;

use tfleet_base::error::{Error, Result};
use tfleet_base::maps::QuickMap;
use tfleet_base::{bail, error, limits};

use super::Host;
use super::group::{ALL, Group, UNGROUPED};
use crate::HostName;

type Groups = QuickMap<Arc<str>, Group>;

const INDEX_OF_ALL: usize = 0;

fn index_or_create(groups: &mut Groups, name: &Arc<str>) -> usize {
    if let Some(index) = groups.get_index_of(name) {
        return index;
    }
    groups.insert(name.clone(), Group::new(name));
    groups.len() - 1
}

/// Creates the groups that are only mentioned, and fills in each group's members and each host's lineage.
pub fn settle(groups: &mut Groups, hosts: &mut QuickMap<HostName, Host>) -> Result<Ancestry> {
    let mut children = Vec::new();
    for group in groups.values_mut() {
        group.members.clear();
        children.extend(group.children.iter().map(|link| link.group.clone()));
    }
    for child in &children {
        index_or_create(groups, child);
    }
    let ancestry = Ancestry::of(groups)?;

    // Hosts far outnumber the combinations of groups that they are in.
    let mut lineages: QuickMap<Vec<usize>, Arc<[usize]>> = QuickMap::default();
    let mut direct = Vec::new();
    for (index, host) in hosts.values_mut().enumerate() {
        find_direct_groups(groups, host, &mut direct);
        for &group in &direct {
            groups[group].members.push(index);
        }
        if !lineages.contains_key(&direct) {
            lineages.insert(direct.clone(), ancestry.lineage(groups, &direct));
        }
        host.lineage = lineages.get(&direct).cloned();
    }
    refuse_reserved_name(groups)?;
    Ok(ancestry)
}

/// The same once the hosts at the indexes `joined` have joined a group, without a look at the other hosts.
pub fn settle_joined(
    groups: &mut Groups,
    hosts: &mut QuickMap<HostName, Host>,
    ancestry: &Ancestry,
    name: &str,
    joined: &[usize],
) -> Result<()> {
    let group = index_or_create(groups, &name.into());
    if matches!(name, ALL | UNGROUPED) {
        return settle(groups, hosts).map(drop);
    }
    let members = &mut groups[group].members;
    members.extend(joined);
    members.sort_unstable();
    members.dedup();
    if let Some(ungrouped) = groups.get_mut(UNGROUPED) {
        ungrouped.members.retain(|host| joined.binary_search(host).is_err());
    }
    let mut direct = Vec::new();
    for &index in joined {
        find_direct_groups(groups, &hosts[index], &mut direct);
        hosts[index].lineage = Some(ancestry.lineage(groups, &direct));
    }
    refuse_reserved_name(groups)
}

/// Fills `direct` with the sorted indexes of the groups that a host names, or else with that of `ungrouped`.
fn find_direct_groups(groups: &mut Groups, host: &Host, direct: &mut Vec<usize>) {
    direct.clear();
    direct.extend(host.chosen_groups().map(|name| index_or_create(groups, name)));
    if direct.is_empty() {
        direct.extend(groups.get_index_of(UNGROUPED));
    }
    direct.sort_unstable();
    direct.dedup();
}

fn refuse_reserved_name(groups: &Groups) -> Result<()> {
    if groups.contains_key("_meta") {
        bail!("a group cannot be named `_meta`, which Ansible's inventory format reserves"; "rename it");
    }
    Ok(())
}

/// Each group's parents and depth. A group that was added later has no parent and depth 1.
#[derive(Default)]
pub struct Ancestry {
    parents: Vec<Vec<usize>>,
    depths: Vec<Option<usize>>,
}

impl Ancestry {
    fn of(groups: &Groups) -> Result<Self> {
        let mut ancestry = Self {
            parents: vec![Vec::new(); groups.len()],
            depths: vec![None; groups.len()],
        };
        for (parent, group) in groups.values().enumerate() {
            for link in &group.children {
                if &*link.group == ALL {
                    bail!("{}: `all` holds every group, so as a child of `{}` it makes a cycle",
                        link.origin, group.name; "remove it");
                }
                let child = groups.get_index_of(&link.group).expect("children were created");
                ancestry.parents[child].push(parent);
            }
        }
        ancestry.depths[INDEX_OF_ALL] = Some(0);
        for group in 0..groups.len() {
            ancestry.depth(groups, group, &mut Vec::new())?;
        }
        Ok(ancestry)
    }

    /// `path` is the chain of descendants that led here.
    fn depth(&mut self, groups: &Groups, group: usize, path: &mut Vec<usize>) -> Result<usize> {
        if let Some(depth) = self.depths[group] {
            return Ok(depth);
        }
        if let Some(start) = path.iter().position(|&seen| seen == group) {
            return Err(cycle(groups, &[&path[start..], &[group]].concat()));
        }
        let mut depth = 1;
        path.push(group);
        if path.len() <= limits::GROUP_DEPTH {
            for parent in self.parents[group].clone() {
                depth = depth.max(self.depth(groups, parent, path)? + 1);
            }
        }
        if depth.max(path.len()) > limits::GROUP_DEPTH {
            bail!("groups nest deeper than the limit of {} at `{}`", limits::GROUP_DEPTH, groups[group].name;
                "flatten them");
        }
        path.pop();
        self.depths[group] = Some(depth);
        Ok(depth)
    }

    /// `all`, the given groups and their ancestors, by depth and then by name, as Ansible applies vars.
    pub fn lineage(&self, groups: &Groups, direct: &[usize]) -> Arc<[usize]> {
        let mut found = BTreeSet::from([INDEX_OF_ALL]);
        let mut pending = direct.to_vec();
        while let Some(group) = pending.pop() {
            if found.insert(group)
                && let Some(parents) = self.parents.get(group)
            {
                pending.extend(parents);
            }
        }
        let mut lineage = Vec::from_iter(found);
        lineage.sort_by_key(|&index| {
            let depth = self.depths.get(index).copied().flatten().unwrap_or(1);
            (depth, groups[index].priority(), &groups[index].name)
        });
        lineage.into()
    }
}

/// `chain` runs from a group up through its parents and back to itself.
fn cycle(groups: &Groups, chain: &[usize]) -> Error {
    let mut steps = String::new();
    for pair in chain.windows(2).rev() {
        let child = &groups[pair[0]];
        let parent = &groups[pair[1]];
        if let Some(link) = parent.children.iter().find(|link| link.group == child.name) {
            steps += &format!("\n  {} holds {} ({})", parent.name, child.name, link.origin);
        }
    }
    error!("the groups form a cycle:{steps}"; "remove one of these children")
}
