//! Chooses where one workspace's state is read from: its backend, or a cache.

use tfleet_base::bail;
use tfleet_base::error::Result;

use super::cache::CacheFile;
use super::loaded_source::LoadedSource;
use super::needs::{Identify, Needs};
use super::open::Opened;
use super::reader::Reader;
use super::source::Storage;
use super::{fallback, large_state, through_cache};
use crate::declare::file;
use crate::declare::interpolations::Interpolations;

pub(super) fn stored_part(reader: &Reader, needs: Needs) -> Result<LoadedSource> {
    if let Storage::Inventories(dir) = &reader.source.storage {
        return Ok(reader.fresh_part(file::read_folder(dir, &reader.label)?));
    }
    let identify = if needs.identities {
        Identify::FromState
    } else {
        Identify::No
    };
    if let Some(file) = CacheFile::of_state(reader.source, &reader.workspace)? {
        return through_cache::part(reader, &file, identify);
    }
    if let Some(declarations) = large_state::declare(reader, identify)? {
        return Ok(reader.fresh_part(declarations));
    }
    let bytes = reader.stored()?;
    reader.opener().open(&bytes, |opened| {
        let declarations = reader.declarer.declare(&opened, identify)?;
        reader.keep_backup(&opened, &bytes);
        Ok(reader.fresh_part(declarations))
    })
}

/// The same past any cache, which lacks what it takes to bring a written source up to date.
pub(super) fn whole_part(reader: &Reader, stale: &Interpolations) -> Result<LoadedSource> {
    let declare = |opened: Opened| reader.declarer.declare_with(&opened, Identify::FromState, stale);
    Ok(reader.fresh_part(reader.opener().open(&reader.stored()?, declare)?))
}

/// The same from a cache or a local file alone, without running Terraform and without a backup.
pub fn passive_part(reader: &Reader) -> Result<LoadedSource> {
    if let Storage::Inventories(_) = reader.source.storage {
        return stored_part(reader, Needs::default());
    }
    let bytes = match CacheFile::of_state(reader.source, &reader.workspace)? {
        Some(file) => fallback::offline(&file, &reader.label)?.content,
        None if reader.source.is_decrypted_by_pull()? => bail!("{}: only OpenTofu can read it", reader.label),
        None => reader.stored()?,
    };
    Ok(reader.stale_part(
        reader
            .opener()
            .open(&bytes, |opened| reader.declarer.declare(&opened, Identify::No))?,
    ))
}
