//! The conversation with the roster adapter that `init --salt` writes.
//!
//! Adapters that users have committed keep speaking it, so a new key must be optional, in either direction.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::json::RawMap;
use tfleet_base::parallel::both;
use tfleet_base::{env, error, files, json, limits};
use tfleet_config::Project;
use tfleet_inventory::declare::document;
use tfleet_inventory::load::Loaded;
use tfleet_inventory::select::{Reading, Registry, Target};
use tfleet_model::fleet::{Declarations, Field, Fleet, Host, Logins};

use super::pillar::OwnDescription;
use super::roster::{EntryWriter, RosterEntry, breaks_command_line};
use super::{HostKeys, nodegroups, pillar, python};
use crate::entry_map::EntryMap;
use crate::ssh;
use crate::ssh::Connector;

/// Tells the adapter which hosts to serve, since a long list does not fit on a command line.
pub const HOSTS_FILE_VARIABLE: &str = "TFLEET_ROSTER_HOSTS";

/// The target that stands for those hosts. Any other comes from a state, through the mine or `publish`. Without the `*`,
/// salt-ssh would take it for an address.
pub const STEPS_HOSTS: &str = "tfleet-step-hosts*";

/// Set while salt-ssh only renders what it would send.
pub const REPLAY_VARIABLE: &str = "TFLEET_SALT_REPLAY";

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
    login: Map<String, Value>,
    /// An adapter that does not say so would take a host's own vars for its whole pillar.
    #[serde(rename = "takes_layers")]
    _takes_layers: IgnoredAny,
    /// Only then can it keep a replay from reaching the hosts.
    #[serde(default)]
    takes_plugin: bool,
    /// The target is that of the mine, of `publish`, or a term in a top file.
    #[serde(default)]
    is_for_state: bool,
}

impl RosterRequest {
    pub fn read(input: impl Read) -> Result<Self> {
        let of_other_version =
            || error!("the roster adapter is from another version of tfleet"; "run `tfleet init --salt`");
        let request: Self = serde_json::from_reader(input).map_err(|cause| of_other_version().caused_by(cause))?;
        if env::var(REPLAY_VARIABLE).is_some() && !request.takes_plugin {
            return Err(of_other_version());
        }
        Ok(request)
    }
}

/// The roster and every pillar at once, so that one salt-ssh run reads the state once. Each [`RawMap`] is by host.
#[derive(Serialize)]
pub struct RosterAnswer<'a> {
    /// Python that the adapter runs inside salt-ssh.
    plugin: String,
    own_matchers: Letters,
    /// The roster has every host, and each must be matched by its own grains and pillar.
    leaves_target_to_hosts: bool,
    shared: Box<RawValue>,
    nodegroups: Map<String, Value>,
    roster: RawMap<'a>,
    selves: RawMap<'a>,
    /// The vars of groups and targets, which so need not be repeated for each host.
    layers: BTreeMap<usize, EntryMap<'a>>,
    /// Those of `layers` that a host has, weakest first.
    layers_of: RawMap<'a>,
    /// A host's own vars, which go over its layers.
    pillars: RawMap<'a>,
}

/// By the matcher's name.
pub type Letters = BTreeMap<String, Option<char>>;

/// Those that `tfleet.toml` adds or changes.
pub fn own_matchers(project: &Project, registry: &Registry) -> Letters {
    let own = registry
        .entries()
        .filter(|(name, _)| project.settings().matchers.contains_key(*name));
    own.map(|(name, entry)| (name.to_owned(), entry.letter)).collect()
}

pub fn answer<'a>(
    project: &Project,
    loaded: &'a mut Loaded,
    request: &RosterRequest,
    logins_of: impl FnOnce(&Loaded, &[&Host]) -> Logins,
) -> Result<RosterAnswer<'a>> {
    let left_to_salt = add_masters_nodegroups(loaded, request)?;
    let indexes =
        |hosts: Vec<&Host>| Vec::from_iter(hosts.iter().filter_map(|it| loaded.fleet.hosts.get_index_of(&it.name)));
    let of_step = hosts_of_step(loaded)?;
    let (targeted, leaves_target_to_hosts) = targeted_hosts(loaded, request, of_step.as_deref())?;
    let by_name = indexes(targeted);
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
        || connector.update_known_hosts(&loaded.team),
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
    let all_layers = Vec::from_iter(fleet.shared_var_layers());
    let layers_of = |host| {
        fleet
            .shared_layers_of(host)
            .filter(|&position| !all_layers[position].is_empty())
    };
    // Those of other hosts stay out of salt-ssh.
    let mut layers = BTreeMap::new();
    for position in hosts.iter().flat_map(|host| layers_of(host)) {
        layers
            .entry(position)
            .or_insert_with(|| EntryMap(all_layers[position].winners().collect()));
    }
    let writer = EntryWriter::new(connector, HostKeys::Checked)?;
    Ok(RosterAnswer {
        plugin: python::self_contained(include_str!("../../../../adapters/salt/plugin.py")),
        own_matchers: own_matchers(project, &loaded.registry),
        leaves_target_to_hosts,
        shared: shared?,
        nodegroups,
        roster: json::raw_map(&by_name, |&host| {
            Ok((&host.name, roster_entry(connector, &writer, host, request)?))
        })?,
        selves: json::raw_map(&hosts, |&host| Ok((&host.name, OwnDescription::of(fleet, host))))?,
        layers,
        layers_of: json::raw_map(&hosts, |&host| Ok((&host.name, Vec::from_iter(layers_of(host)))))?,
        pillars: json::raw_map(&hosts, |&host| {
            Ok((&host.name, EntryMap(host.vars.winners().collect())))
        })?,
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

/// And whether only the hosts themselves can tell which of them the target matches.
fn targeted_hosts<'a>(
    loaded: &'a Loaded,
    request: &RosterRequest,
    of_step: Option<&[&'a Host]>,
) -> Result<(Vec<&'a Host>, bool)> {
    let expression = json::one_or_many(&request.target)
        .iter()
        .map(json::unquoted)
        .collect::<Vec<_>>()
        .join(",");
    let target = match request.kind.as_str() {
        "list_hosts" => None,
        // salt-ssh has no -C, so a compound expression arrives as a glob.
        "glob" => Some(Target::guess(&expression)),
        matcher => Some(Target {
            matcher,
            expression: &expression,
            delimiter: &request.delimiter,
        }),
    };
    let is_for_state = request.is_for_state || (of_step.is_some() && expression != STEPS_HOSTS);
    let (mut hosts, is_left_to_hosts) = match (of_step, target) {
        (Some(hosts), _) if expression == STEPS_HOSTS => (hosts.to_vec(), false),
        // To a state, nobody is an answer like any other.
        (_, Some(target)) if is_for_state => {
            let matched = loaded.registry.evaluate_rule(&loaded.fleet, target)?;
            if request.is_for_state && matched.readings.iter().any(|it| is_undeclared(&loaded.fleet, it)) {
                (loaded.fleet.sorted(), true)
            } else {
                (matched.sorted(&loaded.fleet), false)
            }
        }
        _ => (loaded.select(target)?, false),
    };
    hosts.retain(|host| host.is_reachable() && (!is_for_state || loaded.fleet.uses_ssh(host)));
    if hosts.is_empty() && !is_for_state {
        return Err(error!("no host with an address matches `{expression}`").kind(ErrorKind::NoMatch));
    }
    Ok((hosts, is_left_to_hosts))
}

fn is_undeclared(fleet: &Fleet, reading: &Reading) -> bool {
    let mut hosts = fleet.hosts.values();
    match reading {
        Reading::Fact(Some(key)) => !hosts.any(|host| host.facts.get(key).is_some()),
        Reading::Var(Some(key)) => !hosts.any(|host| fleet.var(host, key).is_some()),
        _ => false,
    }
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
    if entry.get("port").is_none() && request.login.get("port").is_some_and(Value::is_null) {
        entry.set("port", Cow::Owned(Value::Null));
    }
    if let Some(login) = connector.fleet.login(host) {
        complete_login(&mut entry, &request.login, connector, &login.host)?;
    }
    Ok(entry)
}

/// Where neither the fleet nor Salt names a user, it is Ansible's. That user has Ansible's key too.
fn complete_login(
    entry: &mut RosterEntry,
    salts: &Map<String, Value>,
    connector: Connector,
    reached: &Host,
) -> Result<()> {
    let own = |field: &str| {
        entry
            .get(field)
            .and_then(Value::as_str)
            .or_else(|| salts.get(field)?.as_str())
    };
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
