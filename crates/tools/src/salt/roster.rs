//! The roster that salt-ssh reads.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use tfleet_base::error::{At, Result};
use tfleet_base::parallel::{map_batches, map_each};
use tfleet_base::{bail, json, shell, yaml};
use tfleet_model::fleet::{Field, Host};

use crate::ssh;
use crate::ssh::Connector;

/// One host's roster fields, in order.
pub struct RosterEntry<'a>(Vec<(&'a str, Cow<'a, Value>)>);

impl<'a> RosterEntry<'a> {
    pub fn get(&self, field: &str) -> Option<&Value> {
        self.fields().find(|(key, _)| *key == field).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, field: &str) -> Option<&mut Value> {
        let (_, value) = self.0.iter_mut().find(|(key, _)| *key == field)?;
        Some(value.to_mut())
    }

    pub fn set(&mut self, field: &'a str, value: Cow<'a, Value>) {
        self.0.retain(|(key, _)| *key != field);
        self.0.push((field, value));
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (*key, &**value))
    }
}

impl Serialize for RosterEntry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.fields())
    }
}

/// Whether each entry checks its host's key against the project's list.
#[derive(Clone, Copy, PartialEq)]
pub enum HostKeys {
    Checked,
    /// For a roster file, which may be used on another computer.
    LeftToSsh,
}

/// Entries by the host's name.
pub struct Roster<'a>(Vec<(&'a str, RosterEntry<'a>)>);

impl<'a> Roster<'a> {
    /// The roster of those hosts that can be reached.
    pub fn new(connector: Connector, hosts: &[&'a Host], host_keys: HostKeys) -> Result<Self> {
        let writer = EntryWriter::new(connector, host_keys)?;
        let reachable = hosts.iter().filter(|host| host.is_reachable());
        let entries = map_each(reachable, |&host| Ok((&*host.name, writer.entry(host)?)))?;
        Ok(Self(entries))
    }

    pub fn to_yaml(&self) -> Result<String> {
        if self.0.is_empty() {
            return Ok("{}\n".to_owned());
        }
        let parts = map_batches(&self.0, |batch| {
            Ok(yaml::write_maps(
                batch.iter().map(|(name, entry)| (*name, entry.fields())),
            ))
        })?;
        Ok(parts.concat())
    }
}

impl Serialize for Roster<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, entry)| (name, entry)))
    }
}

pub struct EntryWriter<'a> {
    connector: Connector<'a>,
    host_keys: HostKeys,
    /// The quoted options that check a key, which are the same for all hosts: to refuse a first key, and to accept it.
    key_checks: [Vec<Value>; 2],
}

impl<'c> EntryWriter<'c> {
    pub fn new(connector: Connector<'c>, host_keys: HostKeys) -> Result<Self> {
        let key_check = |accepts_first_key| match host_keys {
            HostKeys::Checked => quoted(ssh::key_checking(connector.project, accepts_first_key)?),
            HostKeys::LeftToSsh => Ok(Vec::new()),
        };
        Ok(Self {
            connector,
            host_keys,
            key_checks: [key_check(false)?, key_check(true)?],
        })
    }

    pub fn entry<'a>(&self, host: &'a Host) -> Result<RosterEntry<'a>> {
        self.fields(host)
            .map(RosterEntry)
            .at(format_args!("host `{}`", host.name))
    }

    fn fields<'a>(&self, host: &'a Host) -> Result<Vec<(&'a str, Cow<'a, Value>)>> {
        let mut fields = connection_fields(self.connector, host, self.host_keys)?;
        for entry in host.roster.winners() {
            let is_unset = entry.value.is_null() || entry.value.as_object().is_some_and(Map::is_empty);
            if !is_unset && entry.key != "ssh_options" && entry.key != "grains" {
                fields.push((&entry.key, Cow::Borrowed(&entry.value)));
            }
        }
        let options = self.ssh_options(host)?;
        if !options.is_empty() {
            fields.push(("ssh_options", Cow::Owned(options.into())));
        }
        let grains = grains(host);
        if !grains.is_empty() {
            fields.push(("grains", Cow::Owned(grains.into())));
        }
        Ok(fields)
    }

    fn ssh_options(&self, host: &Host) -> Result<Vec<Value>> {
        let connector = self.connector;
        let mut of_host = Vec::new();
        if self.host_keys == HostKeys::Checked {
            of_host.extend(connector.key_alias_option(host));
        }
        if let Some(login) = connector.fleet.login(host) {
            of_host.extend(login.options.clone());
        }
        if host.field(Field::Jump).is_some() || connector.rosters_proxy(host)?.is_none() {
            of_host.extend(connector.proxy(host)?);
        }
        let mut ours = self.key_checks[usize::from(connector.accepts_first_key(Some(host)))].clone();
        ours.extend(quoted(of_host)?);
        let users = host.roster.get("ssh_options").map(|own| json::items(&own.value));
        let users = users.unwrap_or_default().to_vec();
        let [mut first, second] = match self.host_keys {
            HostKeys::Checked => ssh::in_order_of_strength(host, ours, users),
            HostKeys::LeftToSsh => [users, ours],
        };
        first.extend(second);
        Ok(first)
    }
}

fn quoted(options: Vec<String>) -> Result<Vec<Value>> {
    options.iter().map(|option| Ok(shell::quote(option)?.into())).collect()
}

/// Its facts, over the `grains` of its roster fields.
pub fn grains(host: &Host) -> Map<String, Value> {
    let facts = host.facts_beside_a_tools_own();
    let Some(own) = host.roster.get("grains").and_then(|own| own.value.as_object()) else {
        return facts;
    };
    own.clone().into_iter().chain(facts).collect()
}

fn connection_fields<'a>(
    connector: Connector,
    host: &'a Host,
    host_keys: HostKeys,
) -> Result<Vec<(&'a str, Cow<'a, Value>)>> {
    let key_file = key_file(connector, host, host_keys)?;
    // The way to the host is the one that tfleet takes, so that both check the same key.
    let as_reached = connector.fleet.as_reached(host);
    let mut fields = Vec::with_capacity(Field::ALL.len());
    for field in Field::ALL {
        let Some(name) = field.roster_name() else { continue };
        let reached = || as_reached.field(field).map(|entry| &entry.value);
        let value = match (field, host.field(field), &key_file) {
            (Field::Address | Field::Port, declared, _) if reached() != declared.map(|entry| &entry.value) => {
                Cow::Owned(reached().cloned().unwrap_or_default())
            }
            (Field::Address, None, _) => Cow::Owned(host.destination()?.into()),
            (Field::IdentityFile, _, Some(file)) => Cow::Owned(file.as_str().into()),
            (_, Some(entry), _) => Cow::Borrowed(&entry.value),
            (_, None, _) => continue,
        };
        let is_pasted = matches!(field, Field::User | Field::IdentityFile);
        if host_keys == HostKeys::Checked && is_pasted && value.as_str().is_some_and(breaks_command_line) {
            bail!("salt-ssh cannot pass the {} {value} to ssh", field.name(); "use one without spaces or quotes");
        }
        fields.push((name, value));
    }
    Ok(fields)
}

/// The key's file, where that is not simply the one that the host declares.
fn key_file(connector: Connector, host: &Host, host_keys: HostKeys) -> Result<Option<String>> {
    if let Some(from_state) = connector.key_file(host)? {
        return Ok(Some(from_state));
    }
    if host_keys == HostKeys::LeftToSsh {
        return Ok(None);
    }
    // ssh would take `~` from the user database, and a relative path from wherever salt-ssh runs.
    let Some(found) = connector.identity(host)? else {
        return Ok(None);
    };
    let is_absolute = host
        .text(Field::IdentityFile)
        .is_some_and(|file| file.starts_with(['~', '/']));
    let found = if is_absolute {
        found
    } else {
        connector.project.path(found)
    };
    let found = found.display().to_string();
    Ok((!breaks_command_line(&found)).then_some(found))
}

/// salt-ssh pastes some fields into a command line and splits it again.
pub fn breaks_command_line(text: &str) -> bool {
    text.contains(|c: char| c.is_whitespace() || "'\"".contains(c))
}
