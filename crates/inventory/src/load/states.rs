//! Goes through the states of a project: each workspace of each source, concurrently.

use std::collections::HashSet;

use tfleet_base::error::{At, ErrorKind, Result};
use tfleet_base::glob::Glob;
use tfleet_base::parallel::in_parallel;
use tfleet_config::{Project, Source};

use super::fallback;
use super::reader::{Reader, WholeState};
use super::source::{OpenSource, unknown_workspace};

/// Fetches wait on the network, so many may run at once.
const FETCHES_AT_ONCE: usize = 64;

/// What it means that a source has no state at all.
#[derive(Clone, Copy, PartialEq)]
pub enum MissingState {
    IsError,
    IsEmpty,
}

/// What `visit` makes of each state of the project. Documents and inventories beside them are passed over.
pub fn states<T: Send>(project: &Project, visit: impl Fn(WholeState) -> Result<T> + Sync) -> Result<Vec<T>> {
    let visited = each_state(project, MissingState::IsError, |reader| {
        Ok(reader.visit_if_state(&visit)?.ok_or_else(|| reader.no_state()))
    })?;
    if visited.iter().all(Result::is_err) {
        return visited.into_iter().collect();
    }
    Ok(visited.into_iter().flatten().collect())
}

/// The same for a project that may have none.
pub fn any_states<T: Send>(project: &Project, visit: impl Fn(WholeState) -> Result<T> + Sync) -> Result<Vec<T>> {
    let visited = each_state(project, MissingState::IsEmpty, |reader| reader.visit_if_state(&visit))?;
    Ok(visited.into_iter().flatten().collect())
}

/// What `visit` makes of the state of one source.
pub fn state_of<T>(project: &Project, source: &Source, visit: impl FnOnce(WholeState) -> Result<T>) -> Result<T> {
    let source = OpenSource::open(project, source)?;
    Reader::new(&source, 0, source.workspace()?).visit_state(visit)
}

/// The state of one source as its backend stores it, or `None` before the first apply.
pub fn stored_state(project: &Project, source: &Source) -> Result<Option<Vec<u8>>> {
    let source = OpenSource::open(project, source)?;
    match Reader::new(&source, 0, source.workspace()?).stored() {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind == ErrorKind::NoState => Ok(None),
        Err(error) => Err(error),
    }
}

/// What `read` makes of each state, in the order of the sources.
pub fn each_state<T: Send>(
    project: &Project,
    missing: MissingState,
    read: impl Fn(&Reader) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let by_source = in_parallel(0..project.sources().len(), FETCHES_AT_ONCE, |index| {
        read_source(project, index, &read)
    });
    let by_source: Vec<Vec<Result<T>>> = by_source.into_iter().collect::<Result<_>>()?;
    let has_state = |results: &Vec<Result<T>>| results.iter().any(Result::is_ok);
    let with_results = project.sources().iter().zip(&by_source);
    let applied: HashSet<&String> = with_results
        .filter(|(_, results)| has_state(results))
        .filter_map(|(source, _)| source.member_of.as_ref())
        .collect();
    let mut found = Vec::new();
    for (source, results) in project.sources().iter().zip(by_source) {
        // Among several workspaces or folders one may never have been applied, as `default` often is not.
        let is_among_applied = has_state(&results) || source.member_of.as_ref().is_some_and(|it| applied.contains(it));
        for result in results {
            match result {
                Err(error) if error.kind == ErrorKind::NoState && missing == MissingState::IsEmpty => {}
                Err(error) if error.kind == ErrorKind::NoState && is_among_applied => {
                    log::debug!("skipped: {}", error.message)
                }
                result => found.push(result?),
            }
        }
    }
    Ok(found)
}

/// One result for each of the source's workspaces.
fn read_source<T: Send>(
    project: &Project,
    index: usize,
    read: &(impl Fn(&Reader) -> Result<T> + Sync),
) -> Result<Vec<Result<T>>> {
    let settings = &project.sources()[index];
    let source = OpenSource::open(project, settings)?;
    let Some(pattern) = settings.workspace.as_ref().filter(|name| Glob::has_wildcards(name)) else {
        return Ok(vec![read(&Reader::new(&source, index, source.workspace()?))]);
    };
    let listing = fallback::workspaces(&source)?;
    let matching = matching_workspaces(project, pattern, &listing.names).at(source.location())?;
    log::debug!("workspaces: {}, which match `{pattern}`", matching.join(", "));
    Ok(in_parallel(matching, FETCHES_AT_ONCE, |workspace| {
        read(&Reader::new(&source, index, workspace).during(listing.outage.clone()))
    }))
}

/// If `--workspace` names one of those that the glob matches, only that one is read.
fn matching_workspaces(project: &Project, pattern: &str, known: &[String]) -> Result<Vec<String>> {
    let glob = Glob::new(pattern);
    if let Some(chosen) = &project.named_workspace()
        && glob.matches(chosen)
    {
        return if known.contains(chosen) {
            Ok(vec![chosen.clone()])
        } else {
            Err(unknown_workspace(chosen, known))
        };
    }
    let matching: Vec<String> = known.iter().filter(|name| glob.matches(name)).cloned().collect();
    if matching.is_empty() {
        return Err(unknown_workspace(pattern, known));
    }
    Ok(matching)
}
