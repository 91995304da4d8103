//! Paths: patterns of them, the way from one to another, and whether two are the same.

use std::path::{Component, Path, PathBuf};

use crate::glob::Glob;

/// The paths that exist and that a pattern matches, sorted. A wildcard stays within one name, and skips hidden ones.
pub fn matching(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for step in pattern {
        let text = step.to_string_lossy();
        let glob = Glob::new(&text);
        for folder in std::mem::take(&mut paths) {
            if !Glob::has_wildcards(&text) || folder.join(step).exists() {
                paths.push(folder.join(step));
                continue;
            }
            let names = names_in(&folder).into_iter();
            let matched = names.filter(|name| glob.matches(name) && !name.starts_with('.'));
            paths.extend(matched.map(|name| folder.join(name)));
        }
    }
    paths.retain(|path| path.exists());
    paths
}

/// The names in a folder, sorted. One that cannot be listed has none.
pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten();
    let mut names: Vec<String> = entries
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// An absolute path with the links followed, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    for ancestor in path.ancestors() {
        if let (Ok(real), Ok(rest)) = (ancestor.canonicalize(), path.strip_prefix(ancestor)) {
            return real.components().chain(rest.components()).collect();
        }
    }
    path
}

/// The root of the git repository that an absolute path is in.
pub fn repository_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    resolved(one) == resolved(other)
}

/// The way from a folder to a path, which need not exist yet. It is empty if they are the same.
pub fn way(from: &Path, to: &Path) -> PathBuf {
    let (from, to) = (resolved(from), resolved(to));
    let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_matches_one_visible_name_and_a_real_name_matches_itself() {
        let dir = tempfile::tempdir().unwrap();
        for folder in ["a/x", "b/x", "b/deep/x", ".hidden/x", "[ab]/y"] {
            std::fs::create_dir_all(dir.path().join(folder)).unwrap();
        }
        let found = |pattern| Vec::from_iter(matching(&dir.path().join(pattern)).iter().map(|it| way(dir.path(), it)));
        assert_eq!(found("*/x"), [Path::new("a/x"), Path::new("b/x")]);
        assert_eq!(found("[ab]/*"), [Path::new("[ab]/y")]);
        assert!(found("c*").is_empty());
    }

    #[test]
    fn the_way_goes_up_as_far_as_it_must() {
        let way = |from, to| way(Path::new(from), Path::new(to));
        assert_eq!(way("/no/a/b", "/no/a/c/d"), Path::new("../c/d"));
        assert_eq!(way("/no/a", "/no/a"), Path::new(""));
    }
}
