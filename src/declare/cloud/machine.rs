//! One cloud machine: the few attributes that its type's entry names, and the host that they make.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::path::{
    Index, Path, {self},
};
use super::{MachineType, Table};
use crate::base::error::Result;
use crate::base::limits;
use crate::base::secret::MASK;
use crate::config::settings::AddressKind;
use crate::declare::identity;
use crate::fleet::{Entry, Field, Host, Origin};
use crate::state::{Instance, Resource, address};

/// Below a declaration, so that a declared host of the same name wins.
const PRIORITY: i32 = 20;
/// A login that the cloud suggests also ranks below the defaults in `tfleet.toml`.
const HINT_PRIORITY: i32 = i32::MIN;

pub struct Machine<'a> {
    pub resource: &'a Resource<'a>,
    pub instance: &'a Instance<'a>,
    /// The resource's address.
    pub address: String,
    pub name: Option<String>,
    pub fingerprint: Option<String>,
    pub public: IndexSet<IpAddr>,
    pub private: IndexSet<IpAddr>,
    pub ipv6: IndexSet<IpAddr>,
    /// A tag without a value has the empty one.
    pub tags: Map<String, Value>,
    zone: Option<String>,
    login: Vec<(Field, Value)>,
}

impl<'a> Machine<'a> {
    pub(super) fn read(
        resource: &'a Resource,
        instance: &'a Instance,
        mut attributes: Value,
        table: &Table,
        index: &Index,
    ) -> Result<Self> {
        let entry = &table.types[&*resource.kind];
        blank_inner_interfaces(&mut attributes, entry);
        let masked = instance.marks()?.masked(&attributes);
        let text = |path: &Option<Path>| path.as_ref()?.text(&masked, index).filter(|text| text != MASK);
        let login = [(Field::User, &entry.user), (Field::Port, &entry.port)]
            .into_iter()
            .filter_map(|(field, path)| Some((field, field.normalize(text(path)?.into()).ok()??)));
        let mut machine = Self {
            resource,
            instance,
            address: resource.address_of(instance),
            name: text(&table.name).or_else(|| text(&entry.name)),
            fingerprint: identity::of_attributes(&attributes),
            public: IndexSet::new(),
            private: IndexSet::new(),
            ipv6: IndexSet::new(),
            tags: tags(entry, &masked, index),
            zone: text(&entry.zone),
            login: login.collect(),
        };
        for (paths, is_public) in [(&entry.public, Some(true)), (&entry.private, Some(false)), (&entry.addresses, None)]
        {
            for path in paths.iter().flatten() {
                // A guest agent's list holds loopback too.
                // In an attribute of its own, loopback was put there on purpose.
                let keep_loopback = !path.is_list();
                let usable = |value| addresses(value).filter(move |ip| keep_loopback || !ip.is_loopback());
                path.find(&attributes, index, usable).into_iter().for_each(|ip| machine.add(ip, is_public));
            }
        }
        Ok(machine)
    }

    /// The family comes from the value, and the role from the attribute where that tells it.
    fn add(&mut self, ip: IpAddr, is_public: Option<bool>) {
        match ip {
            _ if self.public.contains(&ip) || self.private.contains(&ip) => false,
            IpAddr::V6(_) => self.ipv6.insert(ip),
            IpAddr::V4(v4) if is_public.unwrap_or(!is_private(v4)) => self.public.insert(ip),
            IpAddr::V4(_) => self.private.insert(ip),
        };
    }

    pub fn ips(&self) -> impl Iterator<Item = &IpAddr> {
        self.public.iter().chain(&self.private).chain(&self.ipv6)
    }

    pub(super) fn host(&self, name: &str, order: &[AddressKind], source: &Arc<str>) -> Host {
        let origin = Origin::new(source, self.address.clone());
        let mut host = Host::new(name, &origin);
        (host.discovered, host.machine) = (true, Vec::from_iter(self.fingerprint.clone()));
        let chosen = order.iter().find_map(|kind| match kind {
            AddressKind::Public => self.public.first(),
            AddressKind::Private => self.private.first(),
            AddressKind::Ipv6 => self.ipv6.first(),
        });
        host.connection.extend(chosen.map(|ip| Entry::new(Field::Address.name(), json!(ip), &origin, PRIORITY)));
        host.connection
            .extend(self.login.iter().map(|(f, value)| Entry::new(f.name(), value.clone(), &origin, HINT_PRIORITY)));

        let Resource { kind, module, name, .. } = self.resource;
        let facts = [
            ("type", json!(kind)),
            ("resource", json!(self.address)),
            ("module", json!(Some(module).filter(|module| !module.is_empty()))),
            ("zone", json!(self.zone)),
            ("tainted", json!(self.instance.is_tainted.then_some(true))),
            ("public_ipv4", json!(self.public)),
            ("private_ipv4", json!(self.private)),
            ("ipv4", json!(self.public.union(&self.private).collect::<Vec<_>>())),
            ("ipv6", json!(self.ipv6)),
            ("tags", self.tags.clone().into()),
        ];
        let facts = facts.into_iter().filter(|(_, value)| !value.is_null());
        host.facts.extend(facts.map(|(key, value)| Entry::new(key, value, &origin, PRIORITY)));

        let modules = address::module_segments(module).into_iter().take(limits::GROUP_DEPTH).scan(
            "module".to_owned(),
            |path, step| {
                *path += &format!("_{}", step.name);
                Some(path.clone())
            },
        );
        let tags = self.tags.iter().filter(|(_, value)| *value != MASK).map(|(key, value)| match path::text(value) {
            Some(value) => format!("tag_{key}_{value}"),
            None => format!("tag_{key}"),
        });
        for group in [name.to_string(), format!("type_{kind}")].into_iter().chain(modules).chain(tags) {
            host.join(&group_name(&group), &origin);
        }
        host
    }
}

/// A name that Ansible accepts for a group without a warning.
pub fn group_name(text: &str) -> String {
    let name: String = text.chars().take(120).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if name.starts_with(|c: char| c.is_ascii_digit()) || name == "_meta" { format!("_{name}") } else { name }
}

fn is_private(ip: Ipv4Addr) -> bool {
    let is_shared = ip.octets()[0] == 100 && (64..128).contains(&ip.octets()[1]);
    ip.is_private() || is_shared
}

/// The usable addresses in a value such as `192.0.2.1`, `[2001:db8::1]`, `192.0.2.1/24` or `ip=192.0.2.1/24,gw=…`.
fn addresses(value: &Value) -> impl Iterator<Item = IpAddr> {
    let parts = value.as_str().unwrap_or_default().split(',').map(str::trim);
    let bare = parts.map(|part| part.strip_prefix("ip=").or_else(|| part.strip_prefix("ip6=")).unwrap_or(part));
    bare.filter_map(|part| part.split('/').next()?.trim_matches(['[', ']']).parse().ok()).filter(|ip: &IpAddr| match ip
    {
        IpAddr::V4(v4) => !(v4.is_link_local() || v4.is_unspecified()),
        IpAddr::V6(v6) => !(v6.is_unicast_link_local() || v6.is_unspecified()),
    })
}

fn blank_inner_interfaces(attributes: &mut Value, entry: &MachineType) {
    let names = entry.interfaces.as_ref().and_then(|key| attributes[key].as_array()).into_iter().flatten();
    let inner: Vec<bool> = names.map(|name| name.as_str().is_some_and(path::is_inner_interface)).collect();
    let lists = attributes.as_object_mut().into_iter().flat_map(Map::values_mut).filter_map(Value::as_array_mut);
    for list in lists.filter(|list| list.len() == inner.len() && list.iter().all(Value::is_array)) {
        list.iter_mut().zip(&inner).filter(|(_, inner)| **inner).for_each(|(addresses, _)| *addresses = Value::Null);
    }
}

fn tags(entry: &MachineType, attributes: &Value, index: &Index) -> Map<String, Value> {
    let bare = |tag: &str| (tag.trim().to_owned(), json!(""));
    let read = |value: &Value| -> Vec<(String, Value)> {
        match value {
            Value::Object(map) => {
                map.iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k.clone(), v.clone())).collect()
            }
            Value::Array(list) => list.iter().filter_map(Value::as_str).map(bare).collect(),
            Value::String(text) if !text.is_empty() => text.split([';', ',']).map(bare).collect(),
            _ => Vec::new(),
        }
    };
    let mut tags: Vec<_> = entry.tags.iter().flatten().flat_map(|path| path.find(attributes, index, read)).collect();
    if let Some(pairs) = &entry.tag_pairs {
        for pair in pairs.each.find(attributes, index, Some) {
            match (pairs.key.text(pair, index), pairs.value.text(pair, index)) {
                (Some(key), value) => tags.push((key, value.unwrap_or_default().into())),
                (None, value) => tags.extend(value.as_deref().map(bare)),
            }
        }
    }
    let prefix = entry.tag_prefix.as_deref().unwrap_or_default();
    let tags = tags.into_iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.to_owned(), value)));
    // LXD keeps cloud-init's user data, secrets and all, among the `user.*` keys.
    tags.filter(|(key, _)| {
        !matches!(key.as_str(), "" | MASK | "user-data" | "vendor-data" | "meta-data" | "network-config" | "admin_pass")
    })
    .collect()
}
