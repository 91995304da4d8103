//! When the cached state may answer for a backend.

use std::time::Duration;

use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::{bail, digest};
use tfleet_config as config;
use tfleet_config::Project;

use super::cache::{CacheFile, CacheHeader, CachedState};
use super::source::OpenSource;

/// The cache that answers under `--offline`.
pub fn offline(file: &CacheFile, label: &str) -> Result<CachedState> {
    let Some(cache) = file.load()? else {
        bail!("{label}: there is no cache to use offline"; "run once without --offline");
    };
    log::info!("{label}: using the cache from {} ago", spell_age(cache.age));
    Ok(cache)
}

/// The cache that answers in place of a failed read. That is allowed only if the backend is unreachable.
pub fn instead_of(failure: Error, project: &Project, cache: Option<CachedState>) -> Result<CachedState> {
    if failure.kind != ErrorKind::Unreachable {
        return Err(failure);
    }
    let Some(cache) = cache else { return Err(failure) };
    if project.flags().overrides.could_go_offline {
        let hint = format!(
            "the cached state, which is {} old, may name other machines; \
             to act on it all the same, pass --offline or set TFLEET_OFFLINE=1",
            spell_age(cache.age)
        );
        return Err(failure.hint(hint));
    }
    if project.flags().fresh {
        let hint = "this command does not work from the cached state; run it again once the backend is up";
        return Err(failure.hint(hint));
    }
    let age = spell_age(cache.age);
    if !project.settings().backend.allows_cache(cache.age) {
        let hint = format!(
            "{} does not allow the cache from {age} ago; --offline uses it all the same",
            config::FILE
        );
        return Err(failure.hint(hint));
    }
    log::warn!("{}; using the cached state, from {age} ago", failure.message);
    Ok(cache)
}

pub struct WorkspaceListing {
    pub names: Vec<String>,
    /// Why the names came from the cache, so that no read waits for the backend again.
    pub outage: Option<Error>,
}

pub fn workspaces(source: &OpenSource) -> Result<WorkspaceListing> {
    let Some(file) = CacheFile::of_workspaces(source)? else {
        return Ok(WorkspaceListing {
            names: source.workspaces()?,
            outage: None,
        });
    };
    let header = CacheHeader {
        selection: digest::fingerprint(source.listing_filter()),
        ..CacheHeader::default()
    };
    let is_own = |cache: &CachedState| cache.header.selection.is_empty() || cache.header.selection == header.selection;
    if source.project.flags().offline {
        let cache = offline(&file, &source.location())?;
        if !is_own(&cache) {
            bail!("{}: the cache lists the workspaces of other tags or another project", source.location();
                "run once without --offline");
        }
        return Ok(WorkspaceListing {
            names: serde_json::from_slice(&cache.content)?,
            outage: None,
        });
    }
    match source.workspaces() {
        Ok(names) => {
            warn_if_not_kept(file.save(&header, serde_json::to_vec(&names)?));
            Ok(WorkspaceListing { names, outage: None })
        }
        Err(failure) => {
            let cache = file.load().unwrap_or_default().filter(is_own);
            let cache = instead_of(failure.clone(), source.project, cache)?;
            Ok(WorkspaceListing {
                names: serde_json::from_slice(&cache.content)?,
                outage: Some(failure),
            })
        }
    }
}

/// A read-only checkout can still read its fleet.
pub fn warn_if_not_kept(kept: Result<()>) {
    if let Err(error) = kept {
        log::warn!("no cache of the state was kept: {}", error.message);
    }
}

/// The two largest units, such as `3h 20m`.
fn spell_age(age: Duration) -> String {
    let words = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    words.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
