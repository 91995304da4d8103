//! Which hosts of one state are configured, and as which machine, so that `--changed` can finish what a run left.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::files::Record;
use crate::config::Project;
use crate::fleet;
use crate::fleet::{Fleet, Host};
use crate::load::StateKey;

const FOLDER: &str = "up";

#[derive(Default, Deserialize, Serialize)]
struct Progress {
    /// The hosts that passed every step.
    hosts: BTreeMap<String, Machine>,
    /// The hosts that a run took up and did not finish.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unfinished: BTreeSet<String>,
}

#[derive(Deserialize, Serialize)]
struct Machine {
    endpoint: Option<String>,
    fingerprints: Vec<String>,
}

impl Record for Progress {
    const VERSION: u64 = 1;
}

pub struct Journal<'a> {
    project: &'a Project,
    name: String,
    progress: Progress,
}

impl<'a> Journal<'a> {
    pub fn open(project: &'a Project, state: &StateKey) -> Result<Self> {
        let name = format!("{FOLDER}/{}-{}.json", state.workspace, StateKey::tag([state]));
        // Release 0.2.0 kept one record for each workspace. Any state may start from that, since an entry
        // counts only for the very machine that it names.
        let files = [project.private(&name), project.private(&format!("{FOLDER}/{}.json", state.workspace))];
        let progress = match files.iter().find(|file| file.exists()) {
            Some(file) => Progress::load_or_start_anew(file, "every host counts as unfinished")?,
            None => Progress::default(),
        };
        Ok(Self { project, name, progress })
    }

    /// In a fresh clone, as in CI, the hosts that exist before the first apply count as configured.
    /// A clone with a record of any other state is not fresh: this one's backend may just have moved.
    pub fn adopt_in_fresh_clone(&mut self, before: &Fleet) {
        let records = std::fs::read_dir(self.project.private(FOLDER)).into_iter().flatten().flatten();
        let mut records = records.map(|entry| entry.path());
        if !records.any(|path: PathBuf| path.extension().is_some_and(|extension| extension == "json")) {
            self.finish(&before.sorted());
        }
    }

    pub fn is_done(&self, host: &Host) -> bool {
        self.progress.hosts.get(&*host.name).is_some_and(|then| {
            then.endpoint == host.endpoint() && !fleet::is_replaced(&then.fingerprints, &host.machine_fingerprints())
        })
    }

    pub fn unfinished(&self) -> &BTreeSet<String> {
        &self.progress.unfinished
    }

    /// Saved before any work on the hosts starts, this leaves them unfinished if the run is killed.
    pub fn withdraw(&mut self, hosts: &[&Host]) {
        for host in hosts {
            self.progress.hosts.remove(&*host.name);
            self.progress.unfinished.insert(host.name.to_string());
        }
    }

    pub fn finish(&mut self, hosts: &[&Host]) {
        for host in hosts {
            let machine = Machine { endpoint: host.endpoint(), fingerprints: host.machine_fingerprints() };
            self.progress.hosts.insert(host.name.to_string(), machine);
            self.progress.unfinished.remove(&*host.name);
        }
    }

    pub fn forget_departed(&mut self, fleet: &Fleet) {
        self.progress.hosts.retain(|name, _| fleet.hosts.contains_key(name.as_str()));
        self.progress.unfinished.retain(|name| fleet.hosts.contains_key(name.as_str()));
    }

    pub fn save(&self) -> Result<()> {
        self.progress.save(&self.project.private_for_writing(&self.name)?)
    }
}
