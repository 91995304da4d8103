//! The project's `known_hosts`: declared keys are pinned, and a replaced machine's key is dropped.
//!
//! OpenSSH itself records first keys and refuses changed ones.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tfleet_base::error::Result;
use tfleet_base::files::{FileMode, Record};
use tfleet_base::maps::QuickMap;
use tfleet_base::stage::Stage;
use tfleet_config::PRIVATE_DIR;
use tfleet_inventory::load::team::{HostKeys, SharedFleet, TeamView};
use tfleet_model::fleet;
use tfleet_model::fleet::{Field, Fleet, Host};
use tfleet_process::Lock;

use super::keys_file::{KeysFile, Machines, address_with_port};
use super::shared_keys::{self, KeysByName};
use super::{Connector, known_hosts_file};

const MACHINES: &str = "machines.json";
const LOSS: &str = "a machine that was replaced meanwhile needs `tfleet forget`";
/// How many earlier machines are remembered under one name.
const MOST_SET_ASIDE: usize = 4;

#[derive(Default, Deserialize, Serialize)]
struct SeenMachines {
    /// Which machine was last seen under each key name. By that, since a cloud hands a freed address to the next one.
    endpoints: Machines,
    /// Two states may use one private address. Each machine gets its own keys back when its state is next read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    set_aside: BTreeMap<String, Vec<SetAside>>,
    /// By the host's name. The inventory script cannot ask Ansible for the address and port that it really uses.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    reached_as: BTreeMap<String, OtherName>,
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
struct OtherName {
    declared: String,
    used: String,
}

#[derive(Deserialize, Serialize)]
struct SetAside {
    machine: Vec<String>,
    keys: Vec<String>,
}

impl Record for SeenMachines {}

impl Connector<'_> {
    pub fn update_known_hosts(&self, team: &TeamView) -> Result<()> {
        let _stage = Stage::start("updating the host keys");
        // In a read-only folder there is no lock to be had, and none is needed unless a key must change.
        let lock = self.lock_known_hosts();
        let machines_file = self.project.private(MACHINES);
        let mut update = Reconciliation {
            keys: self.read_keys()?,
            machines: SeenMachines::load_or_start_anew(&machines_file, LOSS)?,
            has_changed_machines: false,
        };
        // Another clone may have replaced a machine and committed its key, which our own record knows nothing of.
        if self.is_committed() {
            update.machines.endpoints = update.keys.machines();
        }
        update.follow(self, &team.shared.host_keys);
        if update.has_changed_machines {
            update.machines.endpoints.sort_unstable_keys();
        }
        if self.is_committed() {
            update.keys.set_machines(&update.machines.endpoints);
        }
        if lock.is_err() && !update.keys.has_changed() {
            return Ok(());
        }
        let _lock = lock?;
        update.keys.save(&known_hosts_file(self.project))?;
        if update.has_changed_machines {
            update.machines.save(&machines_file)?;
        }
        Ok(())
    }

    /// Gives the team the keys that this clone has of the fleet's machines, and of the jump hosts on the way.
    pub fn share_keys(&self, team: &TeamView) -> Result<()> {
        // The cached state may have machines that have since been replaced.
        let Some(record) = team
            .record
            .as_ref()
            .filter(|it| !it.is_in_clone && !self.project.flags().offline)
        else {
            return Ok(());
        };
        let own = self.own_keys()?;
        let parts: HashSet<String> = self
            .fleet
            .hosts
            .values()
            .flat_map(|host| host.machine().fingerprints())
            .collect();
        let change = |keys: &mut KeysByName| {
            let has_departures = self.project.reads_whole_fleet() && shared_keys::drop_departed(keys, &parts);
            shared_keys::contribute(keys, &own) || has_departures
        };
        if team.failure.is_some() || change(&mut team.shared.host_keys.clone()) {
            record.update_shared(|shared| Ok(change(&mut shared.host_keys)))?;
        }
        Ok(())
    }

    fn own_keys(&self) -> Result<KeysByName> {
        let keys = self.read_keys()?;
        let seen = SeenMachines::load_or_start_anew(&self.project.private(MACHINES), LOSS)?;
        let ports = OtherPorts::new(self, &keys, &seen);
        let mut own = KeysByName::new();
        for (host, name) in seen
            .all_key_names(self)
            .into_iter()
            .filter(|(host, _)| !host.has_pinned_key())
        {
            own.entry(name)
                .or_default()
                .machine
                .extend(host.machine().fingerprints());
        }
        for name in self.outside_key_names() {
            own.entry(name).or_default();
        }
        for (name, HostKeys { lines, .. }) in &mut own {
            let names = ports.other_names(name).chain([name]);
            lines.extend(names.flat_map(|name| keys.lines_of(name)).cloned());
        }
        own.retain(|_, keys| !keys.lines.is_empty());
        Ok(own)
    }

    /// Those of the jump hosts that are not in the fleet.
    pub fn outside_key_names(&self) -> std::collections::BTreeSet<String> {
        let asked = self
            .fleet
            .hosts
            .values()
            .filter(|host| self.fleet.asked_about.contains(&host.name));
        let hops = asked.flat_map(|host| self.hops(host).unwrap_or_default());
        hops.filter(|hop| hop.host.is_none()).map(|hop| hop.key_name).collect()
    }

    /// Drops the recorded keys of some hosts, in every clone, so that the next contact records new ones.
    pub fn forget(&self, hosts: &[&Host], team: &TeamView) -> Result<()> {
        let seen = SeenMachines::load_or_start_anew(&self.project.private(MACHINES), LOSS)?;
        let names = |host: &&Host| seen.key_name(self, host).into_iter().chain(self.other_key_names(host));
        self.forget_names(&Vec::from_iter(hosts.iter().flat_map(names)), team)
    }

    pub fn forget_names(&self, names: &[String], team: &TeamView) -> Result<()> {
        if let Some(record) = &team.record {
            record.update_shared(|shared: &mut SharedFleet| Ok(shared_keys::forget(shared, names)))?;
        }
        let _lock = self.lock_known_hosts()?;
        let mut keys = self.read_keys()?;
        let mut noted = keys.machines();
        let seen = SeenMachines::load_or_start_anew(&self.project.private(MACHINES), LOSS)?;
        let ports = OtherPorts::new(self, &keys, &seen);
        for name in names {
            ports.drop_keys(name, &mut keys);
            keys.take(name);
            noted.shift_remove(name);
        }
        keys.set_machines(&noted);
        keys.save(&known_hosts_file(self.project))
    }

    fn is_committed(&self) -> bool {
        self.project.settings().ssh.known_hosts.is_some()
    }

    fn read_keys(&self) -> Result<KeysFile> {
        let mode = if self.is_committed() {
            FileMode::Public
        } else {
            FileMode::Private
        };
        KeysFile::read(&known_hosts_file(self.project), mode)
    }

    /// One lock serves all environments, which may share the file.
    fn lock_known_hosts(&self) -> Result<Lock> {
        self.project.private_for_writing(MACHINES)?;
        // ssh records keys only in a folder that exists.
        fs_err::create_dir_all(std::path::absolute(known_hosts_file(self.project))?.with_file_name(""))?;
        Lock::wait(
            &tfleet_config::in_clone(self.project.dir())
                .join(PRIVATE_DIR)
                .join("known_hosts.lock"),
            "another tfleet",
        )
    }
}

impl SeenMachines {
    fn last_seen(&self, name: &str) -> &[String] {
        self.endpoints.get(name).map_or(&[], Vec::as_slice)
    }

    fn all_key_names<'f>(&self, connector: &Connector<'f>) -> Vec<(&'f Host, String)> {
        let mut all = Vec::with_capacity(connector.fleet.hosts.len());
        for host in connector.fleet.hosts.values() {
            let names = self
                .key_name(connector, host)
                .into_iter()
                .chain(connector.other_key_names(host));
            all.extend(names.map(|name| (host, name)));
        }
        all
    }

    /// For a host that the tools were not asked about, the name that it had when they last were.
    fn key_name(&self, connector: &Connector, host: &Host) -> Option<String> {
        let name = connector.key_name(host)?;
        match self.reached_as.get(&*host.name) {
            Some(other) if other.declared == name && !connector.fleet.asked_about.contains(&host.name) => {
                Some(other.used.clone())
            }
            _ => Some(name),
        }
    }
}

/// The user's ssh config may give a port to a host that has none. ssh then records its key under `[address]:port`.
struct OtherPorts {
    /// By the address, the recorded names that are no host's.
    unclaimed: HashMap<String, Vec<String>>,
    /// The addresses of the hosts with a port.
    shared: HashSet<String>,
    /// The names of the hosts without one.
    portless: HashSet<String>,
}

impl OtherPorts {
    fn new(connector: &Connector, keys: &KeysFile, seen: &SeenMachines) -> Self {
        let mut ports = Self {
            unclaimed: keys.names_with_ports(),
            shared: HashSet::new(),
            portless: HashSet::new(),
        };
        let hosts = connector.fleet.hosts.values();
        if ports.unclaimed.is_empty() && !hosts.clone().any(Host::has_pinned_key) {
            return ports;
        }
        for (host, name) in hosts.filter_map(|host| Some((host, seen.key_name(connector, host)?))) {
            if let Some(address) = address_with_port(&name) {
                ports.shared.insert(address.to_owned());
                ports
                    .unclaimed
                    .entry(address.to_owned())
                    .or_default()
                    .retain(|other| *other != name);
            } else if host.port().is_none() && connector.key_alias(host).is_none() {
                ports.portless.insert(name);
            }
        }
        ports
    }

    fn other_names(&self, name: &str) -> impl Iterator<Item = &String> {
        let others = self.unclaimed.get(name).filter(|_| self.portless.contains(name));
        // A pattern stands in the line of the name itself.
        others.into_iter().flatten().filter(|other| !other.ends_with('*'))
    }

    fn drop_keys(&self, name: &str, keys: &mut KeysFile) {
        for other in self.other_names(name) {
            keys.take(other);
        }
    }

    /// The names that a declared key is written under.
    fn patterns(&self, name: &str) -> String {
        if self.portless.contains(name) && !self.shared.contains(name) {
            return format!("{name},[{name}]:*");
        }
        name.to_owned()
    }
}

struct Reconciliation {
    keys: KeysFile,
    machines: SeenMachines,
    has_changed_machines: bool,
}

impl Reconciliation {
    fn follow(&mut self, connector: &Connector, of_team: &KeysByName) {
        let fleet = connector.fleet;
        if connector.project.environment_in_shared_known_hosts().is_none() {
            self.move_keys_to_their_routes(fleet);
            self.note_other_names(connector);
        }
        let mut named = Vec::with_capacity(fleet.hosts.len());
        let mut with_news = HashSet::new();
        // In the fleet's order, so that every clone writes the same file.
        let mut pinned: QuickMap<String, Vec<String>> = QuickMap::default();
        for (host, name) in self.machines.all_key_names(connector) {
            for key in host.text(Field::HostKey).unwrap_or_default().trim().lines() {
                let without_comment = key.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
                pinned.entry(name.clone()).or_default().push(without_comment);
            }
            // Half way through a replacement a host has fewer parts. The old ones must still be here when the new come.
            let before = self.machines.last_seen(&name);
            if !host.machine().fingerprints().iter().all(|part| before.contains(part)) {
                with_news.insert(name.clone());
            }
            named.push((name, host));
        }
        // Hosts with one address and port have one key.
        let mut machines = Machines::default();
        for (name, host) in named.iter().filter(|(name, _)| with_news.contains(name)) {
            machines
                .entry(name.clone())
                .or_default()
                .extend(host.machine().fingerprints());
        }
        let ports = OtherPorts::new(connector, &self.keys, &self.machines);
        for (name, machine) in machines {
            if fleet::is_replaced(self.machines.last_seen(&name), &machine) {
                ports.drop_keys(&name, &mut self.keys);
            }
            self.see_machine(name, machine);
        }
        if !of_team.is_empty() {
            let names: tfleet_base::maps::QuickSet<&str> = named.iter().map(|(name, _)| name.as_str()).collect();
            shared_keys::adopt(of_team, &mut self.keys, |name| {
                names.contains(name).then(|| self.machines.last_seen(name))
            });
        }
        let ports = if pinned.is_empty() {
            ports
        } else {
            OtherPorts::new(connector, &self.keys, &self.machines)
        };
        for (name, keys) in pinned {
            ports.drop_keys(&name, &mut self.keys);
            self.keys.take(&name);
            self.keys.add(&ports.patterns(&name), keys);
        }
    }

    fn note_other_names(&mut self, connector: &Connector) {
        let fleet = connector.fleet;
        let noted = self.machines.reached_as.keys().map(String::as_str);
        let names = noted.filter(|name| fleet.asked_about.contains(*name));
        let names = names.chain(fleet.logins.keys().map(|name| &**name));
        for host in Vec::from_iter(names.filter_map(|name| fleet.hosts.get(name))) {
            let names = host
                .key_name()
                .zip(connector.key_name(host))
                .filter(|(declared, used)| declared != used);
            let now = names.map(|(declared, used)| OtherName { declared, used });
            let before = match &now {
                Some(other) => self.machines.reached_as.insert(host.name.to_string(), other.clone()),
                None => self.machines.reached_as.remove(&*host.name),
            };
            self.has_changed_machines |= before != now;
        }
    }

    /// A host that gets a jump host, or had one when keys were recorded by address alone, keeps its key.
    fn move_keys_to_their_routes(&mut self, fleet: &Fleet) {
        let mut to_move = Vec::new();
        for host in fleet.hosts.values().filter(|host| host.field(Field::Jump).is_some()) {
            if let (Some(old), Some(new)) = (host.endpoint(), host.key_name())
                && self.keys.has(&old)
                && !self.keys.has(&new)
                && !self.machines.endpoints.contains_key(&new)
            {
                to_move.push((host, old, new));
            }
        }
        if to_move.is_empty() {
            return;
        }
        let mut users: HashMap<String, usize> = HashMap::new();
        for endpoint in fleet.hosts.values().filter_map(Host::endpoint) {
            *users.entry(endpoint).or_default() += 1;
        }
        for (host, old, new) in to_move {
            let recorded = self.machines.endpoints.get(&old);
            let is_other_machine =
                recorded.is_some_and(|then| fleet::is_replaced(then, &host.machine().fingerprints()));
            if users[&old] == 1 && !is_other_machine {
                let keys = self.keys.take(&old);
                self.keys.add(&new, keys);
            }
        }
    }

    fn see_machine(&mut self, name: String, machine: Vec<String>) {
        let before = self.machines.last_seen(&name);
        if fleet::is_replaced(before, &machine) {
            log::debug!("the machine at {name} was replaced, so its recorded key is dropped");
            let earlier = SetAside {
                machine: before.to_vec(),
                keys: self.keys.take(&name),
            };
            let set_aside = self.machines.set_aside.entry(name.clone()).or_default();
            if let Some(returned) = set_aside.iter().position(|other| other.machine == machine) {
                self.keys.add(&name, set_aside.remove(returned).keys);
            }
            set_aside.insert(0, earlier);
            set_aside.truncate(MOST_SET_ASIDE);
        }
        self.machines.endpoints.insert(name, machine);
        self.has_changed_machines = true;
    }
}
