//! The project's `[[defaults]]`, as the vars of groups of their own. A host's own var would beat `group_vars`.

use std::borrow::Cow;

use indexmap::IndexMap;
use tfleet_base::error::Result;
use tfleet_model::fleet::UNGROUPED;

use super::folder;
use super::inventory::{Inventory, ListedGroup};

const GROUP: &str = "tfleet_defaults";
/// Among groups of one depth, the lowest priority loses.
const PRIORITY: i32 = -1000;

impl Inventory<'_> {
    /// Adds one group for each set of defaults that some host has.
    pub(super) fn add_default_groups<'b>(&'b self, groups: &mut Vec<ListedGroup<'b>>) -> Result<()> {
        let mut by_vars: IndexMap<(bool, String), ListedGroup> = IndexMap::new();
        let config = folder::config(self.connector.project);
        for host in self.hosts() {
            let vars = self.default_vars(host, &config)?;
            if vars.is_empty() {
                continue;
            }
            let name = match by_vars.len() {
                0 => GROUP.to_owned(),
                earlier => format!("{GROUP}_{}", earlier + 1),
            };
            let key = (host.is_ungrouped(), serde_json::to_string(&vars)?);
            let group = by_vars.entry(key).or_insert_with(|| ListedGroup {
                vars,
                ..ListedGroup::new(name)
            });
            group.hosts.push(&host.name);
        }
        for ((is_ungrouped, _), mut group) in by_vars {
            group.vars.push(("ansible_group_priority", Cow::Owned(PRIORITY.into())));
            if is_ungrouped {
                keep_ungrouped(&group, groups);
            }
            groups.push(group);
        }
        Ok(())
    }
}

/// Ansible takes a host out of `ungrouped` once it is in any other group, but not out of a child of that.
fn keep_ungrouped<'a>(group: &ListedGroup<'a>, groups: &mut Vec<ListedGroup<'a>>) {
    let position = groups.iter().position(|it| it.name == UNGROUPED).unwrap_or_else(|| {
        groups.push(ListedGroup::new(UNGROUPED));
        groups.len() - 1
    });
    groups[position].hosts.clear();
    groups[position].children.push(group.name.clone());
}
