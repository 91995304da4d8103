//! Selects hosts: Salt's matchers and compound expressions, Ansible's patterns, and users' own matchers.

mod compound;
mod evaluation;
mod index;
mod names;
mod nested;
mod nodegroup;
mod pattern;
mod reading;
mod regex;
mod registry;
mod rules;
#[cfg(test)]
mod tests;
mod token;
mod user;

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use serde::Serialize;
use tfleet_base::error::Result;
use tfleet_model::fleet;
use tfleet_model::fleet::{Fleet, Host};

use self::evaluation::Evaluation;
pub use self::reading::Reading;
pub use self::registry::Registry;
pub use self::rules::RuleMatcher;

/// One flag for each of the fleet's hosts, in the fleet's order.
type Selection = FixedBitSet;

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
        Self::new(
            if compound::looks_compound(expression) {
                "compound"
            } else {
                "glob"
            },
            expression,
        )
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

impl Registry {
    /// Evaluates a target that the user typed.
    pub fn evaluate(&self, fleet: &Fleet, target: Target) -> Result<Matches> {
        Evaluation::new(fleet, self).evaluate(target)
    }

    /// Evaluates a target that is written down, in the settings or the state. It serves every environment, and a
    /// group with no member in this one does not exist here, so such a group matches nothing.
    pub fn evaluate_rule(&self, fleet: &Fleet, target: Target) -> Result<Matches> {
        RuleMatcher::new(self).evaluate(fleet, target)
    }

    pub fn explain(&self, fleet: &Fleet, target: Target, host: &Host) -> Result<Explanation> {
        let index = fleet
            .hosts
            .get_index_of(&host.name)
            .expect("the host is one of the fleet's");
        Evaluation::new(fleet, self).explain(target, format!("{} {}", target.matcher, target.expression), index)
    }

    /// Checks a target's form, with no fleet to look at and without running a user's matcher.
    pub fn check(&self, target: Target) -> Result<()> {
        self.evaluate_rule(&Fleet::default(), target)?;
        Ok(())
    }
}

trait Matcher: Send + Sync {
    /// The hosts that match. Only the flags of the hosts in `among` need be right.
    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection>;

    /// What its answer depends on, apart from the terms that it hands to other matchers.
    fn readings(&self, _target: Target) -> Vec<Reading> {
        Vec::new()
    }

    /// What the matcher looks at in a host, with sensitive values masked.
    fn compared(&self, _target: Target, _scope: &Evaluation, _host: &Host) -> Option<String> {
        None
    }

    /// The explanations of the terms that a target is made of.
    fn terms(&self, _target: Target, _scope: &Evaluation, _host: usize) -> Result<Vec<Explanation>> {
        Ok(Vec::new())
    }
}
