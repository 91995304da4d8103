//! The project's `known_hosts`: declared keys are pinned, and a replaced machine's key is dropped.
//!
//! OpenSSH itself records first keys and refuses changed ones.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Access;
use super::access::KNOWN_HOSTS;
use crate::declare::identity;
use crate::error::Result;
use crate::files::{self, Lock, Record};
use crate::fleet::{Field, Host};
use crate::{limits, text};

/// Which machine was last seen at each endpoint. By endpoint, since a cloud hands a freed address to the next machine.
#[derive(Default, Deserialize, Serialize)]
struct Machines {
    endpoints: BTreeMap<String, Vec<String>>,
}

impl Record for Machines {
    const VERSION: u64 = 1;
}

/// A host as `known_hosts` spells it.
pub fn endpoint(host: &Host) -> Option<String> {
    let address = host.destination().ok()?.to_lowercase();
    Some(match host.port() {
        None | Some(22) => address,
        Some(port) => format!("[{address}]:{port}"),
    })
}

/// The fingerprints that change when the host's machine is replaced. A declared `machine_id` is the whole truth.
pub fn machine(host: &Host) -> Vec<String> {
    host.text(Field::MachineId).map_or_else(|| host.machine.clone(), |id| vec![text::fingerprint(id)])
}

impl Access<'_> {
    pub fn update_known_hosts(&self) -> Result<()> {
        let _lock = Lock::wait(&self.project.private_for_writing("known_hosts.lock")?)?;
        let file = self.project.private("machines.json");
        let mut known = Machines::load(&file)?;
        let (mut now, mut dropped, mut pinned) = (HashMap::<_, Vec<_>>::new(), HashSet::new(), Vec::new());
        for (host, endpoint) in self.fleet.hosts.values().filter_map(|host| Some((host, endpoint(host)?))) {
            for key in host.text(Field::HostKey).into_iter().flat_map(|keys| keys.trim().lines()) {
                pinned.push(format!("{endpoint} {}", key.split_whitespace().take(2).collect::<Vec<_>>().join(" ")));
                dropped.insert(endpoint.clone());
            }
            now.entry(endpoint).or_default().extend(machine(host));
        }
        now.retain(|endpoint, machine| !machine.is_empty() && known.endpoints.get(endpoint) != Some(machine));
        let replaced = now.iter().filter(|(endpoint, now)| {
            known.endpoints.get(*endpoint).is_some_and(|old| identity::is_replaced(old, now))
        });
        dropped.extend(replaced.map(|(endpoint, _)| endpoint.clone()));
        self.rewrite(&dropped, &pinned)?;
        if now.is_empty() {
            return Ok(());
        }
        known.endpoints.extend(now);
        known.save(&file)
    }

    /// Drops the recorded keys of some hosts, so that the next contact records new ones.
    pub fn forget(&self, hosts: &[&Host]) -> Result<()> {
        let _lock = Lock::wait(&self.project.private_for_writing("known_hosts.lock")?)?;
        self.rewrite(&hosts.iter().filter_map(|host| endpoint(host)).collect(), &[])
    }

    fn rewrite(&self, dropped: &HashSet<String>, added: &[String]) -> Result<()> {
        let path = self.project.private(KNOWN_HOSTS);
        let old = if path.exists() { text::read_text(&path, limits::DOCUMENT_BYTES)? } else { String::new() };
        let is_dropped = |line: &str| {
            line.split(' ').next().is_some_and(|names| names.split(',').any(|name| dropped.contains(name)))
        };
        let new: Vec<&str> =
            old.lines().filter(|line| !is_dropped(line)).chain(added.iter().map(String::as_str)).collect();
        // A running ssh may be appending, so the file is left alone unless it must change.
        if new.iter().copied().collect::<HashSet<_>>() != old.lines().collect() {
            files::write(
                &path,
                new.iter().flat_map(|line| [line, "\n"]).collect::<String>().as_bytes(),
                files::Access::Owner,
            )?;
        }
        Ok(())
    }
}
