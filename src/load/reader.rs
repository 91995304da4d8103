//! Reads one workspace of one source, from its backend or from the last good copy, and keeps that copy fresh.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::Identify;
use super::copy::{CopyFile, CopyHeader, StateCopy};
use super::open::Opened;
use super::source::{LastRead, OpenSource, Storage};
use super::{Needs, StateKey, WholeState, fallback};
use crate::backend::Reply;
use crate::base::error::{At, Error, Result, bail, error};
use crate::base::files::FileMode;
use crate::base::{digest, files};
use crate::config;
use crate::config::{Project, Source, for_workspace};
use crate::declare::cloud::MachineTypes;
use crate::declare::{extract, file, identity};
use crate::fleet::Declarations;

/// What one state or document gives to the fleet.
#[derive(Clone)]
pub struct Part {
    pub declarations: Declarations,
    pub key: StateKey,
    /// False if a copy answered that the backend has not just vouched for.
    pub is_fresh: bool,
    source_index: usize,
}

impl Part {
    pub fn source<'a>(&self, project: &'a Project) -> &'a Source {
        &project.sources()[self.source_index]
    }

    pub fn workspace(&self) -> &str {
        &self.key.workspace
    }
}

pub struct Reader<'a> {
    pub(super) project: &'a Project,
    pub(super) source: &'a OpenSource<'a>,
    pub(super) workspace: String,
    pub(super) label: Arc<str>,
    source_index: usize,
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

    /// Those of every source, since two that name one state share its copy.
    fn outputs_to_keep(&self) -> Vec<&'a String> {
        self.project
            .sources()
            .iter()
            .flat_map(|source| &source.outputs)
            .collect()
    }

    /// Built on first use, since a read that discovers nothing needs none.
    pub(super) fn machine_types(&self) -> Result<&MachineTypes> {
        let types = self
            .machine_types
            .get_or_init(|| MachineTypes::new(&self.project.settings().discovery));
        types.as_ref().map_err(Error::clone)
    }

    fn fetch(&self, last_read: LastRead) -> Result<Reply> {
        match &self.outage {
            Some(outage) => Err(outage.clone()),
            None => self.source.fetch(&self.workspace, last_read),
        }
    }

    /// The bytes as the backend stores them. A copy is never an answer here, since it is only a part.
    pub fn stored(&self) -> Result<Vec<u8>> {
        if self.project.flags().offline && self.source.copy_name()?.is_some() {
            bail!("{}: this needs the whole state, and the copy holds only the fleet", self.label;
                "run it without --offline");
        }
        match self.fetch(LastRead::default())? {
            Reply::State { bytes, .. } => Ok(bytes),
            Reply::Missing | Reply::Unchanged => Err(self.source.missing(&self.workspace)),
        }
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
        self.open(&self.stored()?, |opened| {
            let Opened::State { state, json, .. } = opened else {
                return Ok(None);
            };
            let label = &self.label;
            visit(WholeState { state, json, label }).map(Some).at(label)
        })
    }

    pub fn part(&self, needs: Needs) -> Result<Part> {
        if let Some(planned) = needs.planned
            && let Some(declarations) = self.declare_planned(planned)?
        {
            return Ok(self.fresh_part(declarations));
        }
        let mut part = self.stored_part(needs)?;
        self.restore_held_hosts(&mut part.declarations)?;
        Ok(part)
    }

    pub(super) fn stored_part(&self, needs: Needs) -> Result<Part> {
        if let Storage::Inventories(dir) = &self.source.storage {
            return Ok(self.fresh_part(file::read_folder(dir, &self.label)?));
        }
        let identify = if needs.identities {
            Identify::FromState
        } else {
            Identify::No
        };
        if let Some(file) = CopyFile::of_state(self.source, &self.workspace)? {
            return self.part_through_copy(&file, identify);
        }
        let bytes = self.stored()?;
        self.open(&bytes, |opened| {
            let declarations = self.declare(&opened, identify)?;
            self.keep_backup(&opened, &bytes);
            Ok(self.fresh_part(declarations))
        })
    }

    /// The same from a copy or a local file alone, without running Terraform and without a backup.
    pub fn passive_part(&self) -> Result<Part> {
        if let Storage::Inventories(_) = self.source.storage {
            return self.stored_part(Needs::default());
        }
        let bytes = match CopyFile::of_state(self.source, &self.workspace)? {
            Some(file) => fallback::offline(&file, &self.label)?.content,
            None if self.source.is_decrypted_by_pull()? => bail!("{}: only OpenTofu can read it", self.label),
            None => self.stored()?,
        };
        Ok(self.stale_part(self.open(&bytes, |opened| self.declare(&opened, Identify::No))?))
    }

    pub(super) fn key(&self) -> StateKey {
        StateKey::of(self.source, &self.workspace)
    }

    fn fresh_part(&self, declarations: Declarations) -> Part {
        let mut key = self.key();
        key.lineage = declarations.lineage.clone();
        key.serial = declarations.serial;
        Part {
            declarations,
            key,
            is_fresh: true,
            source_index: self.source_index,
        }
    }

    fn stale_part(&self, declarations: Declarations) -> Part {
        Part {
            is_fresh: false,
            ..self.fresh_part(declarations)
        }
    }

    fn part_through_copy(&self, file: &CopyFile, identify: Identify) -> Result<Part> {
        if self.project.flags().offline {
            let copy = fallback::offline(file, &self.label)?;
            return Ok(self.stale_part(self.declare_copy(&copy, identify)?));
        }
        // A damaged copy is as good as none, and is replaced.
        let copy = file.load().unwrap_or_default();
        let selection = self.selection();
        let needs_whole_state = self.backup_path().is_some_and(|path| !path.exists());
        let revision = match &copy {
            Some(copy) if copy.header.selection == selection && !needs_whole_state => copy.header.revision.as_deref(),
            _ => None,
        };
        let size = copy.as_ref().map_or(0, |copy| copy.header.size);
        match (self.fetch(LastRead { revision, size }), copy) {
            (Ok(Reply::State { bytes, revision }), _) => {
                let header = CopyHeader {
                    revision,
                    selection,
                    size: bytes.len(),
                    ..CopyHeader::default()
                };
                Ok(self.fresh_part(self.declare_and_keep(&bytes, file, header)?))
            }
            (Ok(Reply::Unchanged), Some(copy)) => {
                log::debug!("{} has not changed, so it is read from the copy", self.label);
                fallback::warn_if_not_kept(file.confirm());
                Ok(self.fresh_part(self.declare_copy(&copy, identify)?))
            }
            (Ok(_), _) => {
                fallback::warn_if_not_kept(file.clear());
                Err(self.source.missing(&self.workspace))
            }
            (Err(failure), copy) => {
                let copy = fallback::instead_of(failure, self.project, copy)?;
                Ok(self.stale_part(self.declare_copy(&copy, identify)?))
            }
        }
    }

    fn declare_copy(&self, copy: &StateCopy, identify: Identify) -> Result<Declarations> {
        if let Some(kept) = &copy.header.extras
            && let Some(lacking) = self.extras().into_iter().find(|extra| !kept.contains(extra))
        {
            bail!("{}: the last good copy is from before {} had {lacking}", self.label, config::FILE;
                "take that setting out until the backend can be read");
        }
        let identify = match (identify, &copy.header.identities) {
            (Identify::FromState, Some(identities)) => Identify::FromCopy(identities),
            (identify, _) => identify,
        };
        self.open(&copy.content, |opened| self.declare(&opened, identify))
    }

    /// Declares a state that was just fetched. Only once that has worked are the copy and the backup replaced.
    fn declare_and_keep(&self, bytes: &[u8], file: &CopyFile, mut header: CopyHeader) -> Result<Declarations> {
        self.open(bytes, |opened| {
            // The copy will lack the resources that show each host's machine, and a later command may need that.
            let declarations = self.declare(&opened, Identify::FromState)?;
            let content = match opened {
                Opened::State {
                    state,
                    was_encrypted: false,
                    ..
                } => {
                    header.extras = Some(self.extras());
                    header.identities = Some(identity::remember(&declarations.hosts)?);
                    extract::extract(state, self.machine_types()?, &self.outputs_to_keep())?.into_bytes()
                }
                _ => bytes.to_vec(),
            };
            fallback::warn_if_not_kept(file.save(&header, content));
            self.keep_backup(&opened, bytes);
            Ok(declarations)
        })
    }

    /// A fingerprint of whatever decides which attributes a copy holds.
    fn selection(&self) -> String {
        let built_in = [env!("CARGO_PKG_VERSION"), extract::EDITION, MachineTypes::BUILT_IN];
        digest::fingerprint(built_in.concat() + &self.extras().join("\n"))
    }

    /// The settings for which a copy holds more than the built-in table needs, as a person would name them.
    fn extras(&self) -> Vec<String> {
        let mut extras = self.project.settings().discovery.extra_readings();
        extras.extend(self.outputs_to_keep().iter().map(|it| format!("the output `{it}`")));
        extras
    }

    /// What `--from` names is not the project's state, and must not replace its backup.
    fn backup_path(&self) -> Option<PathBuf> {
        if !self.project.flags().from.is_empty() {
            return None;
        }
        let mut path = for_workspace(self.project.settings().backend.backup.as_ref()?, &self.workspace);
        if self.source_index > 0 {
            path += &format!(".{}", self.source_index + 1);
        }
        Some(self.project.path(path))
    }

    fn keep_backup(&self, opened: &Opened, bytes: &[u8]) {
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
