//! The fleet as Salt reads it: the roster and the pillar.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::base::error::{At, Result, bail};
use crate::base::parallel::map_each;
use crate::base::shell;
use crate::config;
use crate::config::Project;
use crate::fleet::{ALL, Entry, Field, Fleet, Host};
use crate::load::Loaded;
use crate::puppet::share;
use crate::select::Target;
use crate::ssh::Access;

/// The pillar key that holds what tfleet adds.
const PILLAR_KEY: &str = "tfleet";

/// One host's roster fields, in order.
pub struct RosterEntry<'a>(Vec<(&'a str, Cow<'a, Value>)>);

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

/// The roster of the hosts that can be reached.
/// With `known_hosts`, each entry checks its key against the project's list.
pub fn roster<'a>(access: Access, hosts: &[&'a Host], known_hosts: bool) -> Result<Vec<(&'a str, RosterEntry<'a>)>> {
    map_each(hosts.iter().filter(|host| host.is_reachable()), |&host| {
        Ok((&*host.name, roster_entry(access, host, known_hosts).at(format_args!("host `{}`", host.name))?))
    })
}

fn roster_entry<'a>(access: Access, host: &'a Host, known_hosts: bool) -> Result<RosterEntry<'a>> {
    let mut fields: Vec<(&str, Cow<Value>)> = Vec::with_capacity(8);
    // salt-ssh pastes some fields into a command line and splits it again.
    let is_unsafe = |text: &str| text.contains(|c: char| c.is_whitespace() || "'\"".contains(c));
    // ssh would take `~` from the user database, where tfleet and Ansible take it from HOME.
    let under_home = host.text(Field::IdentityFile).filter(|file| known_hosts && file.starts_with("~/"));
    let expanded = under_home.map(|file| access.project.absolute(file).display().to_string());
    let key_file = access.key_file(host)?.or(expanded.filter(|file| !is_unsafe(file)));
    for field in [Field::Address, Field::Port, Field::User, Field::IdentityFile, Field::Password] {
        let value = match (field, host.field(field), &key_file) {
            (Field::Address, None, _) => Cow::Owned(host.destination()?.into()),
            (Field::IdentityFile, _, Some(file)) => Cow::Owned(file.as_str().into()),
            (_, Some(entry), _) => Cow::Borrowed(&entry.value),
            (_, None, _) => continue,
        };
        if known_hosts && matches!(field, Field::User | Field::IdentityFile) && value.as_str().is_some_and(is_unsafe) {
            bail!("salt-ssh cannot pass the {} {value} to ssh", field.name(); "use one without spaces or quotes");
        }
        fields.extend(field.roster_name().map(|name| (name, value)));
    }
    let further = host.roster.winners().filter(|entry| !entry.value.is_null());
    let is_empty_map = |entry: &Entry| entry.value.as_object().is_some_and(Map::is_empty);
    fields.extend(further.filter(|entry| !is_empty_map(entry)).map(|entry| (&*entry.key, Cow::Borrowed(&entry.value))));

    let mut options = if known_hosts { access.trust(host)? } else { Vec::new() };
    options.extend(access.proxy(host)?);
    let mut take = |key| fields.iter().position(|(name, _)| *name == key).map(|at| fields.remove(at).1.into_owned());
    let own_options = take("ssh_options").and_then(|own| own.as_array().cloned()).unwrap_or_default();
    let mut grains = take("grains").and_then(|own| own.as_object().cloned()).unwrap_or_default();
    grains.extend(host.facts.winners().map(|fact| (fact.key.to_string(), fact.value.clone())));
    let ours = options.iter().map(|option| shell::quote(option).map(Value::from)).collect::<Result<Vec<_>>>()?;
    // In ssh the first value of an option wins. That is the user's own, unless it could undo a declared host key.
    let options = if known_hosts && host.has_pinned_key() { [ours, own_options] } else { [own_options, ours] }.concat();
    fields.extend((!options.is_empty()).then(|| ("ssh_options", Cow::Owned(options.into()))));
    fields.extend((!grains.is_empty()).then(|| ("grains", Cow::Owned(grains.into()))));
    Ok(RosterEntry(fields))
}

/// A host's whole pillar.
pub fn pillar(project: &Project, loaded: &Loaded, host: &Host) -> Result<Map<String, Value>> {
    let mut ours = shared_pillar(project, loaded)?;
    ours["self"] = own_description(&loaded.fleet, host);
    let mut pillar = own_pillar(loaded, host);
    pillar.insert(PILLAR_KEY.to_owned(), ours);
    Ok(pillar)
}

/// What a host knows of itself, whoever its peers are.
pub fn own_description(fleet: &Fleet, host: &Host) -> Value {
    json!({
        "name": *host.name,
        "address": host.destination().ok(),
        "groups": fleet.group_names(host),
        "facts": host.facts.to_map(),
    })
}

/// A host's own pillar: its group, targeted and host vars.
pub fn own_pillar(loaded: &Loaded, host: &Host) -> Map<String, Value> {
    Entry::to_map(loaded.fleet.vars(host))
}

/// What every host may know of the others: never their vars, their credentials, or a sensitive fact.
pub fn shared_pillar(project: &Project, loaded: &Loaded) -> Result<Value> {
    let fleet = &loaded.fleet;
    let peers = match &project.settings().salt.peers {
        Some(target) => {
            let matched = loaded.registry.evaluate_rule(fleet, Target::guess(target));
            matched.at(format_args!("{}: salt.peers", config::FILE))?.sorted(fleet)
        }
        None => fleet.sorted(),
    };
    let mut groups: BTreeMap<&str, Vec<&str>> =
        fleet.groups.keys().filter(|name| &***name != ALL).map(|name| (&**name, Vec::new())).collect();
    let mut hosts = Map::new();
    for host in peers {
        let own_groups = fleet.group_names(host);
        own_groups.iter().for_each(|group| groups.entry(group).or_default().push(&host.name));
        let facts = Entry::to_map(host.facts.winners().filter(|fact| !fact.is_sensitive()));
        hosts.insert(
            host.name.to_string(),
            json!({"address": host.destination().ok(), "groups": own_groups, "facts": facts}),
        );
    }
    if project.settings().salt.peers.is_some() {
        groups.retain(|_, members| !members.is_empty());
    }
    Ok(json!({"hosts": hosts, "groups": groups, "exports": share::shared(project, loaded)?.unwrap_or(json!([]))}))
}
