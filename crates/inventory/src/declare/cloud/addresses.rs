//! A cloud machine's IP addresses, sorted by who can reach them.

use std::net::IpAddr;

use serde_json::Value;
use tfleet_base::json;
use tfleet_base::maps::QuickSet;
use tfleet_config::settings::AddressKind;
use tfleet_config::{MachineType, ValuePath};
use tfleet_model::fleet::unknown;

use super::joins::Lookup;
use super::path::is_inner_interface;

/// Each set has the best first.
#[derive(Default)]
pub struct Addresses {
    pub public: QuickSet<IpAddr>,
    pub private: QuickSet<IpAddr>,
    pub ipv6: QuickSet<IpAddr>,
    /// In a plan, each kind that the apply may add an address to, with the marker of that.
    undecided: Vec<(AddressKind, Value)>,
}

enum Found<'a> {
    Ip(IpAddr),
    Marker(&'a Value),
}

impl Addresses {
    pub(super) fn read(entry: &MachineType, lookup: Lookup) -> Self {
        let mut addresses = Self::default();
        for (paths, kind) in [
            (&entry.public, Some(AddressKind::Public)),
            (&entry.private, Some(AddressKind::Private)),
            (&entry.addresses, None),
        ] {
            for found in find(paths, lookup) {
                match found {
                    Found::Ip(ip) => addresses.add(ip, kind.unwrap_or_else(|| kind_by_range(ip))),
                    Found::Marker(marker) => addresses.leave_open(kind, marker),
                }
            }
        }
        addresses.pass_over_bridges();
        addresses
    }

    /// A guest may report its addresses without their interfaces. The usual bridges have the same on every machine.
    fn pass_over_bridges(&mut self) {
        if self.all().any(|ip| !is_usual_bridge(*ip)) {
            self.private.retain(|ip| !is_usual_bridge(*ip));
        }
    }

    fn leave_open(&mut self, kind: Option<AddressKind>, marker: &Value) {
        for each in [AddressKind::Public, AddressKind::Private, AddressKind::Ipv6] {
            if kind.is_none_or(|kind| kind == each) {
                self.undecided.push((each, marker.clone()));
            }
        }
    }

    /// The marker, if only the apply decides the addresses of one of these kinds.
    pub fn unknown_among(&self, kinds: &[AddressKind]) -> Option<&Value> {
        let (_, marker) = self.undecided.iter().find(|(kind, _)| kinds.contains(kind))?;
        Some(marker)
    }

    /// An IPv6 address counts as that under any key, and an IPv4 one keeps the kind that it was first found as.
    fn add(&mut self, ip: IpAddr, kind: AddressKind) {
        if self.public.contains(&ip) || self.private.contains(&ip) {
            return;
        }
        let set = match kind {
            _ if ip.is_ipv6() => &mut self.ipv6,
            AddressKind::Public => &mut self.public,
            _ => &mut self.private,
        };
        set.insert(ip);
    }

    pub fn all(&self) -> impl Iterator<Item = &IpAddr> {
        self.public.iter().chain(&self.private).chain(&self.ipv6)
    }

    /// The one to connect to.
    pub fn best(&self, order: &[AddressKind]) -> Option<Value> {
        order.iter().find_map(|&kind| {
            let known = match kind {
                AddressKind::Public => self.public.first(),
                AddressKind::Private => self.private.first(),
                AddressKind::Ipv6 => self.ipv6.first(),
            };
            let marker = self.unknown_among(&[kind]).cloned();
            marker.or(known.map(|ip| ip.to_string().into()))
        })
    }
}

fn find<'a>(paths: &'a Option<Vec<ValuePath>>, lookup: Lookup<'a>) -> Vec<Found<'a>> {
    let mut found = Vec::new();
    for path in paths.iter().flatten() {
        // A guest agent's list holds loopback too. In an attribute of its own, loopback was put there on purpose.
        let allows_loopback = !path.is_list();
        let first = found.len();
        found.extend(lookup.find(path, |value| {
            let ips = parse(value.as_str().unwrap_or_default()).into_iter();
            let usable = ips.filter(move |ip| allows_loopback || !ip.is_loopback());
            let marker = unknown::is_marker(value).then_some(Found::Marker(value));
            usable.map(Found::Ip).chain(marker)
        }));
        // A bridge has the first address of its network, so any other of the same list comes before it.
        found[first..]
            .sort_by_key(|it| matches!(it, Found::Ip(IpAddr::V4(v4)) if v4.is_private() && v4.octets()[3] <= 1));
    }
    found
}

/// The usable addresses in a value such as `192.0.2.1`, `[2001:db8::1]`, `192.0.2.1/24` or `ip=192.0.2.1/24,gw=…`.
fn parse(text: &str) -> Vec<IpAddr> {
    let mut ips = Vec::new();
    for part in text.split(',').map(str::trim) {
        let part = part
            .strip_prefix("ip=")
            .or_else(|| part.strip_prefix("ip6="))
            .unwrap_or(part);
        let without_mask = part.split_once('/').map_or(part, |(address, _)| address);
        if let Ok(ip) = without_mask.trim_matches(['[', ']']).parse()
            && is_usable(ip)
        {
            ips.push(ip);
        }
    }
    ips
}

fn is_usable(ip: IpAddr) -> bool {
    let is_link_local = match ip {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    };
    !is_link_local && !ip.is_unspecified()
}

/// Those of Docker, Podman, Flannel, LXC and libvirt.
fn is_usual_bridge(ip: IpAddr) -> bool {
    let IpAddr::V4(v4) = ip else { return false };
    matches!(
        v4.octets(),
        [172, 17..32, 0, 1] | [10, 88 | 89, _, 1] | [10, 42 | 244, _, 0 | 1] | [10, 0, 3, 1] | [192, 168, 122, 1]
    )
}

fn kind_by_range(ip: IpAddr) -> AddressKind {
    let IpAddr::V4(v4) = ip else { return AddressKind::Ipv6 };
    let is_carrier_grade_nat = matches!(v4.octets(), [100, 64..128, _, _]);
    if v4.is_private() || is_carrier_grade_nat {
        AddressKind::Private
    } else {
        AddressKind::Public
    }
}

/// Some types have a list of interface names and, parallel to it, lists of each one's addresses.
pub(super) fn blank_inner_interfaces(attributes: &mut Value, entry: &MachineType) {
    let Some(key) = &entry.interfaces else { return };
    let names = json::items(&attributes[key]).to_vec();
    let Value::Object(attributes) = attributes else { return };
    for by_interface in attributes.values_mut().filter_map(Value::as_array_mut) {
        if by_interface.len() != names.len() || !by_interface.iter().all(Value::is_array) {
            continue;
        }
        for (addresses, name) in by_interface.iter_mut().zip(&names) {
            if name.as_str().is_some_and(is_inner_interface) {
                *addresses = Value::Null;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Vec<String> {
        parse(text).iter().map(IpAddr::to_string).collect()
    }

    #[test]
    fn a_gateway_beside_an_address_is_not_the_machines() {
        assert_eq!(
            parsed("ip=192.0.2.1/24, gw=192.0.2.9, ip6=[2001:db8::1]/64"),
            ["192.0.2.1", "2001:db8::1"]
        );
    }

    #[test]
    fn link_local_and_unspecified_addresses_are_no_use() {
        assert_eq!(parsed("169.254.0.1, fe80::1, 0.0.0.0, ::, dhcp"), [""; 0]);
    }

    #[test]
    fn the_carrier_grade_range_is_private_from_end_to_end() {
        let is_private = |ip: &str| kind_by_range(ip.parse().unwrap()) == AddressKind::Private;
        assert!(is_private("100.64.0.0") && is_private("100.127.255.255"));
        assert!(!is_private("100.63.255.255") && !is_private("100.128.0.0"));
    }
}
