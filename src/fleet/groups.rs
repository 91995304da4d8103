//! Groups within groups: cycles, depth, and the order in which their vars apply.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;

use super::{ALL, Host, Layers, Link, UNGROUPED};
use crate::base::error::{Result, bail};
use crate::base::limits;

type Groups = IndexMap<Arc<str>, Group>;

#[derive(Clone, Debug)]
pub struct Group {
    pub name: Arc<str>,
    pub children: Vec<Link>,
    pub vars: Layers,
    /// Indexes of the hosts that name this group themselves.
    pub members: Vec<usize>,
}

impl Group {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), children: Vec::new(), vars: Layers::default(), members: Vec::new() }
    }

    pub fn absorb(&mut self, other: Self) {
        self.children.extend(other.children);
        self.vars.absorb(other.vars);
    }

    /// The names of the children, each once, in the order of declaration.
    pub fn child_names(&self) -> indexmap::IndexSet<&str> {
        self.children.iter().map(|child| &*child.group).collect()
    }
}

fn index_or_create(groups: &mut Groups, name: &Arc<str>) -> usize {
    groups.get_index_of(name).unwrap_or_else(|| groups.insert_full(name.clone(), Group::new(name)).0)
}

/// Creates the groups that are only mentioned, and fills in each group's members and each host's lineage.
pub fn settle(groups: &mut Groups, hosts: &mut IndexMap<Arc<str>, Host>) -> Result<()> {
    let children: Vec<Arc<str>> = groups.values().flat_map(|g| &g.children).map(|link| link.group.clone()).collect();
    for child in &children {
        index_or_create(groups, child);
    }
    groups.values_mut().for_each(|group| group.members.clear());
    let ancestry = Ancestry::of(groups)?;
    let ungrouped = groups.get_index_of(UNGROUPED);

    // Hosts far outnumber the combinations of groups that they are in.
    let mut lineages: HashMap<Vec<usize>, Arc<[usize]>> = HashMap::new();
    let mut direct = Vec::new();
    for (index, host) in hosts.values_mut().enumerate() {
        direct.clear();
        direct.extend(host.chosen_groups().map(|name| index_or_create(groups, name)));
        if direct.is_empty() {
            direct.extend(ungrouped);
        }
        direct.sort_unstable();
        direct.dedup();
        direct.iter().for_each(|&group| groups[group].members.push(index));
        host.lineage = match lineages.get(&direct) {
            Some(lineage) => lineage.clone(),
            None => lineages.entry(direct.clone()).or_insert(ancestry.lineage(groups, &direct)).clone(),
        };
    }
    if groups.contains_key("_meta") {
        bail!("a group cannot be named `_meta`, which Ansible's inventory format reserves"; "rename it");
    }
    Ok(())
}

/// Each group's parents and depth. A group that was added later has no parent and depth 1.
struct Ancestry {
    parents: Vec<Vec<usize>>,
    depths: Vec<Option<usize>>,
}

impl Ancestry {
    fn of(groups: &Groups) -> Result<Self> {
        let mut ancestry = Self { parents: vec![Vec::new(); groups.len()], depths: vec![None; groups.len()] };
        for (parent, group) in groups.values().enumerate() {
            for link in &group.children {
                if &*link.group == ALL {
                    bail!("{}: `all` holds every group, so as a child of `{}` it makes a cycle", link.origin, group.name;
                        "remove it");
                }
                ancestry.parents[groups.get_index_of(&link.group).expect("children were created")].push(parent);
            }
        }
        ancestry.depths[0] = Some(0);
        (0..groups.len()).try_for_each(|group| ancestry.depth(groups, group, &mut Vec::new()).map(drop))?;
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
    fn lineage(&self, groups: &Groups, direct: &[usize]) -> Arc<[usize]> {
        let (mut found, mut pending) = (BTreeSet::from([0]), direct.to_vec());
        while let Some(group) = pending.pop() {
            if found.insert(group) {
                pending.extend(self.parents.get(group).into_iter().flatten());
            }
        }
        let mut lineage = Vec::from_iter(found);
        let priority = |group: &Group| {
            let value = &group.vars.get("ansible_group_priority")?.value;
            value.as_i64().or_else(|| value.as_str()?.parse().ok())
        };
        lineage.sort_by_key(|&index| {
            let group = &groups[index];
            (self.depths.get(index).copied().flatten().unwrap_or(1), priority(group).unwrap_or(1), &group.name)
        });
        lineage.into()
    }
}

/// `chain` runs from a group up through its parents and back to itself.
fn cycle(groups: &Groups, chain: &[usize]) -> crate::base::error::Error {
    let step = |pair: &[usize]| {
        let (child, parent) = (&groups[pair[0]], &groups[pair[1]]);
        let link = parent.children.iter().find(|link| link.group == child.name);
        link.map(|link| format!("\n  {} holds {} ({})", parent.name, child.name, link.origin))
    };
    let steps: String = chain.windows(2).rev().filter_map(step).collect();
    crate::base::error::error!("the groups form a cycle:{steps}"; "remove one of these children")
}
