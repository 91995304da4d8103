//! Ansible's host patterns, as ansible-core 2.19 evaluates them.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use indexmap::IndexSet;
use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_base::wording::count;
use tfleet_model::fleet::{ALL, Fleet, Host, UNGROUPED};

use super::evaluation::Matcher;
use super::nested::python_index;
use super::regex::Regex;
use super::target::{Explanation, Selection, Target};
use super::token::Token;
use super::{Evaluation, Reading};

pub struct ByPattern;

impl Matcher for ByPattern {
    fn readings(&self, _: Target) -> Vec<Reading> {
        vec![Reading::Group(None)]
    }

    fn select(&self, target: Target, scope: &Evaluation, _: &Selection) -> Result<Selection> {
        let terms = split(target.expression);
        if terms.is_empty() {
            bail!("the pattern has no term"; "`all` matches every host");
        }
        let has_plain_term = terms.iter().any(|term| !term.text.starts_with(['&', '!']));
        // Whatever their order, the plain terms are united first, and `&` and `!` then take hosts away.
        let mut united = if has_plain_term {
            scope.nobody()
        } else {
            scope.everyone()
        };
        let mut allowed = scope.everyone();
        for term in terms {
            let named = select_term(term.text, scope).map_err(|error| term.point_at(target.expression, error))?;
            match term.text.as_bytes()[0] {
                b'&' => allowed.intersect_with(&named),
                b'!' => allowed.difference_with(&named),
                _ => united.union_with(&named),
            }
        }
        Ok(&united & &allowed)
    }

    fn compared(&self, _: Target, scope: &Evaluation, host: &Host) -> Option<String> {
        Some(format!(
            "name = {}, groups = [{}]",
            host.name,
            scope.fleet.group_names(host).join(", ")
        ))
    }

    fn terms(&self, target: Target, scope: &Evaluation, host: usize) -> Result<Vec<Explanation>> {
        let mut explanations = Vec::new();
        for term in split(target.expression) {
            let is_named = hosts_of(scope.fleet, term.text)?.contains(&host);
            let matched = if term.text.starts_with('!') {
                !is_named
            } else {
                is_named
            };
            explanations.push(Explanation {
                term: term.text.to_owned(),
                matched,
                compared: None,
                terms: Vec::new(),
            });
        }
        Ok(explanations)
    }
}

/// Whether a pattern may name a host, given the host's name and those of its groups. A subscript depends on the others.
pub fn may_match_pattern(pattern: &str, names: &BTreeSet<&str>) -> bool {
    let terms = pattern.split(',').flat_map(|part| split(part.trim()));
    let (mut has_plain_term, mut is_named) = (false, false);
    for term in terms.map(|term| term.text) {
        let name = term.strip_prefix(['&', '!']).unwrap_or(term);
        let subscripted = split_subscript(name).map(|(name, _)| name);
        let matches = match name.strip_prefix('~').map(Regex::new) {
            Some(Ok(regex)) => names.iter().any(|it| regex.matches(it).unwrap_or(true)),
            Some(Err(_)) => return true,
            None => {
                names.contains(name)
                    || names
                        .iter()
                        .any(|it| Glob::new(subscripted.unwrap_or(name)).matches(it))
            }
        };
        match term.as_bytes()[0] {
            b'&' if !matches => return false,
            b'!' if matches && subscripted.is_none() => return false,
            b'&' | b'!' => {}
            _ => (has_plain_term, is_named) = (true, is_named || matches),
        }
    }
    is_named || !has_plain_term
}

/// Splits on commas, else on colons and spaces outside square brackets. An IPv6 address is one term.
fn split(pattern: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut start = 0;
    for end in separators(pattern).into_iter().chain([pattern.len()]) {
        let piece = pattern[start..end].trim_start();
        if !piece.is_empty() {
            tokens.push(Token {
                text: piece.trim_end(),
                offset: end - piece.len(),
            });
        }
        start = end + 1;
    }
    tokens
}

/// The offsets of the characters between terms.
fn separators(pattern: &str) -> Vec<usize> {
    if pattern.contains(',') || pattern.parse::<Ipv6Addr>().is_ok() {
        return pattern.match_indices(',').map(|(at, _)| at).collect();
    }
    let mut separators = Vec::new();
    let mut in_brackets = false;
    for (at, c) in pattern.char_indices() {
        match c {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            _ if !in_brackets && (c == ':' || c.is_ascii_whitespace()) => separators.push(at),
            _ => {}
        }
    }
    separators
}

fn select_term(term: &str, scope: &Evaluation) -> Result<Selection> {
    let hosts = hosts_of(scope.fleet, term)?;
    let name = term.trim_start_matches(['&', '!']);
    if hosts.is_empty() && !name.starts_with('~') && !scope.fleet.groups.contains_key(name) {
        scope.note_if_absent(name);
    }
    Ok(scope.only(hosts))
}

/// The hosts that one term names, in inventory order.
fn hosts_of(fleet: &Fleet, term: &str) -> Result<Vec<usize>> {
    if let Some(host) = fleet.hosts.get_index_of(term) {
        return Ok(vec![host]);
    }
    let term = term.strip_prefix(['&', '!']).unwrap_or(term);
    if term.is_empty() {
        bail!("a name is missing after this"; "add a group or a host");
    }
    if let Some(regex) = term.strip_prefix('~') {
        let regex = Regex::new(regex)?;
        return matching(fleet, Search::GroupsAndHosts, |name| regex.matches(name));
    }
    let Some((name, subscript)) = split_subscript(term) else {
        return matching_glob(fleet, term);
    };
    let hosts = matching_glob(fleet, name)?;
    if hosts.is_empty() {
        return Ok(hosts);
    }
    match subscript {
        Subscript::Range(first, last) => Ok(hosts.into_iter().take(last.saturating_add(1)).skip(first).collect()),
        Subscript::One(index) => match python_index(&hosts, index) {
            Some(&host) => Ok(vec![host]),
            None => {
                bail!("the subscript is out of range"; "`{name}` has {}, counted from 0", count(hosts.len(), "host"))
            }
        },
    }
}

enum Subscript {
    One(isize),
    /// Inclusive.
    Range(usize, usize),
}

fn split_subscript(term: &str) -> Option<(&str, Subscript)> {
    let (name, inside) = term.strip_suffix(']')?.rsplit_once('[')?;
    if name.is_empty() {
        return None;
    }
    if let Ok(index) = inside.parse() {
        return Some((name, Subscript::One(index)));
    }
    let (first, last) = inside.split_once([':', '-'])?;
    let first: usize = first.parse().ok()?;
    let last = if last.is_empty() {
        usize::MAX
    } else {
        last.parse().ok()?
    };
    // Ansible takes a range that ends at 0 for a single index.
    if last == 0 {
        return Some((name, Subscript::One(first.try_into().ok()?)));
    }
    Some((name, Subscript::Range(first, last)))
}

#[derive(Clone, Copy, PartialEq)]
enum Search {
    GroupsAndHosts,
    /// Hosts' names count only if no group matches.
    GroupsFirst,
}

fn matching_glob(fleet: &Fleet, pattern: &str) -> Result<Vec<usize>> {
    let is_plain = !Glob::has_wildcards(pattern) && !pattern.contains('.');
    let search = if is_plain {
        Search::GroupsFirst
    } else {
        Search::GroupsAndHosts
    };
    let glob = Glob::new(pattern);
    matching(fleet, search, |name| Ok(glob.matches(name)))
}

/// The hosts of the groups whose names pass `test`, and then the hosts whose own names do.
fn matching(fleet: &Fleet, search: Search, test: impl Fn(&str) -> Result<bool>) -> Result<Vec<usize>> {
    let mut hosts = Vec::new();
    let mut has_matched_group = false;
    let others = fleet
        .groups
        .keys()
        .map(|name| &**name)
        .filter(|name| !matches!(*name, ALL | UNGROUPED));
    for group in [ALL, UNGROUPED].into_iter().chain(others) {
        if test(group)? {
            has_matched_group = true;
            hosts.extend(members(fleet, group));
        }
    }
    if search == Search::GroupsAndHosts || !has_matched_group {
        for (index, name) in fleet.host_names().enumerate() {
            if test(name)? {
                hosts.push(index);
            }
        }
    }
    Ok(hosts)
}

fn members(fleet: &Fleet, group: &str) -> IndexSet<usize> {
    let everyone = 0..fleet.hosts.len();
    if group == ALL {
        return everyone.collect();
    }
    if group == UNGROUPED {
        return everyone.filter(|&index| fleet.hosts[index].is_ungrouped()).collect();
    }
    fleet.hosts_within(group).collect()
}
