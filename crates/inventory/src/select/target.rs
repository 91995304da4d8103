//! A target, and what it matches.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use serde::Serialize;
use tfleet_model::fleet;
use tfleet_model::fleet::{Fleet, Host};

use super::reading::Reading;
use super::token::looks_compound;

/// One flag for each of the fleet's hosts, in the fleet's order.
pub(super) type Selection = FixedBitSet;

/// An expression, and the name of the matcher that reads it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target<'a> {
    pub matcher: &'a str,
    pub expression: &'a str,
    /// What separates keys in a grain or pillar expression.
    pub delimiter: &'a str,
}

impl<'a> Target<'a> {
    pub fn new(matcher: &'a str, expression: &'a str) -> Self {
        Self {
            matcher,
            expression,
            delimiter: ":",
        }
    }

    /// A glob, or a compound expression where it holds `X@` or an operator.
    pub fn guess(expression: &'a str) -> Self {
        Self::new(if looks_compound(expression) { "compound" } else { "glob" }, expression)
    }
}

/// Why a target does or does not match a host.
#[derive(Serialize)]
pub struct Explanation {
    pub term: String,
    pub matched: bool,
    /// The host's value that the term was compared with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<Explanation>,
}

pub struct Matches {
    /// Indexes into the fleet's hosts.
    pub hosts: Vec<usize>,
    /// What decided the match.
    pub readings: BTreeSet<Reading>,
    /// The groups that the target names and the fleet lacks.
    pub absent_groups: Vec<String>,
    /// The plain names in the target that nothing in the fleet has.
    pub absent_names: Vec<String>,
}

impl Matches {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn sorted<'a>(&self, fleet: &'a Fleet) -> Vec<&'a Host> {
        fleet::sorted(self.hosts.iter().map(|&index| &fleet.hosts[index]))
    }
}
