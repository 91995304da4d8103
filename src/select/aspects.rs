//! What a target looks at, so that one can tell whether a plan already decides it.

use std::ops::BitOrAssign;

/// Some of the things that are known about hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Aspects {
    /// Which hosts there are.
    pub names: bool,
    pub groups: bool,
    pub facts: bool,
    pub vars: bool,
    pub addresses: bool,
}

impl Aspects {
    pub const NONE: Self = Self {
        names: false,
        groups: false,
        facts: false,
        vars: false,
        addresses: false,
    };
    pub const ALL: Self = Self {
        names: true,
        groups: true,
        facts: true,
        vars: true,
        addresses: true,
    };
    pub const NAMES: Self = Self {
        names: true,
        ..Self::NONE
    };

    pub fn overlaps(self, other: Self) -> bool {
        self.names && other.names
            || self.groups && other.groups
            || self.facts && other.facts
            || self.vars && other.vars
            || self.addresses && other.addresses
    }
}

impl BitOrAssign for Aspects {
    fn bitor_assign(&mut self, other: Self) {
        self.names |= other.names;
        self.groups |= other.groups;
        self.facts |= other.facts;
        self.vars |= other.vars;
        self.addresses |= other.addresses;
    }
}
