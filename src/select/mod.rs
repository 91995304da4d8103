//! Selects hosts: Salt's matchers and compound expressions, Ansible's patterns, and users' own matchers.

mod aspects;
mod compound;
mod names;
mod nested;
mod nodegroup;
mod pattern;
mod regex;
mod registry;
mod user;

use std::cell::{Cell, RefCell};

use serde::Serialize;

pub use self::aspects::Aspects;
pub use self::registry::Registry;
use crate::base::error::{Result, bail};
use crate::base::limits;
use crate::fleet::{
    Fleet, Host, {self},
};

/// One flag for each of the fleet's hosts, in the fleet's order.
type Selection = Vec<bool>;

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
        Self { matcher, expression, delimiter: ":" }
    }

    /// A glob, or a compound expression where it holds `X@` or an operator.
    pub fn guess(expression: &'a str) -> Self {
        Self::new(if compound::looks_compound(expression) { "compound" } else { "glob" }, expression)
    }
}

/// Why a target does or does not match a host.
#[derive(Serialize)]
pub struct Verdict {
    pub term: String,
    pub matched: bool,
    /// The host's value that the term was compared with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<Verdict>,
}

pub struct RuleMatch {
    /// Indexes into the fleet's hosts.
    pub hosts: Vec<usize>,
    /// What decided the match.
    pub aspects: Aspects,
    /// The groups that the target names and the fleet lacks.
    pub absent_groups: Vec<String>,
    /// The plain names in the target that nothing in the fleet has.
    pub absent_names: Vec<String>,
}

impl RuleMatch {
    pub fn sorted<'a>(&self, fleet: &'a Fleet) -> Vec<&'a Host> {
        fleet::sorted(self.hosts.iter().map(|&index| &fleet.hosts[index]))
    }
}

trait Matcher: Sync {
    /// The hosts that match. Only the flags of the hosts in `among` need be right.
    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection>;

    /// What its answer depends on, apart from the terms that it hands to other matchers.
    fn aspects(&self) -> Aspects {
        Aspects::NAMES
    }

    /// What the matcher looks at in a host, with sensitive values masked.
    fn compared(&self, _target: Target, _scope: &Scope, _host: &Host) -> Option<String> {
        None
    }

    /// The verdicts of the terms that a target is made of.
    fn terms(&self, _target: Target, _scope: &Scope, _host: usize) -> Result<Vec<Verdict>> {
        Ok(Vec::new())
    }
}

/// One evaluation of one target.
struct Scope<'a> {
    fleet: &'a Fleet,
    registry: &'a Registry,
    /// A group that does not exist is an empty one, and no error.
    allows_absent_groups: bool,
    absent_groups: RefCell<Vec<String>>,
    absent_names: RefCell<Vec<String>>,
    aspects: Cell<Aspects>,
    open_nodegroups: RefCell<Vec<String>>,
    depth: Cell<usize>,
    terms: Cell<usize>,
}

impl<'a> Scope<'a> {
    fn new(fleet: &'a Fleet, registry: &'a Registry) -> Self {
        Self {
            fleet,
            registry,
            allows_absent_groups: false,
            absent_groups: RefCell::default(),
            absent_names: RefCell::default(),
            aspects: Cell::default(),
            open_nodegroups: RefCell::default(),
            depth: Cell::default(),
            terms: Cell::default(),
        }
    }

    fn select(&self, target: Target, among: &[bool]) -> Result<Selection> {
        if target.expression.len() > limits::TARGET_BYTES {
            bail!("the target is longer than the limit of {} bytes", limits::TARGET_BYTES; "put the hosts in a group");
        }
        if target.expression.trim().is_empty() {
            bail!("the target is empty"; "'*' matches every host");
        }
        if self.terms.replace(self.terms.get() + 1) >= limits::TARGET_TERMS {
            bail!("the target expands to more than the limit of {} terms", limits::TARGET_TERMS;
                "simplify its nodegroups");
        }
        let matcher = self.registry.matcher(target.matcher)?;
        let mut aspects = self.aspects.get();
        aspects |= matcher.aspects();
        self.aspects.set(aspects);
        matcher.select(target, self, among)
    }

    fn evaluate(self, target: Target) -> Result<RuleMatch> {
        let selection = self.select(target, &vec![true; self.fleet.hosts.len()])?;
        Ok(RuleMatch {
            hosts: (0..selection.len()).filter(|&index| selection[index]).collect(),
            aspects: self.aspects.get(),
            absent_groups: self.absent_groups.take(),
            absent_names: self.absent_names.take(),
        })
    }

    /// Notes a term that is no host's name, unless it is a glob, which may well match nothing.
    fn note_if_absent(&self, term: &str) {
        if !term.is_empty() && !term.contains(['*', '?', '[']) && !self.fleet.hosts.contains_key(term) {
            self.absent_names.borrow_mut().push(term.to_owned());
        }
    }

    /// Evaluates something one level further in, so that brackets and nodegroups together cannot exhaust the stack.
    fn deeper<T>(&self, evaluate: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.depth.replace(self.depth.get() + 1) > 4 * limits::GROUP_DEPTH {
            bail!("the target and its nodegroups nest deeper than the limit"; "flatten them");
        }
        let result = evaluate();
        self.depth.set(self.depth.get() - 1);
        result
    }

    /// Tests each host in `among`.
    fn filter(&self, among: &[bool], mut test: impl FnMut(&Host) -> Result<bool>) -> Result<Selection> {
        self.fleet.hosts.values().zip(among).map(|(host, &wanted)| Ok(wanted && test(host)?)).collect()
    }

    fn only(&self, host: usize) -> Selection {
        (0..self.fleet.hosts.len()).map(|index| index == host).collect()
    }

    fn explain(&self, target: Target, term: String, host: usize) -> Result<Verdict> {
        let matcher = self.registry.matcher(target.matcher)?;
        // The whole target was selected once already, within its budget of terms.
        self.terms.set(0);
        Ok(Verdict {
            term,
            matched: self.select(target, &self.only(host))?[host],
            compared: matcher.compared(target, self, &self.fleet.hosts[host]),
            terms: matcher.terms(target, self, host)?,
        })
    }
}

impl Registry {
    /// Evaluates a target that is written down, in the settings or the state. It serves every environment, and a
    /// group with no member in this one does not exist here, so such a group matches nothing.
    pub fn evaluate_rule(&self, fleet: &Fleet, target: Target) -> Result<RuleMatch> {
        Scope { allows_absent_groups: true, ..Scope::new(fleet, self) }.evaluate(target)
    }

    /// Evaluates a target that the user typed.
    pub fn evaluate(&self, fleet: &Fleet, target: Target) -> Result<RuleMatch> {
        Scope::new(fleet, self).evaluate(target)
    }

    pub fn explain(&self, fleet: &Fleet, target: Target, host: &Host) -> Result<Verdict> {
        let index = fleet.hosts.get_index_of(&host.name).expect("the host is one of the fleet's");
        Scope::new(fleet, self).explain(target, format!("{} {}", target.matcher, target.expression), index)
    }

    /// Checks a target's form, with no fleet to look at and without running a user's matcher.
    pub fn check(&self, target: Target) -> Result<()> {
        self.evaluate_rule(&Fleet::default(), target).map(drop)
    }
}
