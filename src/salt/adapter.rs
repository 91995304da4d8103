//! The conversation with the roster adapter that `init --salt` writes.
//!
//! Adapters that users have committed keep speaking it, so a new key must be optional, in either direction.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::pillar::OwnDescription;
use super::roster::breaks_command_line;
use super::{HostKeys, Roster, nodegroups, pillar};
use crate::base::error::{ErrorKind, Result, error};
use crate::base::{env, files, json, limits};
use crate::config::Project;
use crate::declare::document;
use crate::fleet::{Declarations, Field, Host, Login};
use crate::load::Loaded;
use crate::select::Target;
use crate::ssh;
use crate::ssh::Connector;

/// Tells the adapter which hosts to serve, since a long list does not fit on a command line.
pub const HOSTS_FILE_VARIABLE: &str = "TFLEET_ROSTER_HOSTS";

/// salt-ssh's target, and the master's own settings.
#[derive(Deserialize)]
pub struct RosterRequest {
    target: Value,
    #[serde(rename = "type")]
    kind: String,
    delimiter: String,
    nodegroups: Map<String, Value>,
    defaults: Value,
    ssh_options: Vec<Value>,
    /// The `user`, `priv` and `passwd` of salt-ssh's own flags and settings.
    login: Option<Value>,
}

#[derive(Serialize)]
struct Answer<'a> {
    roster: Map<String, Value>,
    pillars: Map<String, Value>,
    selves: BTreeMap<&'a str, OwnDescription<'a>>,
    shared: Box<RawValue>,
    nodegroups: Map<String, Value>,
}

/// The roster and every pillar at once, so that one salt-ssh run reads the state once.
pub fn answer(
    project: &Project,
    loaded: &mut Loaded,
    request: &RosterRequest,
    logins_of: impl FnOnce(&Loaded, &[&Host]) -> HashMap<Arc<str>, Option<Login>>,
) -> Result<String> {
    let left_to_salt = add_masters_nodegroups(loaded, request)?;
    let hosts = targeted_hosts(loaded, request)?;
    let names: Vec<Arc<str>> = hosts.iter().map(|host| host.name.clone()).collect();
    let logins = logins_of(loaded, &hosts);
    loaded.add_logins(logins);
    Connector::new(project, &loaded.fleet).update_known_hosts()?;
    let hosts: Vec<&Host> = names.iter().map(|name| &loaded.fleet.hosts[name]).collect();
    let mut pillars = Map::new();
    let mut selves = BTreeMap::new();
    for host in &hosts {
        pillars.insert(host.name.to_string(), pillar::own_pillar(loaded, host).into());
        selves.insert(&*host.name, OwnDescription::of(&loaded.fleet, host));
    }
    Ok(serde_json::to_string(&Answer {
        roster: roster(project, loaded, &hosts, request)?,
        pillars,
        selves,
        shared: RawValue::from_string(pillar::shared_pillar(project, loaded)?)?,
        nodegroups: nodegroups(loaded, &hosts, &left_to_salt),
    })?)
}

/// Returns the names of those that the fleet does not define itself.
fn add_masters_nodegroups(loaded: &mut Loaded, request: &RosterRequest) -> Result<HashSet<String>> {
    let mut master = Declarations::default();
    document::nodegroups(request.nodegroups.clone(), &"Salt's master config".into(), &mut master)?;
    let mut added = HashSet::new();
    for (name, nodegroup) in master.nodegroups {
        if !loaded.fleet.nodegroups.contains_key(&name) {
            loaded.fleet.nodegroups.insert(name.clone(), nodegroup);
            added.insert(name);
        }
    }
    Ok(added)
}

fn targeted_hosts<'a>(loaded: &'a Loaded, request: &RosterRequest) -> Result<Vec<&'a Host>> {
    let expression = json::one_or_many(&request.target)
        .iter()
        .map(json::unquoted)
        .collect::<Vec<_>>()
        .join(",");
    let mut hosts = match (env::var(HOSTS_FILE_VARIABLE), request.kind.as_str()) {
        (Some(file), _) => {
            let listed = files::read_text(Path::new(&file), limits::DOCUMENT_BYTES)?;
            let listed: HashSet<&str> = listed.lines().collect();
            loaded
                .fleet
                .sorted()
                .into_iter()
                .filter(|host| listed.contains(&*host.name))
                .collect()
        }
        (None, "list_hosts") => loaded.select(None)?,
        // salt-ssh has no -C, so a compound expression arrives as a glob.
        (None, "glob") => loaded.select(Some(Target::guess(&expression)))?,
        (None, matcher) => loaded.select(Some(Target {
            matcher,
            expression: &expression,
            delimiter: &request.delimiter,
        }))?,
    };
    hosts.retain(|host| host.is_reachable());
    if hosts.is_empty() {
        return Err(error!("no host with an address matches `{expression}`").kind(ErrorKind::NoMatch));
    }
    Ok(hosts)
}

/// Each host's entry, laid over the master's `roster_defaults`.
fn roster(project: &Project, loaded: &Loaded, hosts: &[&Host], request: &RosterRequest) -> Result<Map<String, Value>> {
    let masters_options = request.defaults["ssh_options"]
        .as_array()
        .unwrap_or(&request.ssh_options);
    let mut own_entries = serde_json::to_value(Roster::new(
        Connector::new(project, &loaded.fleet),
        hosts,
        HostKeys::Checked,
    )?)?;
    let mut roster = Map::new();
    for host in hosts {
        let own = own_entries[&*host.name].take();
        let mut options = ssh::in_order_of_strength(host, json::items(&own["ssh_options"]), masters_options).concat();
        options.push(ssh::KEEPALIVE.into());
        let mut entry = request.defaults.clone();
        json::merge(&mut entry, own);
        entry["ssh_options"] = options.into();
        if let (Some(login), Some(salts)) = (loaded.fleet.login(host), &request.login) {
            complete_login(&mut entry, salts, Connector::new(project, &loaded.fleet), &login.host)?;
        }
        roster.insert(host.name.to_string(), entry);
    }
    Ok(roster)
}

/// Where neither the fleet nor Salt names a user, it is Ansible's. That user has Ansible's key too.
fn complete_login(entry: &mut Value, salts: &Value, connector: Connector, reached: &Host) -> Result<()> {
    let own = |field: &str| entry[field].as_str().or(salts[field].as_str());
    let has_credentials = own("priv").or(own("passwd")).is_some();
    let user = reached.text(Field::User);
    if has_credentials || own("user").is_some_and(|own| Some(own) != user) {
        return Ok(());
    }
    let key = connector
        .identity(reached)?
        .map(|file| connector.project.path(file).display().to_string());
    let password = reached.field(Field::Password).and_then(|it| it.value.as_str());
    for (field, value) in [("user", user), ("priv", key.as_deref()), ("passwd", password)] {
        if let Some(value) = value.filter(|value| field == "passwd" || !breaks_command_line(value)) {
            entry[field] = value.into();
        }
    }
    Ok(())
}

/// The fleet's groups and nodegroups for Salt's top files, each as a list of those of `hosts` that are in it.
fn nodegroups(loaded: &Loaded, hosts: &[&Host], left_to_salt: &HashSet<String>) -> Map<String, Value> {
    let mut terms = Map::new();
    for (name, members) in nodegroups::members(loaded, hosts) {
        match members {
            _ if left_to_salt.contains(name) => {}
            Ok(members) => {
                terms.insert(name.to_owned(), json!([nodegroups::list_term(&members)]));
            }
            Err(error) => log::warn!("Salt's top files do not get the nodegroup `{name}`: {error}"),
        }
    }
    terms
}
