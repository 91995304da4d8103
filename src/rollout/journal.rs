//! Which hosts of one state are configured, and as which machine, so that `--changed` can finish what a run left.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::files::Record;
use crate::config::Project;
use crate::fleet::{Fleet, Host};
use crate::load::StateKey;
use crate::terraform::RootModule;
use crate::{fleet, load};

const FOLDER: &str = "up";

#[derive(Default, Deserialize, Serialize)]
struct JournalFile {
    /// The hosts that passed every step.
    hosts: BTreeMap<String, ConfiguredMachine>,
    /// The hosts that a run took up and did not finish.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unfinished: BTreeSet<String>,
}

#[derive(Deserialize, Serialize)]
struct ConfiguredMachine {
    endpoint: Option<String>,
    fingerprints: Vec<String>,
}

impl Record for JournalFile {
    const VERSION: u64 = 1;
}

pub struct Journal<'a> {
    project: &'a Project,
    name: String,
    file: JournalFile,
}

impl<'a> Journal<'a> {
    pub fn open(project: &'a Project, state: &StateKey) -> Result<Self> {
        let name = format!("{FOLDER}/{}-{}.json", state.workspace, StateKey::tag([state]));
        // Release 0.2.0 kept one record for each workspace. Any state may start from that, since an entry
        // counts only for the very machine that it names.
        let mut path = project.private(&name);
        if !path.exists() {
            path = project.private(&format!("{FOLDER}/{}.json", state.workspace));
        }
        let file = JournalFile::load_or_start_anew(&path, "every host counts as unfinished")?;
        Ok(Self { project, name, file })
    }

    /// In a fresh clone, as in CI, the hosts that exist before the first apply count as configured.
    /// A clone with a record of any other state is not fresh: this one's backend may just have moved.
    pub fn adopt_in_fresh_clone(&mut self, before: &Fleet) {
        if !has_any_record(self.project) {
            self.finish(&before.sorted());
        }
    }

    pub fn is_done(&self, host: &Host) -> bool {
        self.file.hosts.get(&*host.name).is_some_and(|then| {
            then.endpoint == host.endpoint() && !fleet::is_replaced(&then.fingerprints, &host.machine_fingerprints())
        })
    }

    /// Saved before any work on the hosts starts, this leaves them unfinished if the run is killed.
    pub fn withdraw(&mut self, hosts: &[&Host]) {
        for host in hosts {
            self.file.hosts.remove(&*host.name);
            self.file.unfinished.insert(host.name.to_string());
        }
    }

    pub fn finish(&mut self, hosts: &[&Host]) {
        for host in hosts {
            let machine = ConfiguredMachine {
                endpoint: host.endpoint(),
                fingerprints: host.machine_fingerprints(),
            };
            self.file.hosts.insert(host.name.to_string(), machine);
            self.file.unfinished.remove(&*host.name);
        }
    }

    pub fn forget_departed(&mut self, fleet: &Fleet) {
        self.file.hosts.retain(|name, _| fleet.has_host(name.as_str()));
        self.file.unfinished.retain(|name| fleet.has_host(name.as_str()));
    }

    pub fn save(&self) -> Result<()> {
        self.file.save(&self.project.private_for_writing(&self.name)?)
    }
}

fn has_any_record(project: &Project) -> bool {
    let Ok(entries) = std::fs::read_dir(project.private(FOLDER)) else {
        return false;
    };
    entries
        .flatten()
        .any(|entry| entry.path().extension() == Some("json".as_ref()))
}

/// The hosts that `up` took up and did not finish. None where `up` could not run.
pub fn unfinished_hosts(project: &Project) -> Result<BTreeSet<String>> {
    let Ok(root) = RootModule::choose(project) else {
        return Ok(BTreeSet::new());
    };
    let state = load::locate(project, &root.source())?.key;
    Ok(Journal::open(project, &state)?.file.unfinished)
}
