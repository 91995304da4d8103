//! Hides the fleet's secrets in text that other programs wrote, such as a compile error or a step's log.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Entry, Fleet, Layers};
use crate::text;

/// What a person sees in place of a sensitive value.
pub const MASK: &str = "(sensitive)";

/// Shorter text, such as `80` or `true`, would be found all over a log.
const SHORTEST_SECRET: usize = 6;

#[derive(Default)]
pub struct Redactor {
    /// Longest first, so that a secret that holds another is hidden whole.
    secrets: Vec<String>,
}

impl Fleet {
    fn sensitive_entries(&self) -> impl Iterator<Item = &Entry> {
        let of_hosts = self.hosts.values().flat_map(|host| [&host.connection, &host.roster, &host.facts, &host.vars]);
        let shared = self.groups.values().map(|g| &g.vars).chain(self.targeted.iter().map(|t| &t.vars));
        of_hosts.chain(shared).flat_map(Layers::entries).filter(|entry| entry.is_sensitive())
    }

    pub fn has_secrets(&self) -> bool {
        self.sensitive_entries().next().is_some() || self.exports.iter().any(|export| !export.sensitive.is_empty())
    }

    pub fn redactor(&self) -> Redactor {
        let exported = self.exports.iter().flat_map(|e| e.sensitive.iter().filter_map(|name| e.parameters.get(name)));
        let texts = self.sensitive_entries().map(|entry| &entry.value).chain(exported).flat_map(text::within);
        // Output is hidden a line at a time.
        let mut secrets: BTreeSet<&str> = texts.flat_map(str::lines).filter(|l| l.len() >= SHORTEST_SECRET).collect();
        // Names and addresses are shown in any case, and a report without them is no use.
        for host in self.hosts.values() {
            secrets.remove(&*host.name);
            if let Some(address) = host.field(super::Field::Address).filter(|address| !address.is_sensitive()) {
                secrets.remove(address.value.as_str().unwrap_or_default());
            }
        }
        let mut secrets = Vec::from_iter(secrets.into_iter().map(str::to_owned));
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Redactor { secrets }
    }
}

impl Redactor {
    pub fn text(&self, text: &str) -> String {
        let found = self.secrets.iter().filter(|secret| text.contains(*secret));
        found.fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    /// Hides the secrets in a value, and whatever Puppet wrapped as `Sensitive`.
    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Object(map) if map.get("__ptype").is_some_and(|kind| kind == "Sensitive") => *value = MASK.into(),
            Value::Object(map) => map.values_mut().for_each(|item| self.value(item)),
            Value::Array(list) => list.iter_mut().for_each(|item| self.value(item)),
            _ => {}
        }
    }
}
