//! The fleet as files for other tools. What a format cannot hold is an error that names it.

mod bolt;
mod ini;

use std::net::IpAddr;

use serde_json::{Map, Value, json};

pub use self::bolt::bolt;
pub use self::ini::{assignment as ini_assignment, host_word as ini_host, ini};
use crate::ansible;
use crate::ansible::Inventory;
use crate::base::error::{At, Error, Result, error};
use crate::base::yaml;
use crate::declare::cloud::group_name;
use crate::fleet::{ALL, Field, Fleet, Host};
use crate::ssh::Access;

fn cannot_hold(format: &str, what: impl std::fmt::Display, fix: &str) -> Error {
    error!("{format} cannot hold {what}"; "{fix}")
}

/// In Ansible's static formats `web[1:3]` is a range and `web:22` has a port.
fn check_static_name(format: &str, host: &Host) -> Result<()> {
    if host.name.contains(['[', ':']) && host.name.parse::<IpAddr>().is_err() || &*host.name == "---" {
        let fix = "Ansible would read a range or a port in it; \
            rename it, or name discovered hosts with `name` under [discovery]";
        return Err(cannot_hold(format, format_args!("the host name `{}`", host.name), fix));
    }
    Ok(())
}

/// Ansible's YAML inventory.
pub fn ansible_yaml(inventory: &Inventory) -> Result<String> {
    let mut document = Map::new();
    for group in inventory.groups() {
        let names =
            |names: Vec<&str>| names.into_iter().map(|name| (name.to_owned(), json!({}))).collect::<Map<_, _>>();
        let mut hosts = names(inventory.members(group));
        for host in inventory.hosts().filter(|_| &*group.name == ALL) {
            check_static_name("Ansible's YAML inventory", host)?;
            hosts[&*host.name] = ansible::to_map(inventory.host_vars(host)?).into();
        }
        let children = names(group.child_names().into_iter().collect());
        let parts = [("hosts", hosts), ("children", children), ("vars", ansible::to_map(inventory.group_vars(group)))];
        let parts = parts
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
            .map(|(key, part)| (key.to_owned(), Value::from(part)));
        document.insert(group.name.to_string(), parts.collect());
    }
    Ok(yaml::write_tagged(&document.into(), yaml::Tag { name: "!unsafe", text_of: ansible::marked_text }))
}

pub fn ssh_config(access: Access, hosts: &[&Host]) -> Result<String> {
    let mut config = String::new();
    for host in hosts {
        if host.name.contains(|c: char| c.is_whitespace() || "*?!,\"'\\#=@".contains(c)) {
            return Err(cannot_hold(
                "ssh_config",
                format_args!("the host name `{}`", host.name),
                "rename it, or leave it out with a target",
            ));
        }
        config += &format!("Host {}\n  HostName {}\n", host.name, host.destination()?.replace('%', "%%"));
        for option in access.options(host).at(format_args!("host `{}`", host.name))? {
            config += &format!("  {}\n", option.replacen('=', " ", 1));
        }
        config.push('\n');
    }
    Ok(config)
}

/// Lines for `/etc/hosts`. A host with no address is found by its name already.
pub fn etc_hosts(hosts: &[&Host]) -> Result<String> {
    let line = |host: &&Host| {
        let (address, fix) = (host.destination()?, "leave the host out with a target");
        if address.parse::<IpAddr>().is_err() {
            return Err(cannot_hold(
                "a hosts file",
                format_args!("the address `{address}` of {}, which is no IP address", host.name),
                fix,
            ));
        }
        if !host.name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(cannot_hold("a hosts file", format_args!("the host name `{}`", host.name), fix));
        }
        Ok(format!("{address} {}\n", host.name))
    };
    hosts.iter().filter(|host| host.field(Field::Address).is_some()).map(line).collect()
}

/// Prometheus file discovery. Groups and plain facts are `__meta_` labels, for relabelling.
pub fn prometheus(fleet: &Fleet, hosts: &[&Host], port: u16) -> Result<String> {
    let entry = |host: &&Host| {
        let address = host.destination()?;
        let target = if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") };
        let mut labels = Map::new();
        labels.insert("host".to_owned(), json!(*host.name));
        labels.insert("__meta_tfleet_groups".to_owned(), format!(",{},", fleet.group_names(host).join(",")).into());
        for fact in host.facts.winners().filter(|fact| !fact.is_sensitive()) {
            let value = match &fact.value {
                Value::String(text) => text.clone(),
                Value::Number(_) | Value::Bool(_) => fact.value.to_string(),
                _ => continue,
            };
            if labels.insert(format!("__meta_tfleet_fact_{}", group_name(&fact.key)), value.into()).is_some() {
                let what = format_args!("the fact `{}` of {}, since another has the same label", fact.key, host.name);
                return Err(cannot_hold("Prometheus", what, "rename one"));
            }
        }
        Ok(json!({"targets": [target], "labels": labels}))
    };
    Ok(serde_json::to_string_pretty(&hosts.iter().map(entry).collect::<Result<Vec<_>>>()?)? + "\n")
}
