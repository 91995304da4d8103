//! Nodegroups. Each is evaluated as a whole, where Salt pastes it into a compound without brackets.

use tfleet_base::error::{At, Error, Result};
use tfleet_base::glob::Glob;
use tfleet_base::{bail, limits};
use tfleet_model::fleet::{ALL, Host, Members, Nodegroup, UNGROUPED};

use super::evaluation::Matcher;
use super::target::{Explanation, Selection, Target};
use super::token::looks_compound;
use super::{Evaluation, Reading};

/// As many of the longest names, with their commas, as one target can hold.
const NAMES_IN_ONE_LIST: usize = limits::TARGET_BYTES / (limits::NAME_BYTES + 1);

pub struct ByNodegroup;

impl Matcher for ByNodegroup {
    fn readings(&self, target: Target) -> Vec<Reading> {
        vec![Reading::Group(Some(target.expression.to_owned()))]
    }

    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        let name = target.expression;
        match scope.fleet.nodegroups.get(name) {
            Some(nodegroup) => select_nodegroup(name, nodegroup, scope, among),
            None => select_group(name, scope, among),
        }
    }

    fn compared(&self, target: Target, scope: &Evaluation, host: &Host) -> Option<String> {
        if scope.fleet.nodegroups.contains_key(target.expression) {
            return None;
        }
        Some(format!("groups = [{}]", scope.fleet.group_names(host).join(", ")))
    }

    fn terms(&self, target: Target, scope: &Evaluation, host: usize) -> Result<Vec<Explanation>> {
        let mut explanations = Vec::new();
        if let Some(nodegroup) = scope.fleet.nodegroups.get(target.expression) {
            for (matcher, expression) in parts(&nodegroup.members) {
                let term = format!("{matcher} {expression}");
                explanations.push(scope.explain(Target::new(matcher, &expression), term, host)?);
            }
        }
        Ok(explanations)
    }
}

fn select_group(name: &str, scope: &Evaluation, among: &Selection) -> Result<Selection> {
    if name == UNGROUPED {
        return scope.filter(among, |host| Ok(host.is_ungrouped()));
    }
    if name == ALL {
        return Ok(scope.everyone());
    }
    if scope.fleet.groups.contains_key(name) {
        return Ok(scope.only(scope.fleet.hosts_within(name)));
    }
    if !scope.allows_absent_groups {
        return Err(Error::unknown(
            "nodegroup or group",
            name,
            scope.fleet.group_and_nodegroup_names(),
        ));
    }
    scope.absent_groups.borrow_mut().push(name.to_owned());
    Ok(scope.nobody())
}

fn select_nodegroup(name: &str, nodegroup: &Nodegroup, scope: &Evaluation, among: &Selection) -> Result<Selection> {
    let open = scope.open_nodegroups.borrow().clone();
    if open.iter().any(|outer| outer == name) {
        bail!("the nodegroups form a cycle: {} -> {name}", open.join(" -> "); "make one of them not name the next");
    }
    if open.len() >= limits::GROUP_DEPTH {
        bail!("nodegroups nest deeper than the limit of {}", limits::GROUP_DEPTH; "flatten them");
    }
    scope.open_nodegroups.borrow_mut().push(name.to_owned());
    let mut selection = scope.nobody();
    for (matcher, expression) in parts(&nodegroup.members) {
        let mut part = scope.select(Target::new(matcher, &expression), among);
        // The outermost place is enough to find the way in.
        if open.is_empty() {
            part = part.at(&nodegroup.origin);
        }
        selection.union_with(&part?);
    }
    scope.open_nodegroups.borrow_mut().pop();
    Ok(selection)
}

/// The matchers and expressions whose union is the nodegroup. As in Salt, a list may be the words of a compound.
fn parts(members: &Members) -> Vec<(&'static str, String)> {
    match members {
        Members::Target(target) => vec![("compound", target.clone())],
        Members::Names(words) if words.iter().any(|word| looks_compound(word)) => vec![("compound", words.join(" "))],
        Members::Names(names) => {
            let (globs, plain): (Vec<_>, Vec<_>) = names.iter().cloned().partition(|name| Glob::has_wildcards(name));
            let mut parts = Vec::new();
            for names in plain.chunks(NAMES_IN_ONE_LIST) {
                parts.push(("list", names.join(",")));
            }
            for glob in globs {
                parts.push(("glob", glob));
            }
            parts
        }
    }
}
