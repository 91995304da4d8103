//! The roster that salt-ssh reads.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::base::error::{At, Result, bail};
use crate::base::parallel::{map_batches, map_each};
use crate::base::{json, shell, yaml};
use crate::fleet::{Field, Host};
use crate::ssh;
use crate::ssh::Connector;

/// One host's roster fields, in order.
struct RosterEntry<'a>(Vec<(&'a str, Cow<'a, Value>)>);

impl RosterEntry<'_> {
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
        let entries = map_each(hosts.iter().filter(|host| host.is_reachable()), |&host| {
            Ok((
                &*host.name,
                entry(connector, host, host_keys).at(format_args!("host `{}`", host.name))?,
            ))
        })?;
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

fn entry<'a>(connector: Connector, host: &'a Host, host_keys: HostKeys) -> Result<RosterEntry<'a>> {
    let mut fields = connection_fields(connector, host, host_keys)?;
    for entry in host.roster.winners() {
        let is_unset = entry.value.is_null() || entry.value.as_object().is_some_and(Map::is_empty);
        if !is_unset && entry.key != "ssh_options" && entry.key != "grains" {
            fields.push((&entry.key, Cow::Borrowed(&entry.value)));
        }
    }
    let options = ssh_options(connector, host, host_keys)?;
    if !options.is_empty() {
        fields.push(("ssh_options", Cow::Owned(options.into())));
    }
    let grains = grains(host);
    if !grains.is_empty() {
        fields.push(("grains", Cow::Owned(grains.into())));
    }
    Ok(RosterEntry(fields))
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
    let mut fields = Vec::new();
    for field in Field::ALL {
        let Some(name) = field.roster_name() else { continue };
        // The way to the host is the one that tfleet takes, so that both check the same key.
        let reached = connector.fleet.as_reached(host).field(field).map(|entry| &entry.value);
        let value = match (field, host.field(field), &key_file) {
            (Field::Address | Field::Port, declared, _) if reached != declared.map(|entry| &entry.value) => {
                Cow::Owned(reached.cloned().unwrap_or_default())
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

fn ssh_options(connector: Connector, host: &Host, host_keys: HostKeys) -> Result<Vec<Value>> {
    let mut options = if host_keys == HostKeys::Checked {
        connector.trust(host)?
    } else {
        Vec::new()
    };
    options.extend(
        connector
            .fleet
            .login(host)
            .into_iter()
            .flat_map(|login| login.options.clone()),
    );
    if host.field(Field::Jump).is_some() || connector.rosters_proxy(host)?.is_none() {
        options.extend(connector.proxy(host)?);
    }
    let mut ours = Vec::new();
    for option in &options {
        ours.push(Value::from(shell::quote(option)?));
    }
    let users = host
        .roster
        .get("ssh_options")
        .map(|own| json::items(&own.value).to_vec())
        .unwrap_or_default();
    Ok(match host_keys {
        HostKeys::Checked => ssh::in_order_of_strength(host, ours, users).concat(),
        HostKeys::LeftToSsh => [users, ours].concat(),
    })
}
