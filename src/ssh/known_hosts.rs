//! The project's `known_hosts`: declared keys are pinned, and a replaced machine's key is dropped.
//!
//! OpenSSH itself records first keys and refuses changed ones.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Access;
use super::access::KNOWN_HOSTS;
use crate::base::error::Result;
use crate::base::files::{FileMode, Lock, Record};
use crate::base::{files, limits};
use crate::fleet;
use crate::fleet::{Field, Fleet, Host};

const MACHINES: &str = "machines.json";
/// How many earlier machines are remembered under one name.
const MOST_SET_ASIDE: usize = 4;

#[derive(Default, Deserialize, Serialize)]
struct Machines {
    /// Which machine was last seen under each key name. By that, since a cloud hands a freed address to the next one.
    endpoints: BTreeMap<String, Vec<String>>,
    /// Two states may use one private address. Each machine gets its own keys back when its state is next read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    set_aside: BTreeMap<String, Vec<SetAside>>,
}

#[derive(Deserialize, Serialize)]
struct SetAside {
    machine: Vec<String>,
    keys: Vec<String>,
}

impl Record for Machines {
    const VERSION: u64 = 1;
}

impl Access<'_> {
    pub fn update_known_hosts(&self) -> Result<()> {
        // In a read-only folder there is no lock to be had, and none is needed unless a key must change.
        let lock = self.lock_known_hosts();
        let machines_file = self.project.private(MACHINES);
        let loss = "a machine that was replaced meanwhile needs `tfleet forget`";
        let mut update = Update {
            keys: Keys::read(&self.project.private(KNOWN_HOSTS))?,
            machines: Machines::load_or_start_anew(&machines_file, loss)?,
            has_changed_machines: false,
        };
        update.follow(self.fleet);
        if lock.is_err() && !update.keys.has_changed() {
            return Ok(());
        }
        let _lock = lock?;
        update.keys.save(&self.project.private(KNOWN_HOSTS))?;
        if update.has_changed_machines {
            update.machines.save(&machines_file)?;
        }
        Ok(())
    }

    /// Drops the recorded keys of some hosts, so that the next contact records new ones.
    pub fn forget(&self, hosts: &[&Host]) -> Result<()> {
        let _lock = self.lock_known_hosts()?;
        let path = self.project.private(KNOWN_HOSTS);
        let mut keys = Keys::read(&path)?;
        for name in hosts.iter().filter_map(|host| host.key_name()) {
            keys.take(&name);
        }
        keys.save(&path)
    }

    fn lock_known_hosts(&self) -> Result<Lock> {
        Lock::wait(&self.project.private_for_writing("known_hosts.lock")?, "another tfleet")
    }
}

struct Update {
    keys: Keys,
    machines: Machines,
    has_changed_machines: bool,
}

impl Update {
    fn follow(&mut self, fleet: &Fleet) {
        self.move_keys_to_their_routes(fleet);
        let mut machines: HashMap<String, Vec<String>> = HashMap::new();
        let mut pinned: HashMap<String, Vec<String>> = HashMap::new();
        for host in fleet.hosts.values() {
            let Some(name) = host.key_name() else { continue };
            for key in host.text(Field::HostKey).into_iter().flat_map(|keys| keys.trim().lines()) {
                let without_comment = key.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
                pinned.entry(name.clone()).or_default().push(without_comment);
            }
            machines.entry(name).or_default().extend(host.machine_fingerprints());
        }
        for (name, machine) in machines {
            self.see_machine(name, machine);
        }
        for (name, keys) in pinned {
            self.keys.take(&name);
            self.keys.add(&name, keys);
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
            let is_other_machine = recorded.is_some_and(|then| fleet::is_replaced(then, &host.machine_fingerprints()));
            if users[&old] == 1 && !is_other_machine {
                let keys = self.keys.take(&old);
                self.keys.add(&new, keys);
            }
        }
    }

    fn see_machine(&mut self, name: String, machine: Vec<String>) {
        let before = self.machines.endpoints.get(&name).map_or(&[][..], Vec::as_slice);
        // Half way through a replacement a host has fewer parts. The old ones must still be here when the new come.
        if machine.iter().all(|part| before.contains(part)) {
            return;
        }
        if fleet::is_replaced(before, &machine) {
            let earlier = SetAside { machine: before.to_vec(), keys: self.keys.take(&name) };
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

/// The lines of a `known_hosts` file. A line that is removed leaves `None`.
struct Keys {
    original: String,
    lines: Vec<Option<String>>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Keys {
    fn read(path: &Path) -> Result<Self> {
        let bytes = if path.exists() { files::read(path, limits::DOCUMENT_BYTES)? } else { Vec::new() };
        // ssh passes over a line that it cannot read, and so must we.
        let original = String::from_utf8_lossy(&bytes).into_owned();
        let mut keys = Self { original: original.clone(), lines: Vec::new(), by_name: HashMap::new() };
        for line in original.lines() {
            keys.push(line.to_owned());
        }
        Ok(keys)
    }

    fn push(&mut self, line: String) {
        for name in line.split(' ').next().unwrap_or_default().split(',') {
            self.by_name.entry(name.to_owned()).or_default().push(self.lines.len());
        }
        self.lines.push(Some(line));
    }

    fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    fn add(&mut self, name: &str, keys: Vec<String>) {
        for key in keys {
            self.push(format!("{name} {key}"));
        }
    }

    /// Removes a name's lines, and returns their keys.
    fn take(&mut self, name: &str) -> Vec<String> {
        let indexes = self.by_name.remove(name).unwrap_or_default();
        let lines = indexes.into_iter().filter_map(|index| self.lines[index].take());
        lines.filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
    }

    fn has_changed(&self) -> bool {
        let now: HashSet<&str> = self.lines.iter().flatten().map(String::as_str).collect();
        now != self.original.lines().collect()
    }

    /// A running ssh may be appending, so the file is left alone unless it must change.
    fn save(&self, path: &Path) -> Result<()> {
        if self.has_changed() {
            let content: String = self.lines.iter().flatten().flat_map(|line| [line, "\n"]).collect();
            files::write(path, content.as_bytes(), FileMode::Private)?;
        }
        Ok(())
    }
}
