//! Ansible's host patterns, as ansible-core 2.19 evaluates them.

use std::collections::VecDeque;
use std::net::Ipv6Addr;

use indexmap::IndexSet;

use super::compound::Token;
use super::regex::Regex;
use super::{Aspects, Matcher, Scope, Selection, Target, Verdict};
use crate::base::error::{Result, bail};
use crate::base::glob::Glob;
use crate::base::wording;
use crate::fleet::{ALL, Fleet, Host, UNGROUPED};

pub struct ByPattern;

impl Matcher for ByPattern {
    fn aspects(&self) -> Aspects {
        Aspects { groups: true, ..Aspects::NAMES }
    }

    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let terms = split(target.expression);
        if terms.is_empty() {
            bail!("the pattern has no term"; "`all` matches every host");
        }
        let has_plain_term = terms.iter().any(|term| !term.text.starts_with(['&', '!']));
        let (mut united, mut allowed) = (vec![!has_plain_term; among.len()], vec![true; among.len()]);
        for term in terms {
            let mut named = vec![false; among.len()];
            let hosts = hosts_of(scope.fleet, term.text).map_err(|error| term.blame(target.expression, error))?;
            let name = term.text.trim_start_matches(['&', '!']);
            if hosts.is_empty() && !name.starts_with('~') && !scope.fleet.groups.contains_key(name) {
                scope.note_if_absent(name);
            }
            hosts.into_iter().for_each(|host| named[host] = true);
            for (host, named) in named.into_iter().enumerate() {
                match term.text.as_bytes()[0] {
                    b'&' => allowed[host] &= named,
                    b'!' => allowed[host] &= !named,
                    _ => united[host] |= named,
                }
            }
        }
        Ok(united.into_iter().zip(allowed).map(|(united, allowed)| united && allowed).collect())
    }

    fn compared(&self, _: Target, scope: &Scope, host: &Host) -> Option<String> {
        Some(format!("name = {}, groups = [{}]", host.name, scope.fleet.group_names(host).join(", ")))
    }

    fn terms(&self, target: Target, scope: &Scope, host: usize) -> Result<Vec<Verdict>> {
        let verdict = |term: Token| {
            let matched = hosts_of(scope.fleet, term.text)?.contains(&host) != term.text.starts_with('!');
            Ok(Verdict { term: term.text.to_owned(), matched, compared: None, terms: Vec::new() })
        };
        split(target.expression).into_iter().map(verdict).collect()
    }
}

/// Splits on commas, else on colons and spaces outside square brackets. An IPv6 address is one term.
fn split(pattern: &str) -> Vec<Token<'_>> {
    let (has_commas, is_address) = (pattern.contains(','), pattern.parse::<Ipv6Addr>().is_ok());
    let mut in_brackets = false;
    let is_separator = |c: char| {
        in_brackets = c == '[' || in_brackets && c != ']';
        if has_commas { c == ',' } else { !is_address && !in_brackets && (c == ':' || c.is_ascii_whitespace()) }
    };
    let mut offset = 0;
    let token = |piece: &'_ str| {
        let start = offset + piece.len() - piece.trim_start().len();
        offset += piece.len() + 1;
        Token { text: &pattern[start..start + piece.trim().len()], offset: start }
    };
    pattern.split(is_separator).map(token).filter(|token| !token.text.is_empty()).collect()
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
        let regex = Regex::new(regex, false)?;
        return matching(fleet, true, |name| regex.matches(name));
    }
    let (name, subscript) = subscript(term).map_or((term, None), |(name, subscript)| (name, Some(subscript)));
    let glob = Glob::new(name);
    let hosts: Vec<usize> = matching(fleet, name.contains(['.', '?', '*', '[']), |name| Ok(glob.matches(name)))?;
    match subscript.filter(|_| !hosts.is_empty()) {
        None => Ok(hosts),
        Some(Subscript::Range(first, last)) => Ok(hosts.into_iter().take(last.saturating_add(1)).skip(first).collect()),
        Some(Subscript::One(index)) => {
            let index = if index < 0 { hosts.len().checked_add_signed(index) } else { Some(index.unsigned_abs()) };
            match index.and_then(|index| hosts.get(index)) {
                Some(&host) => Ok(vec![host]),
                None => {
                    bail!("the subscript is out of range";
                        "`{name}` has {}, counted from 0", wording::count(hosts.len(), "host"))
                }
            }
        }
    }
}

enum Subscript {
    One(isize),
    /// Inclusive.
    Range(usize, usize),
}

fn subscript(term: &str) -> Option<(&str, Subscript)> {
    let (name, inside) = term.strip_suffix(']')?.rsplit_once('[').filter(|(name, _)| !name.is_empty())?;
    if let Ok(index) = inside.parse() {
        return Some((name, Subscript::One(index)));
    }
    let (first, last) = inside.split_once([':', '-'])?;
    let (first, last): (usize, usize) =
        (first.parse().ok()?, if last.is_empty() { usize::MAX } else { last.parse().ok()? });
    // Ansible takes an end of 0 for no end.
    Some((name, if last == 0 { Subscript::One(first.try_into().ok()?) } else { Subscript::Range(first, last) }))
}

/// The hosts of the groups that pass `test`; then, if there is no such group or `also_hosts`, the hosts that pass.
fn matching(fleet: &Fleet, also_hosts: bool, test: impl Fn(&str) -> Result<bool>) -> Result<Vec<usize>> {
    let (mut hosts, mut any_group) = (Vec::new(), false);
    let others = fleet.groups.keys().map(|name| &**name).filter(|name| !matches!(*name, ALL | UNGROUPED));
    for group in [ALL, UNGROUPED].into_iter().chain(others) {
        if test(group)? {
            any_group = true;
            hosts.extend(members(fleet, group));
        }
    }
    for (index, name) in fleet.hosts.keys().enumerate().filter(|_| also_hosts || !any_group) {
        hosts.extend(test(name)?.then_some(index));
    }
    Ok(hosts)
}

/// A group's own hosts, then its children's, level by level.
fn members(fleet: &Fleet, group: &str) -> IndexSet<usize> {
    let everyone = 0..fleet.hosts.len();
    match group {
        ALL => everyone.collect(),
        UNGROUPED => everyone.filter(|&i| fleet.hosts[i].is_ungrouped()).collect(),
        _ => {
            let (mut seen, mut pending, mut hosts) =
                (IndexSet::from([group]), VecDeque::from([group]), IndexSet::new());
            while let Some(name) = pending.pop_front() {
                let group = &fleet.groups[name];
                hosts.extend(&group.members);
                pending.extend(group.child_names().into_iter().filter(|child| seen.insert(child)));
            }
            hosts
        }
    }
}
