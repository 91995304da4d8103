//! When the last good copy may answer for a backend.

use std::time::Duration;

use super::place::Place;
use crate::backend::copy::{Copy, Header, Slot};
use crate::base::error::{Error, ErrorKind, Result, error};
use crate::config::{
    Project, {self},
};

/// The copy that answers under `--offline`.
pub fn offline(slot: &Slot, label: &str) -> Result<Copy> {
    let copy =
        slot.load()?.ok_or_else(|| error!("{label}: there is no copy to use offline"; "run once without --offline"))?;
    log::info!("{label}: using the copy from {} ago", age(copy.age));
    Ok(copy)
}

/// The copy that answers in place of a failed read. Only an unreachable backend has one answer for it.
pub fn instead_of(failure: Error, project: &Project, copy: Option<Copy>) -> Result<Copy> {
    let Some(copy) = copy.filter(|_| failure.kind == ErrorKind::Unreachable) else { return Err(failure) };
    if project.flags.fresh {
        return Err(
            failure.hint("this command does not work from the last good copy; run it again once the backend is up")
        );
    }
    let settings = &project.settings.backend;
    if settings.allow_stale == Some(false) || settings.max_stale.is_some_and(|bound| copy.age > bound.0) {
        let hint = format!(
            "{} does not allow the copy from {} ago; --offline uses it all the same",
            config::FILE,
            age(copy.age)
        );
        return Err(failure.hint(hint));
    }
    log::warn!("{}; using the last good copy, from {} ago", failure.message, age(copy.age));
    Ok(copy)
}

/// A place's workspaces, and the outage if they came from the copy, so that no read waits for it again.
pub fn workspaces(project: &Project, place: &Place) -> Result<(Vec<String>, Option<Error>)> {
    let Some(name) = place.copy_name()? else { return Ok((place.workspaces(project)?, None)) };
    let slot = Slot::new(project, &name, None, None);
    let names = |copy: Copy| Ok::<_, Error>(serde_json::from_slice(&copy.content)?);
    if project.flags.offline {
        return Ok((names(offline(&slot, &place.location())?)?, None));
    }
    match place.workspaces(project) {
        Ok(found) => {
            best_effort(slot.save(&Header::default(), serde_json::to_vec(&found)?));
            Ok((found, None))
        }
        Err(failure) => Ok((names(instead_of(failure.clone(), project, slot.load().ok().flatten())?)?, Some(failure))),
    }
}

/// A read-only checkout can still read its fleet.
pub fn best_effort(kept: Result<()>) {
    kept.unwrap_or_else(|error| log::warn!("no copy of the state was kept: {}", error.message));
}

fn age(age: Duration) -> String {
    let words = humantime::format_duration(Duration::from_secs(age.as_secs())).to_string();
    words.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
