//! A Bolt inventory. Each target carries its vars in full, since Bolt merges group data in another order.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::yaml;
use tfleet_model::fleet::{ALL, Entry, Field, Host};

use super::{WrittenNames, cannot_hold};
use crate::ssh::Connector;

const FORMAT: &str = "a Bolt inventory";

pub fn bolt(connector: Connector, hosts: &[&Host]) -> Result<String> {
    let fleet = connector.fleet;
    // A discovered machine often has the name of its resource, and so of one of its groups.
    let can_hold = |name: &str| name.is_ascii() && is_one_word(name) && !fleet.groups.contains_key(name);
    let names = WrittenNames::new(FORMAT, hosts.iter().copied(), can_hold);
    let mut members: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for host in hosts {
        for group in fleet.group_names(host) {
            members.entry(group).or_default().push(names.of(&host.name));
        }
    }
    let mut groups = Vec::new();
    for (name, members) in members {
        if !is_one_word(name) || fleet.hosts.get(name).is_some_and(|host| !host.discovered) {
            let fix = "Bolt wants no space or comma in it, and no host of the same name";
            return Err(cannot_hold(FORMAT, format_args!("the group name `{name}`"), fix));
        }
        groups.push(json!({"name": name, "targets": members}));
    }
    let targets = hosts
        .iter()
        .map(|host| target(connector, host, names.of(&host.name)))
        .collect::<Result<Vec<_>>>()?;
    Ok(yaml::write(&json!({"targets": targets, "groups": groups})))
}

/// Bolt splits a list of targets at these. Its own top group is `all`.
fn is_one_word(name: &str) -> bool {
    name != ALL && !name.contains(|c: char| c.is_ascii_whitespace() || c == ',')
}

fn target(connector: Connector, host: &Host, name: &str) -> Result<Value> {
    if !name.is_ascii() || !is_one_word(name) {
        let fix = "Bolt wants ASCII with no space or comma, and not `all`; rename it";
        return Err(cannot_hold(FORMAT, format_args!("the host name `{name}`"), fix));
    }
    let facts = host.facts.to_map();
    let vars = Entry::to_map(connector.fleet.vars(host));
    for (key, value) in facts.iter().chain(&vars) {
        if key == "_plugin" || calls_a_plugin(value) {
            let fix = "Bolt would run its `_plugin` key; rename that";
            return Err(cannot_hold(FORMAT, format_args!("`{key}` of {}", host.name), fix));
        }
    }
    let config = json!({"transport": "ssh", "ssh": ssh_settings(connector, host)?});
    Ok(json!({"name": name, "config": config, "facts": facts, "vars": vars}))
}

fn ssh_settings(connector: Connector, host: &Host) -> Result<Value> {
    let mut ssh = json!({"host": host.destination()?});
    if let Some(port) = host.port() {
        ssh["port"] = port.into();
    }
    if let Some(user) = host.text(Field::User) {
        ssh["user"] = user.into();
    }
    if let Some(file) = connector.identity(host)? {
        ssh["private-key"] = json!(file);
    }
    if let Some(password) = host.secret(Field::Password) {
        ssh["password"] = password.expose_secret().into();
    }
    let mut hops = Vec::new();
    for name in host.jump_hosts() {
        hops.push(match connector.fleet.hosts.get(name.trim()) {
            Some(jump) => login_of(jump)?,
            None => name.trim().to_owned(),
        });
    }
    if !hops.is_empty() {
        ssh["proxyjump"] = hops.join(",").into();
    }
    Ok(ssh)
}

/// `[user@]address[:port]`.
fn login_of(host: &Host) -> Result<String> {
    let mut login = host.destination()?.to_owned();
    if let Some(user) = host.text(Field::User) {
        login = format!("{user}@{login}");
    }
    if let Some(port) = host.port() {
        login += &format!(":{port}");
    }
    Ok(login)
}

fn calls_a_plugin(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.contains_key("_plugin") || map.values().any(calls_a_plugin),
        Value::Array(list) => list.iter().any(calls_a_plugin),
        _ => false,
    }
}
