//! Leaves out the sources that Terraform writes, since their states have given them already.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_config::tfcode::{self, Folder};
use tfleet_config::{Project, Source};

use super::loaded_source::LoadedSource;
use super::reader::Reader;
use super::source::Storage;
use super::states::{MissingState, each_state};

/// What `read` makes of each state, and of each file that no state writes.
pub fn each_part(
    project: &Project,
    missing: MissingState,
    read: impl Fn(&Reader) -> Result<LoadedSource> + Sync,
) -> Result<Vec<LoadedSource>> {
    let read = each_state(project, missing, |reader| match &reader.source.storage {
        Storage::File(file) if !reader.opener().must_be_state() => Ok((Some(file.clone()), read(reader))),
        _ => Ok((None, Ok(read(reader)?))),
    })?;
    let written: HashSet<PathBuf> = read
        .iter()
        .flat_map(|(_, part)| part.iter().flat_map(|part| &part.declarations.written))
        .map(|file| file.path.clone())
        .collect();
    let is_written = |file: &PathBuf| written.contains(file) || is_still_to_be_written(project, file);
    let parts = read
        .into_iter()
        .filter(|(file, _)| !file.as_ref().is_some_and(is_written));
    parts.map(|(_, part)| part).collect()
}

/// Before the first apply there is no such file, and after a destroy another clone may have left one.
fn is_still_to_be_written(project: &Project, file: &Path) -> bool {
    let path = tfcode::without_dots(file);
    let may_be_it = |name: &PathBuf| {
        let is_match = || Glob::new(&name.to_string_lossy()).matches(&path.to_string_lossy());
        *name == path || !path.exists() && !name.ends_with("*") && is_match()
    };
    let folders = project.sources().iter().filter_map(Source::terraform_folder);
    let mut folders = folders.filter_map(|dir| Folder::of(project, dir).ok());
    folders.any(|folder| tfcode::local_files(&folder).iter().any(may_be_it))
}
