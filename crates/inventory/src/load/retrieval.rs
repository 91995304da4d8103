//! Chooses where one workspace's state is read from: its backend, a cache, or a plan.

use std::path::{Path, PathBuf};

use tfleet_base::error::{At, Error, Result};
use tfleet_base::files::FileMode;
use tfleet_base::{bail, error, files};
use tfleet_config::for_workspace;
use tfleet_model::fleet::Declarations;

use super::cache::CacheFile;
use super::loaded_source::LoadedSource;
use super::needs::{Identify, Needs};
use super::open::Opened;
use super::reader::{Reader, WholeState};
use super::source::Storage;
use super::{fallback, large_state};
use crate::declare::file;

impl<'a> Reader<'a> {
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

    pub fn part(&self, needs: Needs) -> Result<LoadedSource> {
        if let Some(planned) = needs.planned
            && let Some(declarations) = self.declare_planned(planned)?
        {
            return Ok(self.fresh_part(declarations));
        }
        let mut part = self.stored_part(needs)?;
        self.restore_pinned_hosts(&mut part.declarations)?;
        Ok(part)
    }

    pub(super) fn stored_part(&self, needs: Needs) -> Result<LoadedSource> {
        if let Storage::Inventories(dir) = &self.source.storage {
            return Ok(self.fresh_part(file::read_folder(dir, &self.label)?));
        }
        let identify = if needs.identities {
            Identify::FromState
        } else {
            Identify::No
        };
        if let Some(file) = CacheFile::of_state(self.source, &self.workspace)? {
            return self.part_through_cache(&file, identify);
        }
        if let Some(declarations) = large_state::declare(self, identify)? {
            return Ok(self.fresh_part(declarations));
        }
        let bytes = self.stored()?;
        self.open(&bytes, |opened| {
            let declarations = self.declare(&opened, identify)?;
            self.keep_backup(&opened, &bytes);
            Ok(self.fresh_part(declarations))
        })
    }

    /// The same from a cache or a local file alone, without running Terraform and without a backup.
    pub fn passive_part(&self) -> Result<LoadedSource> {
        if let Storage::Inventories(_) = self.source.storage {
            return self.stored_part(Needs::default());
        }
        let bytes = match CacheFile::of_state(self.source, &self.workspace)? {
            Some(file) => fallback::offline(&file, &self.label)?.content,
            None if self.source.is_decrypted_by_pull()? => bail!("{}: only OpenTofu can read it", self.label),
            None => self.stored()?,
        };
        Ok(self.stale_part(self.open(&bytes, |opened| self.declare(&opened, Identify::No))?))
    }

    pub(super) fn fresh_part(&self, declarations: Declarations) -> LoadedSource {
        let mut key = self.key();
        key.lineage = declarations.lineage.clone();
        key.serial = declarations.serial;
        LoadedSource {
            declarations,
            key,
            is_fresh: true,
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
