//! Where each of a host's values comes from, and what it overrode. These types are the JSON of `tfleet explain`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use tfleet_base::secret::MASK;
use tfleet_model::fleet::{Entry, Fleet, Group, Host, Layers, Secrets};

#[derive(Serialize)]
pub struct Provenance<'a> {
    pub host: &'a str,
    pub connection: Histories<'a>,
    pub roster: Histories<'a>,
    pub groups: BTreeMap<&'a str, Membership<'a>>,
    pub facts: Histories<'a>,
    pub vars: Histories<'a>,
}

pub type Histories<'a> = BTreeMap<&'a str, History>;

#[derive(Serialize)]
pub struct History {
    #[serde(flatten)]
    pub winner: DeclaredValue,
    /// Strongest first.
    pub overrode: Vec<DeclaredValue>,
}

#[derive(Serialize)]
pub struct DeclaredValue {
    pub value: Value,
    pub origin: String,
}

#[derive(Serialize)]
pub struct Membership<'a> {
    /// The child group that puts the host in this one, if it is not in it directly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub through: Option<&'a str>,
    pub origin: String,
}

impl<'a> Provenance<'a> {
    pub fn of(fleet: &'a Fleet, host: &'a Host, secrets: Secrets) -> Self {
        let group_names = fleet.group_names(host);
        let memberships = group_names
            .iter()
            .map(|&name| (name, membership(&fleet.groups[name], host, &group_names)));
        let connection = fleet.as_reached(host).connection.entries();
        let vars = fleet.var_layers(host).flat_map(Layers::entries);
        Self {
            host: &host.name,
            connection: histories(connection, secrets),
            roster: histories(host.roster.entries(), secrets),
            groups: memberships.collect(),
            facts: histories(host.facts.entries(), secrets),
            vars: histories(vars, secrets),
        }
    }
}

/// The entries of each key come weakest first.
fn histories<'a>(entries: impl IntoIterator<Item = &'a Entry>, secrets: Secrets) -> Histories<'a> {
    let mut by_key: BTreeMap<&str, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        by_key.entry(&entry.key).or_default().push(entry);
    }
    by_key
        .into_iter()
        .map(|(key, entries)| (key, history(&entries, secrets)))
        .collect()
}

fn history(entries: &[&Entry], secrets: Secrets) -> History {
    let mut values = Vec::new();
    for entry in entries.iter().rev() {
        // What one declaration marks sensitive is as secret in another.
        let is_secret = entries
            .iter()
            .any(|other| other.is_sensitive() && other.value == entry.value);
        let value = if is_secret && secrets == Secrets::Masked {
            MASK.into()
        } else {
            entry.value.clone()
        };
        values.push(DeclaredValue {
            value,
            origin: entry.origin.to_string(),
        });
    }
    History {
        winner: values.remove(0),
        overrode: values,
    }
}

fn membership<'a>(group: &'a Group, host: &Host, hosts_groups: &[&str]) -> Membership<'a> {
    if let Some(link) = host.groups.iter().find(|link| link.group == group.name) {
        return Membership {
            through: None,
            origin: link.origin.to_string(),
        };
    }
    match group
        .children
        .iter()
        .find(|child| hosts_groups.contains(&&*child.group))
    {
        Some(child) => Membership {
            through: Some(&child.group),
            origin: child.origin.to_string(),
        },
        None => Membership {
            through: None,
            origin: "it is in no other group".to_owned(),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tfleet_model::fleet::Sensitivity;
    use tfleet_model::fleet::testing::{group, host, merge, origin};

    use super::*;

    #[test]
    fn a_value_that_one_declaration_marks_is_masked_in_the_others_too() {
        let mut web = host("web", &["g"]);
        web.vars.push(Entry {
            sensitivity: Sensitivity::Marked,
            ..Entry::new("a", json!("x"), &origin("web"), 50)
        });
        let fleet = merge(
            vec![web],
            vec![group("g", &[], json!({"a": "x"})), group("all", &[], json!({"a": "y"}))],
        );
        let fleet = fleet.unwrap();
        let history = &Provenance::of(&fleet, &fleet.hosts[0], Secrets::Masked).vars["a"];
        assert_eq!(history.winner.value, MASK);
        assert_eq!(
            Vec::from_iter(history.overrode.iter().map(|loser| &loser.value)),
            [MASK, "y"]
        );
    }
}
