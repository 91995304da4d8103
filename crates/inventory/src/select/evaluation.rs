//! One evaluation of one target: its limits, and what it has noticed on the way.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use indexmap::IndexMap;
use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_base::{bail, limits};
use tfleet_model::fleet::{Fleet, Host};

use super::Reading;
use super::index::Index;
use super::target::{Explanation, Matches, Selection, Target};
use super::token::looks_compound;

/// Brackets and nodegroups each nest up to their own limit, and each level of either takes a few of these.
const MOST_DEPTH: usize = 4 * limits::GROUP_DEPTH;

pub(super) struct Evaluation<'a> {
    pub fleet: &'a Fleet,
    pub registry: &'a Registry,
    /// A group that does not exist is an empty one, and no error.
    pub allows_absent_groups: bool,
    pub index: Option<&'a Index>,
    pub absent_groups: RefCell<Vec<String>>,
    /// Those being expanded, outermost first.
    pub open_nodegroups: RefCell<Vec<String>>,
    absent_names: RefCell<Vec<String>>,
    readings: RefCell<BTreeSet<Reading>>,
    depth: Cell<usize>,
    terms: Cell<usize>,
}

impl<'a> Evaluation<'a> {
    pub fn new(fleet: &'a Fleet, registry: &'a Registry) -> Self {
        Self {
            fleet,
            registry,
            allows_absent_groups: false,
            index: None,
            absent_groups: RefCell::default(),
            absent_names: RefCell::default(),
            readings: RefCell::default(),
            open_nodegroups: RefCell::default(),
            depth: Cell::default(),
            terms: Cell::default(),
        }
    }

    pub fn select(&self, target: Target, among: &Selection) -> Result<Selection> {
        if target.expression.len() > limits::TARGET_BYTES {
            bail!("the target is longer than the limit of {} bytes", limits::TARGET_BYTES; "put the hosts in a group");
        }
        if target.expression.trim().is_empty() {
            bail!("the target is empty"; "'*' matches every host");
        }
        self.terms.update(|terms| terms + 1);
        if self.terms.get() > limits::TARGET_TERMS {
            bail!("the target expands to more than the limit of {} terms", limits::TARGET_TERMS;
                "simplify its nodegroups");
        }
        let target = self.as_name(target);
        let matcher = self.registry.matcher(target.matcher)?;
        self.readings.borrow_mut().extend(matcher.readings(target));
        matcher.select(target, self, among)
    }

    /// A host's whole name selects it, even one such as `Prod and Test` or `a,b` that would be read as several terms.
    fn as_name<'t>(&self, target: Target<'t>) -> Target<'t> {
        let is_split = match target.matcher {
            "compound" => target.expression.contains(' ') || looks_compound(target.expression),
            "list" => target.expression.contains(','),
            _ => false,
        };
        if is_split && self.fleet.has_host(target.expression) {
            return Target::new("glob", target.expression);
        }
        target
    }

    pub fn evaluate(self, target: Target) -> Result<Matches> {
        let selection = self.select(target, &self.everyone())?;
        Ok(Matches {
            hosts: selection.ones().collect(),
            readings: self.readings.take(),
            absent_groups: self.absent_groups.take(),
            absent_names: self.absent_names.take(),
        })
    }

    /// Notes a term that is no host's name, unless it is a glob, which may well match nothing.
    pub fn note_if_absent(&self, term: &str) {
        if !term.is_empty() && !Glob::has_wildcards(term) && !self.fleet.has_host(term) {
            self.absent_names.borrow_mut().push(term.to_owned());
        }
    }

    /// Evaluates something one level further in, so that brackets and nodegroups together cannot exhaust the stack.
    pub fn deeper<T>(&self, evaluate: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.depth.get() > MOST_DEPTH {
            bail!("the target and its nodegroups nest deeper than the limit"; "flatten them");
        }
        self.depth.update(|depth| depth + 1);
        let result = evaluate();
        self.depth.update(|depth| depth - 1);
        result
    }

    /// Tests each host in `among`.
    pub fn filter(&self, among: &Selection, mut test: impl FnMut(&Host) -> Result<bool>) -> Result<Selection> {
        let mut selection = self.nobody();
        for index in among.ones() {
            selection.set(index, test(&self.fleet.hosts[index])?);
        }
        Ok(selection)
    }

    pub fn nobody(&self) -> Selection {
        Selection::with_capacity(self.fleet.hosts.len())
    }

    pub fn everyone(&self) -> Selection {
        let mut selection = self.nobody();
        selection.insert_range(..);
        selection
    }

    pub fn only(&self, hosts: impl IntoIterator<Item = usize>) -> Selection {
        let mut selection = self.nobody();
        selection.extend(hosts);
        selection
    }

    pub fn explain(&self, target: Target, term: String, host: usize) -> Result<Explanation> {
        let target = self.as_name(target);
        let matcher = self.registry.matcher(target.matcher)?;
        // The whole target was selected once already, within its budget of terms.
        self.terms.set(0);
        Ok(Explanation {
            term,
            matched: self.select(target, &self.only([host]))?[host],
            compared: matcher.compared(target, self, &self.fleet.hosts[host]),
            terms: matcher.terms(target, self, host)?,
        })
    }
}

pub(super) trait Matcher: Send + Sync {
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

pub struct Registry(pub(super) IndexMap<String, Registered>);

pub struct Registered {
    pub letter: Option<char>,
    pub origin: String,
    pub(super) matcher: Box<dyn Matcher>,
}
