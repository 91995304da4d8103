//! A host as plain JSON, for `hosts --format json` and for users' matchers.

use serde_json::{Map, Value, json};

use crate::fleet::{Entry, Field, Fleet, Host};

/// Without `reveal`, sensitive values are masked. Passwords and private keys are never part of it.
pub fn host(fleet: &Fleet, host: &Host, reveal: bool) -> Value {
    let shown =
        |entries: Vec<&Entry>| entries.into_iter().map(|e| (e.key.to_string(), e.shown(reveal))).collect::<Map<_, _>>();
    let mut described = json!({"name": *host.name});
    for field in Field::ALL.into_iter().filter(|field| !field.is_secret()) {
        if let Some(entry) = host.field(field) {
            described[field.name()] = entry.shown(reveal);
        }
    }
    described["groups"] = json!(fleet.group_names(host));
    described["facts"] = shown(host.facts.winners().collect()).into();
    described["vars"] = shown(fleet.vars(host)).into();
    described
}
