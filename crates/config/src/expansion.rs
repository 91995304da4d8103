//! A source that stands for several: a glob of paths, or a tree of Terragrunt units.

use std::path::{Path, PathBuf};

use tfleet_base::files::paths;
use tfleet_base::glob::Glob;

use super::{Source, layout};

const PLACEHOLDER: &str = "{folder}";

/// A glob that matches nothing stays as it is, and fails when it is read.
pub fn expand(source: Source) -> Vec<Source> {
    let Some(path) = source.path() else { return vec![source] };
    let members = if Glob::has_wildcards(&source.from) && !path.exists() {
        matches_of(path)
    } else {
        units_of_tree(path)
    };
    if members.is_empty() {
        return vec![at(path, &source)];
    }
    log::debug!("{} stands for {} sources", source.from, members.len());
    let member = |path: &PathBuf| Source {
        from: path.strip_prefix(".").unwrap_or(path).display().to_string(),
        member_of: Some(source.from.clone()),
        ..at(path, &source)
    };
    members.iter().map(member).collect()
}

/// Beside Terraform folders, whatever else a glob matches is their shared settings and notes.
fn matches_of(pattern: &Path) -> Vec<PathBuf> {
    let matches = paths::matching(pattern);
    let mut folders = Vec::new();
    for path in matches.iter().filter(|path| path.is_dir()) {
        if layout::is_unit(path) || layout::is_terraform_folder(path) {
            folders.push(path.clone());
        } else {
            folders.extend(layout::units_below(path));
        }
    }
    if folders.is_empty() { matches } else { folders }
}

fn units_of_tree(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() || layout::is_terraform_folder(path) || layout::is_unit(path) {
        return Vec::new();
    }
    layout::units_below(path)
}

/// The source with what follows from its path.
fn at(path: &Path, source: &Source) -> Source {
    let with_folder = |text: &String| {
        if !text.contains(PLACEHOLDER) {
            return text.clone();
        }
        let path = paths::resolved(path);
        let folder = path.ancestors().find(|it| it.is_dir()).and_then(Path::file_name);
        text.replace(PLACEHOLDER, &folder.unwrap_or_default().to_string_lossy())
    };
    Source {
        prefix: with_folder(&source.prefix),
        groups: source.groups.iter().map(with_folder).collect(),
        is_inventory_folder: layout::is_inventory_folder(path),
        ..source.clone()
    }
}
