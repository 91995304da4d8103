//! The local record of which hosts are configured. It answers for hosts that cannot keep a receipt or cannot be asked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::clock::Moment;
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_base::parallel::lock;
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_inventory::terraform::RootModule;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::{HostName, fleet};
use tfleet_tools::migration;

use crate::receipt::Receipt;

const FOLDER: &str = "up";

#[derive(Default, Deserialize, Serialize)]
struct ReceiptCacheFile {
    /// Only a migration adds to these, and each goes when its host gets a receipt.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    configured_without_receipt: BTreeMap<HostName, ConfiguredMachine>,
    /// When a run was started for hosts that it has not got to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    taken_up: BTreeMap<HostName, Moment>,
    /// The same for a run in batches, which leaves those hosts as they are.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    queued: BTreeMap<HostName, Moment>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    departures: BTreeMap<HostName, Departure>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    receipts: BTreeMap<HostName, CachedReceipt>,
}

/// A machine that an apply was about to destroy, and whose `after-destroy` steps have not passed.
#[derive(Clone, Deserialize, Serialize)]
pub struct Departure {
    /// The fingerprints of the objects that end with it.
    pub objects: Vec<String>,
    /// Those that its host had.
    pub machine: Vec<String>,
    /// Those of the steps that its host matched. By then there is no host to match.
    pub targets: Vec<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct CachedReceipt {
    pub receipt: Receipt,
    pub is_on_host: bool,
}

#[derive(Deserialize, Serialize)]
struct ConfiguredMachine {
    endpoint: Option<String>,
    fingerprints: Vec<String>,
}

impl Record for ReceiptCacheFile {
    const MIGRATIONS: &[fn(Value) -> Value] = &[migration::receipt_cache_from_format_1];
}

pub struct ReceiptCache<'a> {
    project: &'a Project,
    /// `None` for one that is never stored.
    name: Option<String>,
    file: Mutex<ReceiptCacheFile>,
    was_empty: bool,
}

impl<'a> ReceiptCache<'a> {
    pub fn open(project: &'a Project, state: &StateKey) -> Result<Self> {
        let name = format!("{FOLDER}/{}-{}.json", state.workspace, StateKey::tag([state]));
        let mut path = project.private(&name);
        // Any state may start from the untagged record, since an entry counts only for the very machine that it names.
        if !path.exists() {
            path = migration::untagged_record(project, FOLDER, &state.workspace);
        }
        let file = ReceiptCacheFile::load_or_start_anew(&path, "only the hosts' own receipts count")?;
        let was_empty =
            file.receipts.is_empty() && file.taken_up.is_empty() && file.configured_without_receipt.is_empty();
        Ok(Self {
            project,
            name: Some(name),
            file: Mutex::new(file),
            was_empty,
        })
    }

    /// For a command that neither reads nor writes receipts.
    pub fn unread(project: &'a Project) -> Self {
        Self {
            project,
            name: None,
            file: Mutex::default(),
            was_empty: true,
        }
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
        self.receipt_of(host).is_some()
            || self.taken_up_at(host).is_some()
            || lock(&self.file).configured_without_receipt.contains_key(&*host.name)
    }

    pub fn is_configured_without_receipt(&self, host: &Host) -> bool {
        lock(&self.file)
            .configured_without_receipt
            .get(&*host.name)
            .is_some_and(|then| {
                then.endpoint == host.endpoint()
                    && !fleet::is_replaced(&then.fingerprints, &host.machine().fingerprints())
            })
    }

    pub fn is_unfinished(&self, host: &Host) -> bool {
        self.taken_up_at(host).is_some() || self.receipt_of(host).is_some_and(|copy| copy.receipt.is_unfinished())
    }

    /// A run was meant for it, and no run has got as far as to write it a receipt.
    pub fn is_only_taken_up(&self, host: &Host) -> bool {
        self.taken_up_at(host).is_some() && self.receipt_of(host).is_none()
    }

    pub fn taken_up_at(&self, host: &Host) -> Option<Moment> {
        lock(&self.file).taken_up.get(&*host.name).copied()
    }

    pub fn receipt_of(&self, host: &Host) -> Option<CachedReceipt> {
        lock(&self.file).receipts.get(&host.name).cloned()
    }

    /// Saved before any work starts, this leaves the hosts unfinished if the run never gets to them.
    pub fn take_up(&self, hosts: &[HostName]) {
        let (mut file, now) = (lock(&self.file), Moment::now());
        for host in hosts {
            file.configured_without_receipt.remove(host);
            file.taken_up.insert(host.clone(), now);
        }
    }

    pub fn queue(&self, hosts: &[HostName]) {
        let now = Moment::now();
        lock(&self.file)
            .queued
            .extend(hosts.iter().map(|host| (host.clone(), now)));
    }

    pub fn is_queued(&self, host: &Host) -> bool {
        lock(&self.file).queued.contains_key(&host.name)
    }

    pub fn departures(&self) -> BTreeMap<HostName, Departure> {
        lock(&self.file).departures.clone()
    }

    pub fn set_departure(&self, host: &HostName, departure: Option<Departure>) {
        let departures = &mut lock(&self.file).departures;
        match departure {
            Some(departure) => departures.insert(host.clone(), departure),
            None => departures.remove(host),
        };
    }

    pub fn keep(&self, host: &Host, mut receipt: Receipt, is_on_host: bool) {
        let configured_at = receipt.configured.as_ref().map(|it| it.time);
        if lock(&self.file).queued.get(&host.name).copied() <= configured_at {
            lock(&self.file).queued.remove(&host.name);
        }
        lock(&self.file).configured_without_receipt.remove(&*host.name);
        lock(&self.file).taken_up.remove(&*host.name);
        // The inputs are most of a receipt's size.
        if is_on_host && let Some(configured) = &mut receipt.configured {
            configured.inputs = None;
        }
        lock(&self.file)
            .receipts
            .insert(host.name.clone(), CachedReceipt { receipt, is_on_host });
    }

    pub fn forget_departed(&self, fleet: &Fleet) {
        lock(&self.file)
            .configured_without_receipt
            .retain(|name, _| fleet.has_host(name));
        lock(&self.file).queued.retain(|name, _| fleet.has_host(name));
        lock(&self.file).taken_up.retain(|name, _| fleet.has_host(name));
        lock(&self.file).receipts.retain(|name, _| fleet.has_host(name));
    }

    pub fn save(&self) -> Result<()> {
        match &self.name {
            Some(name) => lock(&self.file).save(&self.project.private_for_writing(name)?),
            None => Ok(()),
        }
    }
}

/// The hosts that a run took up and did not finish.
pub fn unfinished_hosts(project: &Project, loaded: &Loaded) -> Result<BTreeSet<HostName>> {
    let cache = ReceiptCache::of_project(project, loaded)?;
    let unfinished = loaded.fleet.hosts.values().filter(|host| cache.is_unfinished(host));
    Ok(unfinished.map(|host| host.name.clone()).collect())
}
