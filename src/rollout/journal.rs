//! The local record of which hosts are configured. It answers for hosts that cannot keep a receipt or cannot be asked.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_inventory::terraform::RootModule;
use tfleet_model::fleet;
use tfleet_model::fleet::{Fleet, Host};

use super::receipt::Receipt;

const FOLDER: &str = "up";

#[derive(Default, Deserialize, Serialize)]
struct JournalFile {
    /// The hosts that passed every step.
    hosts: BTreeMap<String, ConfiguredMachine>,
    /// The hosts that a run took up and did not finish.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unfinished: BTreeSet<String>,
    /// When a run was started for hosts that it has not got to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    taken_up: BTreeMap<String, Moment>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    receipts: BTreeMap<String, LocalCopy>,
}

#[derive(Deserialize, Serialize)]
pub struct LocalCopy {
    pub receipt: Receipt,
    pub is_on_host: bool,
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
    was_empty: bool,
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
        let file = JournalFile::load_or_start_anew(&path, "only the hosts' own receipts count")?;
        let was_empty = file.hosts.is_empty() && file.unfinished.is_empty();
        Ok(Self {
            project,
            name,
            file,
            was_empty,
        })
    }

    /// The one that `up` uses, or in a project without Terraform code that of its first source.
    pub fn of_project(project: &'a Project, loaded: &Loaded) -> Result<Self> {
        let located = RootModule::choose(project).and_then(|root| load::locate(project, &root.source()));
        let own = located.as_ref().ok().map(|located| &located.key);
        let state = own
            .or(loaded.states.first())
            .ok_or_else(|| error!("no source was read"))?;
        Self::open(project, state)
    }

    /// As it is in a fresh clone.
    pub fn was_empty(&self) -> bool {
        self.was_empty
    }

    pub fn mentions(&self, host: &Host) -> bool {
        self.file.hosts.contains_key(&*host.name) || self.is_unfinished(host)
    }

    pub fn is_done(&self, host: &Host) -> bool {
        self.file.hosts.get(&*host.name).is_some_and(|then| {
            then.endpoint == host.endpoint() && !fleet::is_replaced(&then.fingerprints, &host.machine_fingerprints())
        })
    }

    pub fn is_unfinished(&self, host: &Host) -> bool {
        self.file.unfinished.contains(&*host.name)
    }

    pub fn taken_up_at(&self, host: &Host) -> Option<Moment> {
        self.file.taken_up.get(&*host.name).copied()
    }

    pub fn copy_of(&self, host: &Host) -> Option<&LocalCopy> {
        self.file.receipts.get(&*host.name)
    }

    /// Saved before any work starts, this leaves the hosts unfinished if the run never gets to them.
    pub fn take_up(&mut self, hosts: &[&Host]) {
        let now = Moment::now();
        for host in hosts {
            self.set_finished(host, false);
            self.file.taken_up.insert(host.name.to_string(), now);
        }
    }

    pub fn keep(&mut self, host: &Host, mut receipt: Receipt, is_on_host: bool) {
        self.set_finished(host, !receipt.is_unfinished());
        self.file.taken_up.remove(&*host.name);
        // The inputs are most of a receipt's size.
        if is_on_host && let Some(configured) = &mut receipt.configured {
            configured.inputs = None;
        }
        self.file
            .receipts
            .insert(host.name.to_string(), LocalCopy { receipt, is_on_host });
    }

    fn set_finished(&mut self, host: &Host, is_finished: bool) {
        if is_finished {
            let machine = ConfiguredMachine {
                endpoint: host.endpoint(),
                fingerprints: host.machine_fingerprints(),
            };
            self.file.hosts.insert(host.name.to_string(), machine);
            self.file.unfinished.remove(&*host.name);
        } else {
            self.file.hosts.remove(&*host.name);
            self.file.unfinished.insert(host.name.to_string());
        }
    }

    pub fn forget_departed(&mut self, fleet: &Fleet) {
        self.file.hosts.retain(|name, _| fleet.has_host(name));
        self.file.unfinished.retain(|name| fleet.has_host(name));
        self.file.taken_up.retain(|name, _| fleet.has_host(name));
        self.file.receipts.retain(|name, _| fleet.has_host(name));
    }

    pub fn save(&self) -> Result<()> {
        self.file.save(&self.project.private_for_writing(&self.name)?)
    }
}

/// The hosts that a run took up and did not finish.
pub fn unfinished_hosts(project: &Project, loaded: &Loaded) -> Result<BTreeSet<String>> {
    Ok(Journal::of_project(project, loaded)?.file.unfinished)
}
