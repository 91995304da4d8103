//! Reads one workspace of one source, and keeps its backup.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tfleet_backend::Reply;
use tfleet_base::error::{At, Error, Result};
use tfleet_base::files::FileMode;
use tfleet_base::{bail, error, files};
use tfleet_config::{Project, for_workspace};
use tfleet_model::fleet::Declarations;
use tfleet_model::state::State;

use super::StateKey;
use super::content::Declarer;
use super::loaded_source::LoadedSource;
use super::open::{Opened, Opener};
use super::source::{LastRead, OpenSource, Storage};

pub struct Reader<'a> {
    pub(super) project: &'a Project,
    pub(super) source: &'a OpenSource<'a>,
    pub(super) workspace: String,
    pub(super) label: Arc<str>,
    pub(super) source_index: usize,
    outage: Option<Error>,
    pub(super) declarer: Declarer<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a OpenSource, source_index: usize, workspace: String) -> Self {
        let label: Arc<str> = source.label(&workspace).into();
        Self {
            declarer: Declarer::new(source.project, &source.project.sources()[source_index], label.clone()),
            project: source.project,
            source,
            label,
            workspace,
            source_index,
            outage: None,
        }
    }

    /// The backend is known to be down already.
    pub fn during(self, outage: Option<Error>) -> Self {
        Self { outage, ..self }
    }

    pub(super) fn opener(&self) -> Opener<'_> {
        Opener {
            source: self.source,
            workspace: &self.workspace,
            label: &self.label,
        }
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

    pub fn visit_state<T>(&self, visit: impl FnOnce(WholeState) -> Result<T>) -> Result<T> {
        self.visit_if_state(visit)?.ok_or_else(|| self.no_state())
    }

    pub fn no_state(&self) -> Error {
        error!("{} is not a state", self.label; "name a state or a Terraform folder with --from")
    }

    /// `None` for a document or an inventory.
    pub fn visit_if_state<T>(&self, visit: impl FnOnce(WholeState) -> Result<T>) -> Result<Option<T>> {
        if let Storage::Inventories(_) = self.source.storage {
            return Ok(None);
        }
        self.opener().open(&self.stored()?, |opened| {
            let Opened::State { state, json, .. } = opened else {
                return Ok(None);
            };
            let label = &self.label;
            visit(WholeState { state, json, label }).map(Some).at(label)
        })
    }

    pub(super) fn fresh_part(&self, declarations: Declarations) -> LoadedSource {
        let mut key = self.key();
        key.lineage = declarations.lineage.clone();
        key.serial = declarations.serial;
        LoadedSource {
            declarations,
            key,
            is_fresh: true,
            is_ahead: false,
            source_index: self.source_index,
        }
    }

    pub(super) fn stale_part(&self, declarations: Declarations) -> LoadedSource {
        LoadedSource {
            is_fresh: false,
            ..self.fresh_part(declarations)
        }
    }

    /// What `--from` names is not the project's state, and must not replace its backup.
    pub(super) fn backup_path(&self) -> Option<PathBuf> {
        if !self.project.flags().from.is_empty() {
            return None;
        }
        let mut path = for_workspace(self.project.settings().backend.backup.as_ref()?, &self.workspace);
        if self.source_index > 0 {
            path += &format!(".{}", self.source_index + 1);
        }
        Some(self.project.path(path))
    }

    pub(super) fn keep_backup(&self, opened: &Opened, bytes: &[u8]) {
        if let (Opened::State { .. }, Some(path)) = (opened, self.backup_path())
            && let Err(error) = self.write_backup(&path, bytes)
        {
            log::warn!("the backup was not updated: {error}");
        }
    }

    fn write_backup(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.source.is_decrypted_by_pull()? {
            bail!("`state pull` decrypts this state, and tfleet does not store it in the clear");
        }
        files::write(path, bytes, FileMode::Private)?;
        Ok(())
    }
}

/// One state of the project: whole, decrypted, and straight from its backend.
pub struct WholeState<'a> {
    pub state: &'a State<'a>,
    pub json: &'a str,
    /// How messages name it.
    pub label: &'a str,
}
