//! A Bolt inventory. Each target carries its vars in full, since Bolt merges group data in another order.

use std::collections::BTreeMap;

use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use super::cannot_hold;
use crate::base::error::Result;
use crate::base::yaml;
use crate::fleet::{Entry, Field, Host};
use crate::ssh::Access;

const FORMAT: &str = "a Bolt inventory";

pub fn bolt(access: Access, hosts: &[&Host]) -> Result<String> {
    let mut groups: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for host in hosts {
        access.fleet.group_names(host).into_iter().for_each(|group| groups.entry(group).or_default().push(&host.name));
    }
    let is_valid =
        |name: &str| !name.starts_with('-') && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'));
    if let Some(name) = groups.keys().find(|name| !is_valid(name) || access.fleet.hosts.contains_key(**name)) {
        let fix = "Bolt wants lower-case letters, digits, `_` and `-`, and no host of the same name";
        return Err(cannot_hold(FORMAT, format_args!("the group name `{name}`"), fix));
    }
    let targets = hosts.iter().map(|host| target(access, host)).collect::<Result<Vec<_>>>()?;
    let groups: Vec<_> = groups.iter().map(|(name, members)| json!({"name": name, "targets": members})).collect();
    Ok(yaml::write(&json!({"targets": targets, "groups": groups})))
}

fn target(access: Access, host: &Host) -> Result<Value> {
    if !host.name.is_ascii() {
        return Err(cannot_hold(FORMAT, format_args!("the host name `{}`", host.name), "Bolt wants ASCII; rename it"));
    }
    let (facts, vars) = (host.facts.winners().collect::<Vec<_>>(), access.fleet.vars(host));
    if let Some(entry) = facts.iter().chain(&vars).find(|entry| entry.key == "_plugin" || calls_a_plugin(&entry.value))
    {
        return Err(cannot_hold(
            FORMAT,
            format_args!("`{}` of {}", entry.key, host.name),
            "Bolt would run its `_plugin` key; rename that",
        ));
    }
    let hop = |name: &str| match access.fleet.hosts.get(name.trim()) {
        Some(jump) => {
            let user = jump.text(Field::User).map(|user| format!("{user}@")).unwrap_or_default();
            Ok(format!(
                "{user}{}{}",
                jump.destination()?,
                jump.port().map(|port| format!(":{port}")).unwrap_or_default()
            ))
        }
        None => Ok(name.trim().to_owned()),
    };
    let jump = host.text(Field::Jump).map(|hops| hops.split(',').map(hop).collect::<Result<Vec<_>>>()).transpose()?;
    let ssh = [
        ("host", json!(host.destination()?)),
        ("port", json!(host.port())),
        ("user", json!(host.text(Field::User))),
        ("private-key", json!(access.identity(host)?)),
        ("password", json!(host.secret(Field::Password).as_ref().map(ExposeSecret::expose_secret))),
        ("proxyjump", json!(jump.map(|hops| hops.join(",")))),
    ];
    let ssh: Map<_, _> =
        ssh.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect();
    let config = json!({"transport": "ssh", "ssh": ssh});
    Ok(json!({"name": *host.name, "config": config, "facts": Entry::to_map(facts), "vars": Entry::to_map(vars)}))
}

fn calls_a_plugin(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.contains_key("_plugin") || map.values().any(calls_a_plugin),
        Value::Array(list) => list.iter().any(calls_a_plugin),
        _ => false,
    }
}
