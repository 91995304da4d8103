//! The part of the record that goes with every read of the fleet. It is one document, and so one request.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfleet_backend::Reply;
use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::files::Record;
use tfleet_base::stage::Stage;
use tfleet_config::Project;
use tfleet_model::fleet::Export;
use tfleet_process::lease;

use super::TeamRecord;
use crate::load::StateKey;
use crate::load::cache::{CacheFile, CacheHeader};
use crate::load::pinned::PinnedHosts;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct SharedFleet {
    /// What the first clone called the state. The hosts' receipts are named by it, and another clone may have another
    /// path or address for it.
    pub state_name: Option<String>,
    /// By the state's tag.
    pub pinned: BTreeMap<String, PinnedHosts>,
    /// By the name that ssh has them under.
    pub host_keys: BTreeMap<String, HostKeys>,
    /// By the node.
    pub exports: BTreeMap<String, Vec<Export>>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct HostKeys {
    /// The fingerprints of the machine that showed them.
    pub machine: Vec<String>,
    /// As `known_hosts` has them.
    pub lines: Vec<String>,
    /// Those that somebody has dropped on purpose, so that every clone does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forgotten: Vec<String>,
}

impl Record for SharedFleet {}

impl SharedFleet {
    pub const NAME: &str = "fleet";
}

/// The record, as one read of the fleet found it.
#[derive(Clone, Default)]
pub struct TeamView {
    /// `None` if the project has no place for one.
    pub record: Option<Arc<TeamRecord>>,
    pub shared: Arc<SharedFleet>,
    /// Why `shared` is empty, if that is not because the record is.
    pub failure: Option<Error>,
    /// False if the store was not asked.
    pub is_fresh: bool,
}

impl TeamRecord {
    pub fn update_shared(&self, change: impl FnMut(&mut SharedFleet) -> Result<bool>) -> Result<SharedFleet> {
        lease::confirm()?;
        self.update(SharedFleet::NAME, change)
    }

    /// Gives the record's own state the name that the team has for it.
    pub fn rename(&self, shared: &SharedFleet, state: &mut StateKey) {
        if self.state_name.as_ref() == Some(&state.recorded_location) {
            state.name_in_receipts.clone_from(&shared.state_name);
        }
    }

    /// For the first run that uses the record.
    pub fn name_state(&self) -> Result<()> {
        let name = |shared: &mut SharedFleet| {
            let is_unnamed = shared.state_name.is_none() && self.state_name.is_some();
            shared.state_name = shared.state_name.take().or(self.state_name.clone());
            Ok(is_unnamed)
        };
        self.update_shared(name).map(drop)
    }

    /// Without `asks_store`, the answer is the copy from the last read.
    fn read_shared(&self, project: &Project, asks_store: bool) -> Result<SharedFleet> {
        let name = self.full_name(SharedFleet::NAME);
        log::debug!("the team's record: {}", self.place());
        let bytes = if self.documents.is_remote() {
            let file = CacheFile::of_document(
                project,
                &format!("{} {name}", self.place()),
                self.documents.customer_key(),
            );
            self.read_through(&file, &name, asks_store)
                .map_err(|error| self.explain(error))?
        } else {
            self.documents
                .read(&name, None)
                .map_err(|error| self.explain(error))?
                .into_bytes()
        };
        let unpacked = bytes.map(|bytes| self.unpack(SharedFleet::NAME, &bytes)).transpose()?;
        self.parse(SharedFleet::NAME, unpacked.as_ref().map(|(json, _)| json.as_str()))
    }

    fn read_through(&self, file: &CacheFile, name: &str, asks_store: bool) -> Result<Option<Vec<u8>>> {
        let copy = file.load().unwrap_or_default();
        if !asks_store {
            return Ok(copy.map(|copy| copy.content));
        }
        match (
            self.documents
                .read(name, copy.as_ref().and_then(|it| it.header.revision.as_deref())),
            copy,
        ) {
            (Ok(Reply::State { bytes, revision }), _) => {
                // A read-only checkout has been told already that it keeps no caches.
                let _ = file.save(
                    &CacheHeader {
                        revision,
                        ..CacheHeader::default()
                    },
                    bytes.clone(),
                );
                Ok(Some(bytes))
            }
            (Ok(Reply::Unchanged), copy) => Ok(copy.map(|copy| copy.content)),
            (Ok(Reply::Missing), _) => {
                let _ = file.clear();
                Ok(None)
            }
            (Err(error), Some(copy)) if error.kind == ErrorKind::Unreachable && lease::token().is_none() => {
                log::warn!("{}; using the copy from the last read", self.explain(error).message);
                Ok(Some(copy.content))
            }
            (Err(error), _) => Err(error),
        }
    }
}

/// A command that only reads goes on without the record. One that changes hosts, and its steps, must not.
pub fn read_beside(project: &Project, are_states_fresh: bool) -> Result<TeamView> {
    let _stage = Stage::start("reading the team's record");
    let record = match TeamRecord::of(project) {
        Err(error) if error.kind == ErrorKind::NoState => return Ok(TeamView::default()),
        record => record.map(Arc::new),
    };
    let asks_store = are_states_fresh && !project.flags().offline;
    match record
        .clone()
        .and_then(|record| record.read_shared(project, asks_store))
    {
        Ok(shared) => Ok(TeamView {
            record: record.ok(),
            shared: shared.into(),
            failure: None,
            is_fresh: asks_store,
        }),
        Err(error) if lease::token().is_some() => Err(error),
        Err(error) => {
            // Credentials that are only for reading the state are denied on every call of Salt or Ansible.
            let level = if error.kind == ErrorKind::Denied {
                log::Level::Debug
            } else {
                log::Level::Warn
            };
            log::log!(level, "{}; going on without it", error.message);
            Ok(TeamView {
                record: record.ok(),
                shared: Arc::default(),
                failure: Some(error),
                is_fresh: false,
            })
        }
    }
}
