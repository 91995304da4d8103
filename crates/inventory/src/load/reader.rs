//! Reads one workspace of one source, and keeps its backup.

use std::cell::OnceCell;
use std::sync::Arc;

use tfleet_backend::Reply;
use tfleet_base::bail;
use tfleet_base::error::{Error, Result};
use tfleet_config::{Project, Source};
use tfleet_model::state::State;

use super::StateKey;
use super::source::{LastRead, OpenSource};
use crate::declare::cloud::MachineTypes;

pub struct Reader<'a> {
    pub(super) project: &'a Project,
    pub(super) source: &'a OpenSource<'a>,
    pub(super) workspace: String,
    pub(super) label: Arc<str>,
    pub(super) source_index: usize,
    outage: Option<Error>,
    machine_types: OnceCell<Result<MachineTypes>>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a OpenSource, source_index: usize, workspace: String) -> Self {
        Self {
            project: source.project,
            source,
            label: source.label(&workspace).into(),
            workspace,
            source_index,
            outage: None,
            machine_types: OnceCell::new(),
        }
    }

    /// The backend is known to be down already.
    pub fn during(self, outage: Option<Error>) -> Self {
        Self { outage, ..self }
    }

    pub(super) fn settings(&self) -> &'a Source {
        &self.project.sources()[self.source_index]
    }

    /// Built on first use, since a read that discovers nothing needs none.
    pub(super) fn machine_types(&self) -> Result<&MachineTypes> {
        let types = self
            .machine_types
            .get_or_init(|| MachineTypes::new(&self.project.settings().discovery));
        types.as_ref().map_err(Error::clone)
    }

    pub(super) fn fetch(&self, last_read: LastRead) -> Result<Reply> {
        match &self.outage {
            Some(outage) => Err(outage.clone()),
            None => self.source.fetch(&self.workspace, last_read),
        }
    }

    /// The bytes as the backend stores them. A cache is never an answer here, since it is only a part.
    pub fn stored(&self) -> Result<Vec<u8>> {
        if self.project.flags().offline && self.source.cache_name()?.is_some() {
            bail!("{}: this needs the whole state, and the cache holds only the fleet", self.label;
                "run it without --offline");
        }
        match self.fetch(LastRead::default())? {
            Reply::State { bytes, .. } => Ok(bytes),
            Reply::Missing | Reply::Unchanged => Err(self.source.missing(&self.workspace)),
        }
    }

    pub(super) fn key(&self) -> StateKey {
        StateKey::of(self.source, &self.workspace)
    }
}

/// One state of the project: whole, decrypted, and straight from its backend.
pub struct WholeState<'a> {
    pub state: &'a State<'a>,
    pub json: &'a str,
    /// How messages name it.
    pub label: &'a str,
}
