//! The matchers that look at a host's name or addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_base::{bail, json};
use tfleet_model::fleet::{Entry, Field, Host, Secrets};

use super::evaluation::Matcher;
use super::index::{IndexKey, Term};
use super::regex::Regex;
use super::target::{Selection, Target};
use super::{Evaluation, Reading};

pub struct ByGlob;
pub struct ByRegex;
pub struct ByList;
pub struct BySubnet;

fn name_of(host: &Host) -> Option<String> {
    Some(format!("name = {}", host.name))
}

impl Matcher for ByGlob {
    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        scope.note_if_absent(target.expression);
        let named = scope.fleet.hosts.get_index_of(target.expression);
        // The brackets in a name such as `aws_instance.web[0]` are no set. A host named `*` must not capture that glob.
        let is_only_a_name = named.is_some() && !target.expression.contains(['*', '?']);
        if is_only_a_name || !Glob::has_wildcards(target.expression) {
            return Ok(scope.only(named));
        }
        let glob = Glob::new(target.expression);
        let test = |host: &Host| Ok(*host.name == *target.expression || glob.matches(&host.name));
        let Some(index) = scope.index else {
            return scope.filter(among, test);
        };
        let term = Term {
            target,
            reading: None,
            keys: vec![IndexKey::of_glob(target.expression)],
        };
        let texts_of = |host: &Host| vec![host.name.to_string()];
        index.select(scope.fleet, term, texts_of, |hosts| scope.filter(hosts, test))
    }

    fn compared(&self, _: Target, _: &Evaluation, host: &Host) -> Option<String> {
        name_of(host)
    }
}

impl Matcher for ByRegex {
    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        let regex = Regex::new(target.expression)?;
        scope.filter(among, |host| regex.matches(&host.name))
    }

    fn compared(&self, _: Target, _: &Evaluation, host: &Host) -> Option<String> {
        name_of(host)
    }
}

impl Matcher for ByList {
    fn select(&self, target: Target, scope: &Evaluation, _: &Selection) -> Result<Selection> {
        let mut selection = scope.nobody();
        for name in target.expression.split(',').map(str::trim) {
            match scope.fleet.hosts.get_index_of(name) {
                Some(index) => selection.insert(index),
                None => scope.note_if_absent(name),
            }
        }
        Ok(selection)
    }

    fn compared(&self, _: Target, _: &Evaluation, host: &Host) -> Option<String> {
        name_of(host)
    }
}

impl Matcher for BySubnet {
    fn readings(&self, _: Target) -> Vec<Reading> {
        let fact = |key: &str| Reading::Fact(Some(key.to_owned()));
        vec![Reading::Address, fact("ipv4"), fact("ipv6")]
    }

    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        let network = network(target.expression)?;
        scope.filter(among, |host| {
            Ok(addresses(host).any(|entry| has_address_in(network, &entry.value)))
        })
    }

    fn compared(&self, _: Target, _: &Evaluation, host: &Host) -> Option<String> {
        let mut shown = Vec::new();
        for entry in addresses(host) {
            shown.push(format!("{} = {}", entry.key, entry.shown(Secrets::Masked)));
        }
        Some(if shown.is_empty() {
            "no address".to_owned()
        } else {
            shown.join(", ")
        })
    }
}

fn addresses(host: &Host) -> impl Iterator<Item = &Entry> {
    [
        host.field(Field::Address),
        host.facts.get("ipv4"),
        host.facts.get("ipv6"),
    ]
    .into_iter()
    .flatten()
}

/// `value` is one address or a list of them.
fn has_address_in(network: IpNet, value: &Value) -> bool {
    let mut texts = json::one_or_many(value).iter().filter_map(Value::as_str);
    texts.any(|text| text.parse().is_ok_and(|ip: IpAddr| network.contains(&ip)))
}

/// An address, or a network with a prefix length or a mask, as Python's `ipaddress` reads them.
fn network(text: &str) -> Result<IpNet> {
    let Some(network) = parse_network(text) else {
        bail!("`{text}` is not an address or a network"; "write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32");
    };
    if network != network.trunc() {
        bail!("`{text}` has host bits set"; "did you mean {}?", network.trunc());
    }
    Ok(network)
}

fn parse_network(text: &str) -> Option<IpNet> {
    let Some((address, mask)) = text.split_once('/') else {
        return Some(IpNet::from(text.parse::<IpAddr>().ok()?));
    };
    match text.parse() {
        Ok(with_prefix_length) => Some(with_prefix_length),
        Err(_) => IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok(),
    }
}
