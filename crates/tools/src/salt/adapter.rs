//! The conversation with the roster adapter that `init --salt` writes.
//!
//! Adapters that users have committed keep speaking it, so a new key must be optional, in either direction.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::parallel::{batches, both, stream};
use tfleet_base::{env, error, files, json, limits};
use tfleet_config::Project;
use tfleet_inventory::declare::document;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::Target;
use tfleet_model::fleet::{Declarations, Field, Fleet, Host, Logins};

use super::pillar::{EntryMap, OwnDescription};
use super::roster::{EntryWriter, RosterEntry, breaks_command_line};
use super::{HostKeys, nodegroups, pillar};
use crate::ssh;
use crate::ssh::Connector;

/// Tells the adapter which hosts to serve, since a long list does not fit on a command line.
pub const HOSTS_FILE_VARIABLE: &str = "TFLEET_ROSTER_HOSTS";

/// The target that stands for those hosts. Any other comes from a state, through the mine or `publish`. Without the `*`,
/// salt-ssh would take it for an address.
pub const STEPS_HOSTS: &str = "tfleet-step-hosts*";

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
    /// The `user`, `priv`, `port` and `passwd` of salt-ssh's own flags and settings.
    login: Option<Value>,
    /// The adapter puts a pillar together from its layers, so a group's vars need not be repeated for each host.
    #[serde(default)]
    takes_layers: bool,
}

/// Writes the roster and every pillar at once, so that one salt-ssh run reads the state once.
///
/// It is a JSON map of `roster`, `pillars` and `selves`, each by the host's name, and of `shared` and `nodegroups`. If
/// the adapter takes layers, `pillars` has only the hosts' own vars, which go over those of `layers` that `layers_of`
/// lists for the host, weakest first.
pub fn answer(
    project: &Project,
    loaded: &mut Loaded,
    request: &RosterRequest,
    logins_of: impl FnOnce(&Loaded, &[&Host]) -> Logins,
    out: &mut (impl Write + Send),
) -> Result<()> {
    let left_to_salt = add_masters_nodegroups(loaded, request)?;
    let indexes =
        |hosts: Vec<&Host>| Vec::from_iter(hosts.iter().filter_map(|it| loaded.fleet.hosts.get_index_of(&it.name)));
    let of_step = hosts_of_step(loaded)?;
    let by_name = indexes(targeted_hosts(loaded, request, of_step.as_deref())?);
    // Only the roster's order means anything to Salt, and hosts are quickest to visit as they lie in memory.
    // The answer to a state's own target replaces the step's, whose hosts must keep their pillars and nodegroups.
    let mut in_memory = [by_name.clone(), indexes(of_step.unwrap_or_default())].concat();
    in_memory.sort_unstable();
    in_memory.dedup();
    let logins = logins_of(loaded, &loaded.fleet.hosts_at(&in_memory));
    loaded.add_logins(logins);
    let (loaded, fleet) = (&*loaded, &loaded.fleet);
    let (by_name, hosts) = (fleet.hosts_at(&by_name), fleet.hosts_at(&in_memory));

    let connector = Connector::new(project, fleet);
    let (updated, (shared, nodegroups)) = both(
        || connector.update_known_hosts(),
        || {
            (
                pillar::shared_pillar(project, loaded),
                nodegroups(
                    loaded,
                    if hosts.len() > by_name.len() { &hosts } else { &by_name },
                    &left_to_salt,
                ),
            )
        },
    );
    updated?;
    write!(out, r#"{{"shared":{},"nodegroups":"#, shared?)?;
    out.write_all(&serde_json::to_vec(&nodegroups)?)?;
    let writer = EntryWriter::new(connector, HostKeys::Checked)?;
    write_by_name(out, "roster", &by_name, |host| {
        roster_entry(connector, &writer, host, request)
    })?;
    write_by_name(out, "selves", &hosts, |host| Ok(OwnDescription::of(fleet, host)))?;
    if request.takes_layers {
        write_layered_pillars(out, fleet, &hosts)?;
    } else {
        write_by_name(out, "pillars", &hosts, |host| Ok(EntryMap(fleet.vars(host))))?;
    }
    Ok(out.write_all(b"}")?)
}

/// Writes one more member of the answer. It may be far larger than the fleet, so it is never held as a whole.
fn write_by_name<'a, T: Serialize>(
    out: &mut (impl Write + Send),
    key: &str,
    hosts: &[&'a Host],
    value_of: impl Fn(&'a Host) -> Result<T> + Sync,
) -> Result<()> {
    let write_batch = |batch: Vec<&'a Host>| {
        let mut text = Vec::new();
        for host in batch {
            if !std::ptr::eq(host, hosts[0]) {
                text.push(b',');
            }
            serde_json::to_writer(&mut text, &host.name)?;
            text.push(b':');
            serde_json::to_writer(&mut text, &value_of(host)?)?;
        }
        Ok(text)
    };
    write!(out, r#","{key}":{{"#)?;
    stream(batches(hosts.iter().copied()), write_batch, |text| {
        Ok(out.write_all(&text)?)
    })?;
    Ok(out.write_all(b"}")?)
}

fn write_layered_pillars(out: &mut (impl Write + Send), fleet: &Fleet, hosts: &[&Host]) -> Result<()> {
    let of_groups = fleet.groups.values().map(|group| &group.vars);
    let layers = Vec::from_iter(of_groups.chain(fleet.targeted.iter().map(|targeted| &targeted.vars)));
    let layers_of = |host: &Host| {
        let (defaults, targets) = host.defaults_and_targets(&fleet.targeted);
        let [of_defaults, of_targets] =
            [defaults, targets].map(|indexes| indexes.iter().map(|index| fleet.groups.len() + index));
        let all = of_defaults
            .chain(host.group_indexes().iter().copied())
            .chain(of_targets);
        Vec::from_iter(all.filter(|&index| !layers[index].is_empty()))
    };
    // Those of other hosts stay out of salt-ssh.
    let mut used = BTreeMap::new();
    for index in hosts.iter().flat_map(|host| layers_of(host)) {
        used.entry(index)
            .or_insert_with(|| EntryMap(layers[index].winners().collect()));
    }
    out.write_all(br#","layers":"#)?;
    out.write_all(&serde_json::to_vec(&used)?)?;
    write_by_name(out, "layers_of", hosts, |host| Ok(layers_of(host)))?;
    write_by_name(out, "pillars", hosts, |host| {
        Ok(EntryMap(host.vars.winners().collect()))
    })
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

/// `None` if salt-ssh was not started by a step.
fn hosts_of_step(loaded: &Loaded) -> Result<Option<Vec<&Host>>> {
    let Some(file) = env::var(HOSTS_FILE_VARIABLE) else {
        return Ok(None);
    };
    let listed = files::read_text(Path::new(&file), limits::DOCUMENT_BYTES)?;
    let listed: HashSet<&str> = listed.lines().collect();
    let mut hosts = loaded.fleet.sorted();
    hosts.retain(|host| listed.contains(&*host.name));
    Ok(Some(hosts))
}

fn targeted_hosts<'a>(
    loaded: &'a Loaded,
    request: &RosterRequest,
    of_step: Option<&[&'a Host]>,
) -> Result<Vec<&'a Host>> {
    let expression = json::one_or_many(&request.target)
        .iter()
        .map(json::unquoted)
        .collect::<Vec<_>>()
        .join(",");
    let selected = match (of_step, request.kind.as_str()) {
        (Some(hosts), _) if expression == STEPS_HOSTS => Ok(hosts.to_vec()),
        (_, "list_hosts") => loaded.select(None),
        // salt-ssh has no -C, so a compound expression arrives as a glob.
        (_, "glob") => loaded.select(Some(Target::guess(&expression))),
        (_, matcher) => loaded.select(Some(Target {
            matcher,
            expression: &expression,
            delimiter: &request.delimiter,
        })),
    };
    // To a state, nobody is an answer like any other.
    let is_for_state = of_step.is_some() && expression != STEPS_HOSTS;
    let mut hosts = match selected {
        Err(error) if is_for_state && error.kind == ErrorKind::NoMatch => Vec::new(),
        selected => selected?,
    };
    hosts.retain(|host| host.is_reachable());
    if hosts.is_empty() && !is_for_state {
        return Err(error!("no host with an address matches `{expression}`").kind(ErrorKind::NoMatch));
    }
    Ok(hosts)
}

/// A host's entry, laid over the master's `roster_defaults`.
fn roster_entry<'a>(
    connector: Connector,
    writer: &EntryWriter,
    host: &'a Host,
    request: &'a RosterRequest,
) -> Result<RosterEntry<'a>> {
    let masters_options = request.defaults["ssh_options"]
        .as_array()
        .unwrap_or(&request.ssh_options);
    let mut entry = writer.entry(host)?;
    if let Some(Value::Array(options)) = entry.get_mut("ssh_options") {
        let [first, second] = ssh::in_order_of_strength(host, std::mem::take(options), masters_options.clone());
        *options = first;
        options.extend(second.into_iter().chain([ssh::KEEPALIVE.into()]));
    }
    for (key, default) in json::members(&request.defaults) {
        match entry.get_mut(key) {
            Some(own) => {
                let over = std::mem::replace(own, default.clone());
                json::merge(own, over);
            }
            None => entry.set(key, Cow::Borrowed(default)),
        }
    }
    // salt-ssh would pass port 22, over the one in the user's ssh config.
    if entry.get("port").is_none()
        && request
            .login
            .as_ref()
            .and_then(|it| it.get("port"))
            .is_some_and(Value::is_null)
    {
        entry.set("port", Cow::Owned(Value::Null));
    }
    if let (Some(login), Some(salts)) = (connector.fleet.login(host), &request.login) {
        complete_login(&mut entry, salts, connector, &login.host)?;
    }
    Ok(entry)
}

/// Where neither the fleet nor Salt names a user, it is Ansible's. That user has Ansible's key too.
fn complete_login(entry: &mut RosterEntry, salts: &Value, connector: Connector, reached: &Host) -> Result<()> {
    let own = |field: &str| entry.get(field).and_then(Value::as_str).or(salts[field].as_str());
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
            entry.set(field, Cow::Owned(value.into()));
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
