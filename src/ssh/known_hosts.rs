//! The project's `known_hosts`: declared keys are pinned, and a replaced machine's key is dropped.
//!
//! OpenSSH itself records first keys and refuses changed ones.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::keys_file::KeysFile;
use super::{Connector, KNOWN_HOSTS};
use crate::base::error::Result;
use crate::base::files::{Lock, Record};
use crate::base::stage::Stage;
use crate::fleet;
use crate::fleet::{Field, Fleet, Host};

const MACHINES: &str = "machines.json";
/// How many earlier machines are remembered under one name.
const MOST_SET_ASIDE: usize = 4;

#[derive(Default, Deserialize, Serialize)]
struct SeenMachines {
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

impl Record for SeenMachines {
    const VERSION: u64 = 1;
}

impl Connector<'_> {
    pub fn update_known_hosts(&self) -> Result<()> {
        let _stage = Stage::start("updating the host keys");
        // In a read-only folder there is no lock to be had, and none is needed unless a key must change.
        let lock = self.lock_known_hosts();
        let machines_file = self.project.private(MACHINES);
        let loss = "a machine that was replaced meanwhile needs `tfleet forget`";
        let mut update = Reconciliation {
            keys: KeysFile::read(&self.project.private(KNOWN_HOSTS))?,
            machines: SeenMachines::load_or_start_anew(&machines_file, loss)?,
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
        let mut keys = KeysFile::read(&path)?;
        for name in hosts.iter().filter_map(|host| host.key_name()) {
            keys.take(&name);
        }
        keys.save(&path)
    }

    fn lock_known_hosts(&self) -> Result<Lock> {
        Lock::wait(&self.project.private_for_writing("known_hosts.lock")?, "another tfleet")
    }
}

struct Reconciliation {
    keys: KeysFile,
    machines: SeenMachines,
    has_changed_machines: bool,
}

impl Reconciliation {
    fn follow(&mut self, fleet: &Fleet) {
        self.move_keys_to_their_routes(fleet);
        let mut machines: HashMap<String, Vec<String>> = HashMap::new();
        let mut pinned: HashMap<String, Vec<String>> = HashMap::new();
        for host in fleet.hosts.values() {
            let Some(name) = host.key_name() else { continue };
            for key in host.text(Field::HostKey).unwrap_or_default().trim().lines() {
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
