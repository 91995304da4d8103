//! Reads a remote state from its cache while it has not changed, and keeps that copy fresh.

use tfleet_backend::Reply;
use tfleet_base::error::Result;
use tfleet_base::{bail, digest};
use tfleet_config as config;
use tfleet_model::fleet::Declarations;

use super::cache::{CacheFile, CacheHeader, CachedState};
use super::fallback;
use super::loaded_source::LoadedSource;
use super::needs::Identify;
use super::open::Opened;
use super::reader::Reader;
use super::source::LastRead;
use crate::declare::cloud::MachineTypes;
use crate::declare::{extract, identity};

pub(super) fn part(reader: &Reader, file: &CacheFile, identify: Identify) -> Result<LoadedSource> {
    if reader.project.flags().offline {
        let cache = fallback::offline(file, &reader.label)?;
        return Ok(reader.stale_part(declare_cache(reader, &cache, identify)?));
    }
    // A damaged copy is as good as none, and is replaced.
    let cache = file.load().unwrap_or_default();
    let selection = selection(reader);
    let needs_whole_state = reader.backup_path().is_some_and(|path| !path.exists());
    let revision = match &cache {
        Some(cache) if cache.header.selection == selection && !needs_whole_state => cache.header.revision.as_deref(),
        _ => None,
    };
    let size = cache.as_ref().map_or(0, |cache| cache.header.size);
    match (reader.fetch(LastRead { revision, size }), cache) {
        (Ok(Reply::State { bytes, revision }), _) => {
            let header = CacheHeader {
                revision,
                selection,
                size: bytes.len(),
                ..CacheHeader::default()
            };
            Ok(reader.fresh_part(declare_and_keep(reader, &bytes, file, header)?))
        }
        (Ok(Reply::Unchanged), Some(cache)) => {
            log::debug!("{} has not changed, so it is read from the cache", reader.label);
            fallback::warn_if_not_kept(file.confirm());
            Ok(reader.fresh_part(declare_cache(reader, &cache, identify)?))
        }
        (Ok(_), _) => {
            fallback::warn_if_not_kept(file.clear());
            Err(reader.source.missing(&reader.workspace))
        }
        (Err(failure), cache) => {
            let cache = fallback::instead_of(failure, reader.project, cache)?;
            Ok(reader.stale_part(declare_cache(reader, &cache, identify)?))
        }
    }
}

fn declare_cache(reader: &Reader, cache: &CachedState, identify: Identify) -> Result<Declarations> {
    if let Some(kept) = &cache.header.extras
        && let Some(lacking) = extras(reader).into_iter().find(|extra| !kept.contains(extra))
    {
        bail!("{}: the cached state is from before {} had {lacking}", reader.label, config::FILE;
            "take that setting out until the backend can be read");
    }
    let identify = cache.header.identify(identify);
    reader
        .opener()
        .open(&cache.content, |opened| reader.declarer.declare(&opened, identify))
}

/// Declares a state that was just fetched. Only once that has worked are the cache and the backup replaced.
fn declare_and_keep(reader: &Reader, bytes: &[u8], file: &CacheFile, mut header: CacheHeader) -> Result<Declarations> {
    reader.opener().open(bytes, |opened| {
        // The cache will lack the resources that show each host's machine, and a later command may need that.
        let declarations = reader.declarer.declare(&opened, Identify::FromState)?;
        let content = match opened {
            Opened::State {
                state,
                was_encrypted: false,
                ..
            } => {
                header.extras = Some(extras(reader));
                header.identities = Some(identity::remember(&declarations.hosts)?);
                serde_json::to_vec(&extract::of(
                    state,
                    Some(reader.declarer.machine_types()?),
                    &outputs_to_keep(reader),
                    &reader.declarer.writable,
                )?)?
            }
            _ => bytes.to_vec(),
        };
        fallback::warn_if_not_kept(file.save(&header, content));
        reader.keep_backup(&opened, bytes);
        Ok(declarations)
    })
}

/// A fingerprint of whatever decides which attributes a cache holds.
pub(super) fn selection(reader: &Reader) -> String {
    let built_in = [env!("CARGO_PKG_VERSION"), extract::EDITION, MachineTypes::BUILT_IN];
    let writable = format!("{:?}", reader.declarer.writable.names());
    digest::fingerprint(built_in.concat() + &extras(reader).join("\n") + &writable)
}

/// The settings for which a cache holds more than the built-in table needs, as a person would name them.
fn extras(reader: &Reader) -> Vec<String> {
    let mut extras = reader.project.settings().discovery.extra_readings();
    extras.extend(outputs_to_keep(reader).iter().map(|it| format!("the output `{it}`")));
    extras
}

/// Those of every source, since two that name one state share its cache.
pub(super) fn outputs_to_keep<'a>(reader: &Reader<'a>) -> Vec<&'a String> {
    reader
        .project
        .sources()
        .iter()
        .flat_map(|source| &source.outputs)
        .collect()
}
