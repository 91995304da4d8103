//! The matchers that look at a host's name or addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::regex::Regex;
use super::{Aspects, Matcher, Scope, Selection, Target};
use crate::base::error::{Result, error};
use crate::base::glob::Glob;
use crate::fleet::{Entry, Field, Host};

pub struct ByGlob;
pub struct ByRegex;
pub struct ByList;
pub struct BySubnet;

fn name_of(host: &Host) -> Option<String> {
    Some(format!("name = {}", host.name))
}

impl Matcher for ByGlob {
    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        scope.note_if_absent(target.expression);
        let glob = Glob::new(target.expression);
        scope.filter(among, |host| Ok(glob.matches(&host.name)))
    }

    fn compared(&self, _: Target, _: &Scope, host: &Host) -> Option<String> {
        name_of(host)
    }
}

impl Matcher for ByRegex {
    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let regex = Regex::new(target.expression, false)?;
        scope.filter(among, |host| regex.matches(&host.name))
    }

    fn compared(&self, _: Target, _: &Scope, host: &Host) -> Option<String> {
        name_of(host)
    }
}

impl Matcher for ByList {
    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let mut selection = vec![false; among.len()];
        for name in target.expression.split(',').map(str::trim) {
            match scope.fleet.hosts.get_index_of(name) {
                Some(index) => selection[index] = true,
                None => scope.note_if_absent(name),
            }
        }
        Ok(selection)
    }

    fn compared(&self, _: Target, _: &Scope, host: &Host) -> Option<String> {
        name_of(host)
    }
}

impl Matcher for BySubnet {
    fn aspects(&self) -> Aspects {
        Aspects { addresses: true, facts: true, ..Aspects::NAMES }
    }

    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let network = network(target.expression)?;
        let inside = |value: &Value| {
            value.as_str().and_then(|text| text.parse().ok()).is_some_and(|ip: IpAddr| network.contains(&ip))
        };
        let holds =
            |entry: &Entry| entry.value.as_array().map_or_else(|| inside(&entry.value), |list| list.iter().any(inside));
        scope.filter(among, |host| Ok(addresses(host).any(holds)))
    }

    fn compared(&self, _: Target, _: &Scope, host: &Host) -> Option<String> {
        let shown: Vec<_> = addresses(host).map(|entry| format!("{} = {}", entry.key, entry.shown(false))).collect();
        Some(if shown.is_empty() { "no address".to_owned() } else { shown.join(", ") })
    }
}

fn addresses(host: &Host) -> impl Iterator<Item = &Entry> {
    host.field(Field::Address).into_iter().chain(["ipv4", "ipv6"].into_iter().filter_map(|fact| host.facts.get(fact)))
}

/// An address, or a network with a prefix length or a mask, as Python's `ipaddress` reads them.
fn network(text: &str) -> Result<IpNet> {
    let parsed = match text.split_once('/') {
        None => text.parse::<IpAddr>().ok().map(IpNet::from),
        Some((address, mask)) => {
            text.parse().ok().or_else(|| IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok())
        }
    };
    match parsed {
        Some(network) if network == network.trunc() => Ok(network),
        Some(network) => Err(error!("`{text}` has host bits set"; "did you mean {}?", network.trunc())),
        None => Err(
            error!("`{text}` is not an address or a network"; "write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32"),
        ),
    }
}
