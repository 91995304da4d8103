//! What releases up to 0.5.0 kept of the hosts in each clone. The first run that changes hosts moves it into the record.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::clock::Moment;
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_config::ProjectDir;
use tfleet_inventory::load::StateKey;
use tfleet_model::HostName;
use tfleet_tools::migration;

use super::Receipt;
use super::document::{ConfiguredMachine, Departure, ReceiptsDocument, RecordedReceipt};

const FOLDER: &str = "up";

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct CloneFile {
    configured_without_receipt: BTreeMap<HostName, ConfiguredMachine>,
    taken_up: BTreeMap<HostName, Moment>,
    queued: BTreeMap<HostName, Moment>,
    departures: BTreeMap<HostName, Departure>,
    receipts: BTreeMap<HostName, CachedReceipt>,
}

#[derive(Deserialize, Serialize)]
struct CachedReceipt {
    receipt: Receipt,
    is_on_host: bool,
}

impl Record for CloneFile {
    const MIGRATIONS: &[fn(Value) -> Value] = &[migration::receipt_cache_from_format_1];
}

/// Adds what the record lacks, and returns the file if there is one.
pub fn take_over(project: &ProjectDir, state: &StateKey, document: &mut ReceiptsDocument) -> Result<Option<PathBuf>> {
    let mut path = project.private(&format!("{FOLDER}/{}-{}.json", state.workspace, StateKey::tag([state])));
    let is_own = path.exists();
    // Any state may start from the untagged file, since an entry counts only for the very machine that it names.
    if !is_own && document.is_empty() {
        path = migration::untagged_record(project, FOLDER, &state.workspace);
    }
    let mut file = CloneFile::load_or_start_anew(&path, "only the hosts' own receipts and the team's record count")?;

    let knows_better = |host: &HostName| document.receipts.get(host).is_some_and(|it| it.receipt.generation > 0);
    file.configured_without_receipt
        .retain(|host, _| !document.receipts.contains_key(host));
    document
        .configured_without_receipt
        .append(&mut file.configured_without_receipt);
    document
        .taken_up
        .extend(file.taken_up.into_keys().filter(|host| !knows_better(host)));
    document
        .queued
        .extend(file.queued.into_keys().filter(|host| !knows_better(host)));
    for (host, departure) in file.departures {
        document.departures.entry(host).or_insert(departure);
    }
    for (host, CachedReceipt { receipt, is_on_host }) in file.receipts {
        if document
            .receipts
            .get(&host)
            .is_none_or(|it| receipt.is_later_than(&it.receipt))
        {
            let home = is_on_host.then(|| RecordedReceipt::UNKNOWN_HOME.to_owned());
            document.receipts.insert(host, RecordedReceipt { receipt, home });
        }
    }
    Ok(is_own.then_some(path))
}
