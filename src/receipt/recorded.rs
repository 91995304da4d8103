//! The hosts' receipts in the team's record. They answer for a host that cannot be asked, that cannot keep a receipt,
//! or that has its latest one under another login.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::parallel::lock;
use tfleet_config::Project;
use tfleet_inventory::load;
use tfleet_inventory::load::team::{Revision, TeamRecord};
use tfleet_inventory::load::{Loaded, StateKey};
use tfleet_inventory::terraform::RootModule;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::{HostName, fleet};
use tfleet_process::{self as process, lease};

use super::document::{Departure, NAME, ReceiptsDocument, RecordedReceipt};
use super::format::Inputs;
use super::{Receipt, in_clone};
use crate::team::TeamRun;
use crate::team::history::HostResult;

const BETWEEN_TRIES: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct RecordedReceipts<'a> {
    /// `None` for a command that only reads them.
    pub(super) run: Option<&'a TeamRun<'a>>,
    document: Mutex<ReceiptsDocument>,
    has_changed: AtomicBool,
    stored: Mutex<Stored>,
    was_empty: bool,
}

#[derive(Default)]
struct Stored {
    revision: Revision,
    /// The file of an earlier release, which goes once the record has what it held.
    taken_over: Option<PathBuf>,
}

impl<'a> RecordedReceipts<'a> {
    /// `run` has taken the lease.
    pub fn open(project: &Project, state: &StateKey, run: Option<&'a TeamRun<'a>>) -> Result<Self> {
        let (mut document, revision) = match run.and_then(|run| run.locks.record()) {
            Some(record) => record.read(NAME)?,
            None => read_if_possible(project),
        };
        let is_new = document.is_empty();
        let taken_over = in_clone::take_over(project, state, &mut document)?;
        Ok(Self {
            run,
            was_empty: document.is_empty(),
            has_changed: (taken_over.is_some() || is_new != document.is_empty()).into(),
            document: document.into(),
            stored: Stored { revision, taken_over }.into(),
        })
    }

    /// For the state that `up` changes, or in a project without Terraform code that of its first source.
    pub fn of_project(project: &Project, loaded: &Loaded, run: Option<&'a TeamRun<'a>>) -> Result<Self> {
        let located = RootModule::choose(project).and_then(|root| load::locate(project, &root.source()));
        let own = located.as_ref().ok().map(|located| &located.key);
        let state = own
            .or(loaded.states.first())
            .ok_or_else(|| error!("no source was read"))?;
        Self::open(project, state, run)
    }

    /// Whether its run is past the question.
    pub fn has_begun(&self) -> bool {
        self.run.is_some_and(|run| run.id().is_some())
    }

    /// As it is before the first run.
    pub fn was_empty(&self) -> bool {
        self.was_empty
    }

    pub fn mentions(&self, host: &Host) -> bool {
        let document = lock(&self.document);
        document.receipts.contains_key(&host.name)
            || document.taken_up.contains(&host.name)
            || document.configured_without_receipt.contains_key(&host.name)
    }

    pub fn is_configured_without_receipt(&self, host: &Host) -> bool {
        lock(&self.document)
            .configured_without_receipt
            .get(&host.name)
            .is_some_and(|then| {
                then.endpoint == host.endpoint()
                    && !fleet::is_replaced(&then.fingerprints, &host.machine().fingerprints())
            })
    }

    pub fn is_unfinished(&self, host: &Host) -> bool {
        self.is_taken_up(host) || self.receipt_of(host).is_some_and(|it| it.receipt.is_unfinished())
    }

    /// A run was meant for it, and no run has got as far as to write it a receipt.
    pub fn is_only_taken_up(&self, host: &Host) -> bool {
        self.is_taken_up(host) && self.receipt_of(host).is_none()
    }

    pub fn is_taken_up(&self, host: &Host) -> bool {
        lock(&self.document).taken_up.contains(&host.name)
    }

    pub fn receipt_of(&self, host: &Host) -> Option<RecordedReceipt> {
        lock(&self.document).receipts.get(&host.name).cloned()
    }

    /// What it was last built from, even on an earlier machine.
    pub fn inputs_of(&self, host: &Host) -> Option<Inputs> {
        lock(&self.document)
            .receipts
            .get(&host.name)?
            .receipt
            .configured
            .as_ref()?
            .inputs
            .clone()
    }

    /// Saved before any work starts, this leaves the hosts unfinished if the run never gets to them.
    pub fn take_up(&self, hosts: &[HostName]) {
        self.change(|document| {
            for host in hosts {
                document.configured_without_receipt.remove(host);
                document.taken_up.insert(host.clone());
            }
        });
    }

    pub fn queue(&self, hosts: &[HostName]) {
        self.change(|document| document.queued.extend(hosts.iter().cloned()));
    }

    pub fn is_queued(&self, host: &Host) -> bool {
        lock(&self.document).queued.contains(&host.name)
    }

    pub fn departures(&self) -> BTreeMap<HostName, Departure> {
        lock(&self.document).departures.clone()
    }

    pub fn set_departure(&self, host: &HostName, departure: Option<Departure>) {
        self.change(|document| match departure {
            Some(departure) => document.departures.insert(host.clone(), departure),
            None => document.departures.remove(host),
        });
    }

    /// For a receipt that this run writes.
    pub fn keep(&self, host: &Host, receipt: Receipt, home: Option<String>) {
        let has_passed = !receipt.is_unfinished();
        let by_run = self.run.filter(|run| run.id().is_some() && receipt.run() == run.id());
        if let Some(run) = by_run.filter(|_| has_passed) {
            run.note_host(&host.name, HostResult::Ok);
            lock(&self.document).queued.remove(&host.name);
        }
        self.change(|document| document.taken_up.remove(&host.name));
        self.keep_copy(host, RecordedReceipt { receipt, home });
    }

    /// For one that the host has shown.
    pub fn keep_copy(&self, host: &Host, recorded: RecordedReceipt) {
        if self.receipt_of(host).as_ref() != Some(&recorded) {
            self.change(|document| {
                document.configured_without_receipt.remove(&host.name);
                document.receipts.insert(host.name.clone(), recorded);
            });
        }
    }

    /// A run with another record has configured it since.
    pub fn note_as_done(&self, host: &Host) {
        self.change(|document| (document.taken_up.remove(&host.name), document.queued.remove(&host.name)));
    }

    pub fn forget_departed(&self, fleet: &Fleet) {
        let document = &mut *lock(&self.document);
        let size = |it: &ReceiptsDocument| {
            it.configured_without_receipt.len() + it.queued.len() + it.taken_up.len() + it.receipts.len()
        };
        let before = size(document);
        document
            .configured_without_receipt
            .retain(|name, _| fleet.has_host(name));
        document.queued.retain(|name| fleet.has_host(name));
        document.taken_up.retain(|name| fleet.has_host(name));
        document.receipts.retain(|name, _| fleet.has_host(name));
        self.has_changed.fetch_or(size(document) != before, Ordering::SeqCst);
    }

    /// A host may be drained by now, so a store that is down is waited for, as long as the lease lasts.
    pub fn save(&self) -> Result<()> {
        let Some(record) = self.run.and_then(|run| run.locks.record()) else {
            return Ok(());
        };
        let stored = &mut *lock(&self.stored);
        while self.has_changed.swap(false, Ordering::SeqCst) {
            let Err(error) = self.write(record, stored) else { break };
            self.has_changed.store(true, Ordering::SeqCst);
            if error.kind != ErrorKind::Unreachable || process::interrupted() || !lease::is_own() {
                return Err(error);
            }
            process::sleep_until(Instant::now() + BETWEEN_TRIES);
        }
        stored.taken_over.take().map_or(Ok(()), fs_err::remove_file)?;
        Ok(())
    }

    /// Only the lease's holder writes them. So another revision is one of our own whose answer was lost.
    fn write(&self, record: &TeamRecord, stored: &mut Stored) -> Result<()> {
        let document = lock(&self.document).clone();
        stored.revision = record.until_written(|| {
            lease::confirm()?;
            let written = record.write(NAME, &document, &stored.revision)?;
            if written.is_none() {
                stored.revision = record.read::<ReceiptsDocument>(NAME)?.1;
            }
            Ok(written)
        })?;
        Ok(())
    }

    fn change<T>(&self, change: impl FnOnce(&mut ReceiptsDocument) -> T) {
        change(&mut lock(&self.document));
        self.has_changed.store(true, Ordering::SeqCst);
    }
}

fn read_if_possible(project: &Project) -> (ReceiptsDocument, Revision) {
    let read = TeamRecord::of(project).and_then(|record| record.read(NAME));
    read.unwrap_or_else(|error| {
        let level = if error.kind == ErrorKind::NoState {
            log::Level::Debug
        } else {
            log::Level::Warn
        };
        log::log!(
            level,
            "{}. Only the receipts of this login on each host count",
            error.message
        );
        Default::default()
    })
}

/// The hosts that a run took up and did not finish.
pub fn unfinished_hosts(project: &Project, loaded: &Loaded) -> Result<BTreeSet<HostName>> {
    let recorded = RecordedReceipts::of_project(project, loaded, None)?;
    let unfinished = loaded.fleet.hosts.values().filter(|host| recorded.is_unfinished(host));
    Ok(unfinished.map(|host| host.name.clone()).collect())
}
