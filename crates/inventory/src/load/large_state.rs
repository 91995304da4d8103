//! Reads a large local state from its cache while it has not changed.
//!
//! Unlike a remote state's, this cache is only for speed, and never stands in for the file.

use std::sync::LazyLock;

use tfleet_backend::LargeFile;
use tfleet_base::error::Result;
use tfleet_base::parallel::both;
use tfleet_model::fleet::Declarations;
use tfleet_model::state::{State, StateFormat};

use super::cache::{CacheFile, CacheHeader, CachedState};
use super::needs::Identify;
use super::open::Opened;
use super::reader::Reader;
use crate::declare::{extract, identity};

struct LargeState<'a> {
    reader: &'a Reader<'a>,
    file: LargeFile<'a>,
    cache: CacheFile<'a>,
    selection: String,
    identify: Identify<'a>,
}

/// `None` unless the source is a large local state.
pub fn declare(reader: &Reader, identify: Identify) -> Result<Option<Declarations>> {
    let Some(path) = reader.source.local_file(&reader.workspace) else {
        return Ok(None);
    };
    let cache = CacheFile::of_local_state(reader.project, &path);
    // A backup needs every byte.
    let may_cache = reader.opener().must_be_state() && reader.backup_path().is_none();
    let Some(file) = LargeFile::open(&path).filter(|_| may_cache) else {
        // A state that was destroyed or deleted must not leave its secrets in the cache.
        let _ = cache.clear();
        return Ok(None);
    };
    let large = LargeState {
        reader,
        file,
        cache,
        // Where hosts are declared, the cache lacks the machines that `--discover` would need.
        selection: format!(
            "{} {}",
            super::through_cache::selection(reader),
            reader.project.always_discovers()
        ),
        identify,
    };
    if let Some(declarations) = large.declare_from_cache() {
        log::debug!("{} has not changed, so it is read from the cache", reader.label);
        return Ok(Some(declarations));
    }
    let declared = large.declare_from_file();
    if declared.is_err() {
        // The state may now be encrypted, with a key that we lack.
        let _ = large.cache.clear();
    }
    declared.map(Some)
}

impl LargeState<'_> {
    /// Whatever goes wrong here leaves the state to be read from its file.
    fn declare_from_cache(&self) -> Option<Declarations> {
        let (file, revision) = (&self.file, self.cache.revision()?);
        if !file.may_have(&revision).ok()? {
            return None;
        }
        // The file is hashed while the cache is loaded and parsed.
        let is_unchanged = LazyLock::new(|| file.has(&revision).unwrap_or(false));
        let declare = || {
            let CachedState { header, content, .. } = self.cache.load().ok()??;
            // Another tfleet may have replaced it meanwhile.
            if header.revision.as_ref() != Some(&revision) || header.selection != self.selection {
                return None;
            }
            let declare = |opened: Opened| self.reader.declarer.declare(&opened, header.identify(self.identify));
            let declared = self
                .reader
                .opener()
                .open(&content, |opened| is_unchanged.then(|| declare(opened)).transpose());
            declared.ok()?
        };
        both(|| *is_unchanged, declare).1
    }

    fn declare_from_file(&self) -> Result<Declarations> {
        let bytes = self.reader.stored()?;
        // The file is hashed while it is parsed.
        let revision = LazyLock::new(|| LargeFile::revision_of(&bytes));
        let declare = |opened: Opened| {
            let declarations = self.reader.declarer.declare(&opened, self.identify)?;
            let kept = match opened {
                // A command that only lists the hosts writes nothing.
                _ if matches!(self.identify, Identify::No) => self.cache.clear_unless(&revision),
                Opened::State {
                    state,
                    was_encrypted: false,
                    ..
                } if state.format != StateFormat::Show => self.keep(state, &declarations, revision.clone()),
                _ => self.cache.clear(),
            };
            if let Err(error) = kept {
                log::debug!("the cache of {} was not updated: {error}", self.reader.label);
            }
            Ok(declarations)
        };
        both(
            || LazyLock::force(&revision),
            || self.reader.opener().open(&bytes, declare),
        )
        .1
    }

    fn keep(&self, state: &State, declarations: &Declarations, revision: String) -> Result<()> {
        let header = CacheHeader {
            revision: Some(revision),
            selection: self.selection.clone(),
            identities: Some(identity::remember(&declarations.hosts)?),
            ..CacheHeader::default()
        };
        let has_discovered =
            self.reader.project.always_discovers() || declarations.hosts.iter().all(|host| host.discovered);
        let table = Some(self.reader.declarer.machine_types()?).filter(|_| has_discovered);
        let outputs = super::through_cache::outputs_to_keep(self.reader);
        let content = extract::of(state, table, &outputs, &self.reader.declarer.writable)?;
        self.cache.save_expendable(&header, &content)
    }
}
