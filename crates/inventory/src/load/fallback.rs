//! When the last good copy may answer for a backend.

use std::time::Duration;

use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::{bail, digest};
use tfleet_config as config;
use tfleet_config::Project;

use super::copy::{CopyFile, CopyHeader, StateCopy};
use super::source::OpenSource;

/// The copy that answers under `--offline`.
pub fn offline(file: &CopyFile, label: &str) -> Result<StateCopy> {
    let Some(copy) = file.load()? else {
        bail!("{label}: there is no copy to use offline"; "run once without --offline");
    };
    log::info!("{label}: using the copy from {} ago", spell_age(copy.age));
    Ok(copy)
}

/// The copy that answers in place of a failed read. That is allowed only if the backend is unreachable.
pub fn instead_of(failure: Error, project: &Project, copy: Option<StateCopy>) -> Result<StateCopy> {
    if failure.kind != ErrorKind::Unreachable {
        return Err(failure);
    }
    let Some(copy) = copy else { return Err(failure) };
    if project.flags().overrides.could_go_offline {
        let hint = format!(
            "the last good copy, which is {} old, may name other machines; \
             to act on it all the same, pass --offline or set TFLEET_OFFLINE=1",
            spell_age(copy.age)
        );
        return Err(failure.hint(hint));
    }
    if project.flags().fresh {
        let hint = "this command does not work from the last good copy; run it again once the backend is up";
        return Err(failure.hint(hint));
    }
    let age = spell_age(copy.age);
    if !project.settings().backend.allows_copy(copy.age) {
        let hint = format!(
            "{} does not allow the copy from {age} ago; --offline uses it all the same",
            config::FILE
        );
        return Err(failure.hint(hint));
    }
    log::warn!("{}; using the last good copy, from {age} ago", failure.message);
    Ok(copy)
}

pub struct WorkspaceListing {
    pub names: Vec<String>,
    /// Why the names came from the copy, so that no read waits for the backend again.
    pub outage: Option<Error>,
}

pub fn workspaces(source: &OpenSource) -> Result<WorkspaceListing> {
    let Some(file) = CopyFile::of_workspaces(source)? else {
        return Ok(WorkspaceListing {
            names: source.workspaces()?,
            outage: None,
        });
    };
    let header = CopyHeader {
        selection: digest::fingerprint(source.listing_filter()),
        ..CopyHeader::default()
    };
    let is_own = |copy: &StateCopy| copy.header.selection.is_empty() || copy.header.selection == header.selection;
    if source.project.flags().offline {
        let copy = offline(&file, &source.location())?;
        if !is_own(&copy) {
            bail!("{}: the copy lists the workspaces of other tags or another project", source.location();
                "run once without --offline");
        }
        return Ok(WorkspaceListing {
            names: serde_json::from_slice(&copy.content)?,
            outage: None,
        });
    }
    match source.workspaces() {
        Ok(names) => {
            warn_if_not_kept(file.save(&header, serde_json::to_vec(&names)?));
            Ok(WorkspaceListing { names, outage: None })
        }
        Err(failure) => {
            let copy = file.load().unwrap_or_default().filter(is_own);
            let copy = instead_of(failure.clone(), source.project, copy)?;
            Ok(WorkspaceListing {
                names: serde_json::from_slice(&copy.content)?,
                outage: Some(failure),
            })
        }
    }
}

/// A read-only checkout can still read its fleet.
pub fn warn_if_not_kept(kept: Result<()>) {
    if let Err(error) = kept {
        log::warn!("no copy of the state was kept: {}", error.message);
    }
}

/// The two largest units, such as `3h 20m`.
fn spell_age(age: Duration) -> String {
    let words = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    words.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
