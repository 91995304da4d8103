//! Reads one workspace of one source, from its backend or from the last good copy, and keeps that copy fresh.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::open::Opened;
use super::place::{Place, Store};
use super::{Needs, StateKey, WholeState, remembered};
use crate::backend::Reply;
use crate::backend::copy::{Copy, Header, Slot};
use crate::base::digest;
use crate::base::error::{At, Error, Result, bail};
use crate::base::files::{
    FileMode, {self},
};
use crate::config::Project;
use crate::config::settings::for_workspace;
use crate::declare::cloud::Table;
use crate::declare::extract::extract;
use crate::declare::identity;
use crate::fleet::Declarations;

#[derive(Clone)]
pub struct Part {
    pub declarations: Declarations,
    pub key: StateKey,
    pub workspace: String,
    pub has_workspaces: bool,
    /// False if a copy answered that the backend has not just vouched for.
    pub is_fresh: bool,
}

pub struct Reader<'a> {
    pub(super) project: &'a Project,
    pub(super) place: &'a Place,
    pub(super) workspace: String,
    pub(super) label: Arc<str>,
    source_index: usize,
    outage: Option<Error>,
}

impl<'a> Reader<'a> {
    pub fn new(project: &'a Project, place: &'a Place, source_index: usize, workspace: String) -> Self {
        Self { project, place, source_index, label: place.label(&workspace).into(), workspace, outage: None }
    }

    /// The backend is known to be down already.
    pub fn during(self, outage: Option<Error>) -> Self {
        Self { outage, ..self }
    }

    fn fetch(&self, known_revision: Option<&str>) -> Result<Reply> {
        self.outage.clone().map_or_else(|| self.place.fetch(self.project, &self.workspace, known_revision), Err)
    }

    /// The bytes as the backend stores them. A copy is never an answer here, since it is only a part.
    pub fn stored(&self) -> Result<Vec<u8>> {
        if self.project.flags.offline && self.place.copy_name()?.is_some() {
            bail!("{}: this needs the whole state, and the copy holds only the fleet", self.label;
                "run it without --offline");
        }
        match self.fetch(None)? {
            Reply::State { bytes, .. } => Ok(bytes),
            _ => Err(self.place.missing(self.project, &self.workspace)),
        }
    }

    pub fn visit_state<T>(&self, visit: impl FnOnce(WholeState) -> Result<T>) -> Result<T> {
        self.open(&self.stored()?, |opened| match opened {
            Opened::State { state, json, .. } => visit(WholeState { state, json, label: &self.label }).at(&self.label),
            Opened::Document(_) => {
                bail!("{} is not a state", self.label; "name a state or a Terraform folder with --from")
            }
        })
    }

    pub fn declarations(&self, needs: Needs) -> Result<Part> {
        let key = StateKey::of(self.project, self.place, &self.workspace);
        let (declarations, is_fresh) = match (needs.planned, &self.place.store) {
            (Some(planned), _) if planned.key.is_same_state(&key) => {
                (self.open(planned.json.as_bytes(), |opened| self.declare(&opened, false, None))?, true)
            }
            (Some(planned), Store::File(file)) if planned.rewrites(file) => (Declarations::default(), true),
            _ => self.current_declarations(needs)?,
        };
        Ok(Part {
            declarations,
            key,
            workspace: self.workspace.clone(),
            has_workspaces: self.place.has_workspaces(),
            is_fresh,
        })
    }

    /// The declarations, and whether they are fresh.
    fn current_declarations(&self, needs: Needs) -> Result<(Declarations, bool)> {
        let Some(name) = self.place.copy_name()? else {
            return Ok((self.declare_fresh(&self.stored()?, needs, None)?, true));
        };
        let key = if let Store::Remote(remote) = &self.place.store { remote.customer_key() } else { None };
        self.through_copy(&Slot::new(self.project, &name, Some(&self.workspace), key), needs)
    }

    fn through_copy(&self, slot: &Slot, needs: Needs) -> Result<(Declarations, bool)> {
        let from_copy = |copy: Copy| {
            self.open(&copy.content, |opened| self.declare(&opened, needs.identities, copy.header.identities.as_ref()))
        };
        if self.project.flags.offline {
            return Ok((from_copy(remembered::offline(slot, &self.label)?)?, false));
        }
        let copy = slot.load().ok().flatten();
        let selection = self.selection()?;
        let backup_is_due = self.backup_path().is_some_and(|path| !path.exists());
        let current = copy.as_ref().filter(|copy| copy.header.selection == selection && !backup_is_due);
        match (self.fetch(current.and_then(|copy| copy.header.revision.as_deref())), copy) {
            (Ok(Reply::State { bytes, revision }), _) => {
                let header = Header { revision, selection, identities: None };
                Ok((self.declare_fresh(&bytes, needs, Some((slot, header)))?, true))
            }
            (Ok(Reply::Unchanged), Some(copy)) => {
                remembered::best_effort(slot.confirm());
                Ok((from_copy(copy)?, true))
            }
            (Ok(_), _) => {
                remembered::best_effort(slot.clear());
                Err(self.place.missing(self.project, &self.workspace))
            }
            (Err(failure), copy) => Ok((from_copy(remembered::instead_of(failure, self.project, copy)?)?, false)),
        }
    }

    /// A fingerprint of whatever decides which attributes a copy holds.
    fn selection(&self) -> Result<String> {
        let discovery = &self.project.settings.discovery;
        let is_customised = discovery.name.is_some() || !discovery.types.is_empty();
        let settings = if is_customised { fs_err::read(self.project.path(crate::config::FILE))? } else { Vec::new() };
        Ok(digest::fingerprint([env!("CARGO_PKG_VERSION").as_bytes(), Table::BUILT_IN.as_bytes(), &settings].concat()))
    }

    /// Declares a state that was just fetched. Only once that has worked are the copy and the backup replaced.
    fn declare_fresh(&self, bytes: &[u8], needs: Needs, copy: Option<(&Slot, Header)>) -> Result<Declarations> {
        self.open(bytes, |opened| {
            let declarations = self.declare(&opened, needs.identities || copy.is_some(), None)?;
            if let Some((slot, header)) = copy {
                let (identities, content) = match opened {
                    Opened::State { state, was_encrypted: false, .. } => {
                        let content = extract(state, &Table::new(&self.project.settings.discovery)?)?;
                        (Some(identity::remember(&declarations.hosts)), content.into_bytes())
                    }
                    _ => (None, bytes.to_vec()),
                };
                remembered::best_effort(slot.save(&Header { identities, ..header }, content));
            }
            if let (Opened::State { .. }, Some(path)) = (opened, self.backup_path()) {
                self.keep_backup(&path, bytes)
                    .unwrap_or_else(|error| log::warn!("the backup was not updated: {error}"));
            }
            Ok(declarations)
        })
    }

    fn backup_path(&self) -> Option<PathBuf> {
        let template = self.project.settings.backend.backup.as_ref().filter(|_| self.project.flags.from.is_empty())?;
        let suffix = if self.source_index == 0 { String::new() } else { format!(".{}", self.source_index + 1) };
        Some(self.project.path(for_workspace(template, &self.workspace) + &suffix))
    }

    fn keep_backup(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        if self.place.is_decrypted_by_pull()? {
            bail!("`state pull` decrypts this state, and tfleet does not store it in the clear");
        }
        files::write(path, bytes, FileMode::Private).map(drop)
    }
}
