//! A group, and what puts a host or another group in it.

use std::sync::Arc;

use tfleet_base::json;

use super::{Layers, Origin};

pub const ALL: &str = "all";

pub const UNGROUPED: &str = "ungrouped";

/// A group that a host is in, or that a group holds.
#[derive(Clone, Debug)]
pub struct Link {
    pub group: Arc<str>,
    pub origin: Origin,
}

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
        Self {
            name: name.into(),
            children: Vec::new(),
            vars: Layers::default(),
            members: Vec::new(),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.children.extend(other.children);
        self.vars.absorb(other.vars);
    }

    /// The names of the children, each once, in the order of declaration.
    pub fn child_names(&self) -> indexmap::IndexSet<&str> {
        self.children.iter().map(|child| &*child.group).collect()
    }

    /// Among groups of one depth, Ansible applies the vars of the higher priority later.
    pub(super) fn priority(&self) -> i64 {
        const ANSIBLE_DEFAULT: i64 = 1;
        let Some(entry) = self.vars.get("ansible_group_priority") else {
            return ANSIBLE_DEFAULT;
        };
        json::unquoted(&entry.value).parse().unwrap_or(ANSIBLE_DEFAULT)
    }
}
