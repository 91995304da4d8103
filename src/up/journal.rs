//! Which hosts are configured, and as which machine, so that `--changed` can finish what a run left undone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Project;
use crate::declare::identity;
use crate::error::Result;
use crate::files::Record;
use crate::fleet::{Fleet, Host};
use crate::ssh::known_hosts;

#[derive(Default, Deserialize, Serialize)]
struct Configured {
    hosts: BTreeMap<String, Machine>,
}

#[derive(Deserialize, Serialize)]
struct Machine {
    endpoint: Option<String>,
    fingerprints: Vec<String>,
}

impl Record for Configured {
    const VERSION: u64 = 1;
}

pub struct Journal {
    path: PathBuf,
    configured: Configured,
}

impl Journal {
    pub fn open(project: &Project, workspace: &str) -> Result<Self> {
        let path = project.private_for_writing(&format!("up/{workspace}.json"))?;
        Ok(Self { configured: Configured::load(&path)?, path })
    }

    /// In a fresh clone, as in CI, the hosts that exist before the first apply count as configured.
    pub fn begin(&mut self, before: &Fleet) -> Result<()> {
        if self.path.exists() { Ok(()) } else { self.finish(&before.sorted()) }
    }

    pub fn is_done(&self, host: &Host) -> bool {
        self.configured.hosts.get(&*host.name).is_some_and(|then| {
            then.endpoint == known_hosts::endpoint(host)
                && !identity::is_replaced(&then.fingerprints, &known_hosts::machine(host))
        })
    }

    /// Marks the hosts as unfinished before any work on them starts, so that a killed run leaves them so.
    pub fn start(&mut self, fleet: &Fleet, hosts: &[&Host]) -> Result<()> {
        self.configured.hosts.retain(|name, _| fleet.hosts.contains_key(name.as_str()));
        for host in hosts {
            self.configured.hosts.remove(&*host.name);
        }
        self.configured.save(&self.path)
    }

    pub fn finish(&mut self, hosts: &[&Host]) -> Result<()> {
        let machine =
            |host| Machine { endpoint: known_hosts::endpoint(host), fingerprints: known_hosts::machine(host) };
        self.configured.hosts.extend(hosts.iter().map(|host| (host.name.to_string(), machine(host))));
        self.configured.save(&self.path)
    }
}
