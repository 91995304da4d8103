//! Which of the fleet's values are secrets, and where they turn up.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Entry, Export, Field, Fleet, Host, Layers, Sensitivity};
use crate::base::json;
use crate::base::redactor::Redactor;

/// A marked value of this length is still looked for inside its own host's exports, where a miss would publish it.
const SHORTEST_EXPORTED_SECRET: usize = 4;

impl Fleet {
    fn sensitive_entries(&self) -> impl Iterator<Item = &Entry> {
        let of_hosts = self.hosts.values().flat_map(|host| [&host.connection, &host.roster, &host.facts, &host.vars]);
        let of_groups = self.groups.values().map(|group| &group.vars);
        let targeted = self.targeted.iter().map(|targeted| &targeted.vars);
        of_hosts.chain(of_groups).chain(targeted).flat_map(Layers::entries).filter(|entry| entry.is_sensitive())
    }

    pub fn has_secrets(&self) -> bool {
        self.sensitive_entries().next().is_some()
            || self.exports.iter().any(|export| export.has_sensitive_title || !export.sensitive.is_empty())
    }

    pub fn redactor(&self) -> Redactor {
        let mut secrets = BTreeSet::new();
        for entry in self.sensitive_entries() {
            secrets.extend(json::strings_in(&entry.value));
        }
        for export in &self.exports {
            let parameters = export.sensitive.iter().filter_map(|name| export.parameters.get(name));
            secrets.extend(parameters.flat_map(json::strings_in));
            if export.has_sensitive_title {
                secrets.insert(&export.title);
            }
        }
        // Names and addresses are shown in any case, and a report without them is no use.
        for host in self.hosts.values() {
            secrets.remove(&*host.name);
            if let Some(address) = host.field(Field::Address).filter(|address| !address.is_sensitive()) {
                secrets.remove(address.value.as_str().unwrap_or_default());
            }
        }
        Redactor::new(secrets)
    }

    /// Marks the parts of an export that hold one of the fleet's secrets. Puppet gets vars and facts as plain
    /// values, so it cannot say.
    pub fn mark_secrets(&self, export: &mut Export, redactor: &Redactor) {
        let exporter = export.from.as_deref().and_then(|name| self.hosts.get(name));
        let marked = exporter.map(|host| self.marked_values(host)).unwrap_or_default();
        let holds_secret = |value: &Value| {
            leaves(value).iter().any(|leaf| {
                leaf.as_str().is_some_and(|text| redactor.finds_secret(text))
                    || marked.iter().any(|secret| shows(leaf, secret))
            })
        };
        export.has_sensitive_title |= holds_secret(&export.title.as_str().into());
        for (name, value) in &export.parameters {
            if holds_secret(value) && !export.sensitive.contains(name) {
                export.sensitive.push(name.clone());
            }
        }
    }

    /// The texts and numbers in a host's vars and facts that Terraform itself marks.
    fn marked_values(&self, host: &Host) -> Vec<Value> {
        let entries = self.vars(host).into_iter().chain(host.facts.winners());
        let marked = entries.filter(|entry| entry.sensitivity == Sensitivity::Marked);
        marked.flat_map(|entry| leaves(&entry.value)).filter(|leaf| leaf != &*host.name).collect()
    }
}

/// The numbers and non-empty texts in a value, at any depth.
fn leaves(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(list) => list.iter().flat_map(leaves).collect(),
        Value::Object(map) => map.values().flat_map(leaves).collect(),
        Value::String(text) if !text.is_empty() => vec![value.clone()],
        Value::Number(_) => vec![value.clone()],
        _ => Vec::new(),
    }
}

/// Whether `leaf` is the secret, or spells it out.
fn shows(leaf: &Value, secret: &Value) -> bool {
    let leaf = json::unquoted(leaf);
    let secret = json::unquoted(secret);
    leaf == secret || secret.len() >= SHORTEST_EXPORTED_SECRET && leaf.contains(&secret)
}
