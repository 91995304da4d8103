//! A host as plain JSON, for `hosts --format json` and for users' matchers.

use serde_json::{Value, json};

use super::Secrets;
use crate::fleet::{Entry, Field, Fleet, Host};

/// Passwords and private keys are never part of it.
pub fn host(fleet: &Fleet, host: &Host, secrets: Secrets) -> Value {
    let mut described = json!({"name": *host.name});
    for field in Field::ALL {
        if let Some(entry) = host.field(field)
            && !field.is_secret()
        {
            described[field.name()] = entry.shown(secrets);
        }
    }
    described["groups"] = json!(fleet.group_names(host));
    described["facts"] = shown_map(host.facts.winners(), secrets);
    described["vars"] = shown_map(fleet.vars(host), secrets);
    described
}

fn shown_map<'a>(entries: impl IntoIterator<Item = &'a Entry>, secrets: Secrets) -> Value {
    entries
        .into_iter()
        .map(|entry| (entry.key.to_string(), entry.shown(secrets)))
        .collect()
}
