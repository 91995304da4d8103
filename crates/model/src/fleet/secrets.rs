//! Which of the fleet's values are secrets, and where they turn up.

use std::collections::BTreeSet;

use serde_json::Value;
use tfleet_base::json::{
    leaves, {self},
};
use tfleet_base::redactor::Redactor;

use super::{Entry, Export, Field, Fleet, Host, Layers, Sensitivity};

/// A marked value of this length is still looked for inside its own host's exports, where a miss would publish it.
const SHORTEST_EXPORTED_SECRET: usize = 4;

impl Fleet {
    fn sensitive_entries(&self) -> impl Iterator<Item = &Entry> {
        let of_hosts = self
            .hosts
            .values()
            .flat_map(|host| [&host.connection, &host.roster, &host.facts, &host.vars]);
        let of_groups = self.groups.values().map(|group| &group.vars);
        let targeted = self.targeted.iter().map(|targeted| &targeted.vars);
        let other_logins = self
            .logins
            .values()
            .flat_map(|login| login.others.iter().flat_map(|it| it.all()));
        of_hosts
            .chain(of_groups)
            .chain(targeted)
            .chain(
                self.logins
                    .values()
                    .chain(other_logins)
                    .map(|login| &login.host.connection),
            )
            .flat_map(Layers::entries)
            .filter(|entry| entry.is_sensitive())
    }

    pub fn has_secrets(&self) -> bool {
        self.sensitive_entries().next().is_some()
            || self
                .exports
                .iter()
                .any(|export| export.has_sensitive_title || !export.sensitive.is_empty())
    }

    pub fn redactor(&self) -> Redactor {
        let mut secrets = BTreeSet::new();
        for entry in self.sensitive_entries() {
            secrets.extend(leaves(&entry.value).into_iter().map(json::unquoted));
        }
        for export in &self.exports {
            let parameters = export.sensitive.iter().filter_map(|name| export.parameters.get(name));
            secrets.extend(parameters.flat_map(leaves).map(json::unquoted));
            if export.has_sensitive_title {
                secrets.insert(export.title.clone());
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
        export.has_sensitive_title |= holds_secret(&export.title.as_str().into(), redactor, &marked);
        for (name, value) in &export.parameters {
            if holds_secret(value, redactor, &marked) && !export.sensitive.contains(name) {
                export.sensitive.push(name.clone());
            }
        }
    }

    /// The texts and numbers in a host's vars and facts that Terraform itself marks.
    fn marked_values(&self, host: &Host) -> Vec<Value> {
        let entries = self.vars(host).into_iter().chain(host.facts.winners());
        let marked = entries.filter(|entry| entry.sensitivity == Sensitivity::Marked);
        marked
            .flat_map(|entry| leaves(&entry.value))
            .filter(|leaf| **leaf != *host.name)
            .cloned()
            .collect()
    }
}

/// `marked` are the exporter's own secrets, of which the redactor knows only the longer texts.
fn holds_secret(value: &Value, redactor: &Redactor, marked: &[Value]) -> bool {
    leaves(value).iter().any(|leaf| {
        leaf.as_str().is_some_and(|text| redactor.finds_secret(text)) || marked.iter().any(|secret| shows(leaf, secret))
    })
}

/// Whether `leaf` is the secret, or spells it out.
fn shows(leaf: &Value, secret: &Value) -> bool {
    let leaf = json::unquoted(leaf);
    let secret = json::unquoted(secret);
    leaf == secret || secret.len() >= SHORTEST_EXPORTED_SECRET && leaf.contains(&secret)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fleet::testing::{host, merge, origin};

    /// A fleet whose one host, `web-server`, has these vars.
    fn fleet_with(vars: Value, sensitivity: Sensitivity) -> Fleet {
        let mut host = host("web-server", &[]);
        host.connection
            .push(Entry::new("address", json!("192.0.2.1"), &origin("a"), 50));
        for (key, value) in tfleet_base::json::members(&vars) {
            host.vars.push(Entry {
                sensitivity,
                ..Entry::new(key.clone(), value.clone(), &origin("a"), 50)
            });
        }
        merge(vec![host], Vec::new()).unwrap()
    }

    fn marked_export(fleet: &Fleet, title: &str, parameters: Value) -> Export {
        let export = json!({"type": "T", "title": title, "from": "web-server", "parameters": parameters});
        let mut export = serde_json::from_value(export).unwrap();
        fleet.mark_secrets(&mut export, &fleet.redactor());
        export
    }

    #[test]
    fn a_fleet_with_only_public_values_has_no_secrets() {
        let fleet = fleet_with(json!({"a": "hunter2"}), Sensitivity::Public);
        assert!(!fleet.has_secrets());
        assert_eq!(fleet.redactor().text("hunter2"), "hunter2");
    }

    #[test]
    fn nested_secrets_are_hidden_and_names_and_addresses_are_not() {
        let fleet = fleet_with(
            json!({"a": {"b": ["hunter2", 8675309, "web-server", "192.0.2.1"]}}),
            Sensitivity::Possible,
        );
        assert!(fleet.has_secrets());
        assert_eq!(
            fleet.redactor().text("hunter2 8675309 web-server 192.0.2.1"),
            "(sensitive) (sensitive) web-server 192.0.2.1"
        );
    }

    #[test]
    fn a_declared_exports_sensitive_title_and_parameters_are_secrets() {
        let export = |title_is_marked, marked: &[&str]| {
            let export = json!({
                "type": "T", "title": "a-title", "parameters": {"key": "hunter2"},
                "has_sensitive_title": title_is_marked, "sensitive": marked,
            });
            Fleet {
                exports: vec![serde_json::from_value(export).unwrap()],
                ..Fleet::default()
            }
        };
        assert!(export(true, &[]).has_secrets() && export(false, &["key"]).has_secrets());
        assert_eq!(
            export(true, &[]).redactor().text("a-title hunter2"),
            "(sensitive) hunter2"
        );
        assert_eq!(
            export(false, &["key"]).redactor().text("a-title hunter2"),
            "a-title (sensitive)"
        );
    }

    #[test]
    fn an_export_that_spells_out_a_secret_is_marked() {
        let fleet = fleet_with(json!({"key": "hunter2"}), Sensitivity::Possible);
        let export = marked_export(
            &fleet,
            "for hunter2",
            json!({"url": [{"u": "me:hunter2@db"}], "open": "yes"}),
        );
        assert!(export.has_sensitive_title);
        assert_eq!(export.sensitive, ["url"]);
    }

    #[test]
    fn a_short_marked_value_counts_within_text_and_a_very_short_one_only_alone() {
        let fleet = fleet_with(
            json!({"pin": 1234, "code": "abc", "none": "", "me": "web-server"}),
            Sensitivity::Marked,
        );
        let parameters = json!({"in_text": "pin 1234", "alone": "abc", "by_chance": "abcd", "empty": ""});
        let export = marked_export(&fleet, "web-server", parameters);
        assert!(!export.has_sensitive_title);
        assert_eq!(export.sensitive, ["in_text", "alone"]);
    }

    #[test]
    fn marking_twice_lists_a_parameter_once() {
        let fleet = fleet_with(json!({"key": "hunter2"}), Sensitivity::Marked);
        let mut export = marked_export(&fleet, "a", json!({"key": "hunter2"}));
        fleet.mark_secrets(&mut export, &fleet.redactor());
        assert_eq!(export.sensitive, ["key"]);
    }
}
