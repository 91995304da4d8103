//! The project's states and pillar files, as they go to a master.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::files::paths;
use tfleet_base::{bail, digest, env, files, json, limits};
use tfleet_config::{Project, ProjectDir};
use walkdir::WalkDir;

use crate::enrollment::File;
use crate::salt::folder::dir;
use crate::salt::own_config;
use crate::tool::code::is_leftover;

/// Those of the project's settings that decide how its pillar files are merged.
const PILLAR_SETTINGS: [&str; 3] = [
    "ext_pillar_first",
    "pillar_merge_lists",
    "pillar_source_merging_strategy",
];
const STATES: &str = "states";
const PILLAR: &str = "pillar";

#[derive(Default)]
pub struct ProjectFiles {
    /// By paths such as `states/base/top.sls`.
    pub files: BTreeMap<String, File>,
    pub pillar_settings: Map<String, Value>,
    /// Those of the project's own Salt settings, which only Salt can evaluate.
    pub nodegroups: Map<String, Value>,
    pub other_external_pillars: Vec<String>,
    bytes: usize,
}

impl ProjectFiles {
    pub fn read(project: &Project) -> Result<Self> {
        let config = own_config::read(project)?;
        let mut found = Self {
            nodegroups: config["nodegroups"].as_object().cloned().unwrap_or_default(),
            ..Self::default()
        };
        for (name, _) in json::items(&config["ext_pillar"]).iter().flat_map(json::members) {
            if !name.starts_with("tfleet") {
                found.other_external_pillars.push(name.clone());
            }
        }
        for key in PILLAR_SETTINGS.into_iter().filter(|key| !config[key].is_null()) {
            found.pillar_settings.insert(key.to_owned(), config[key].clone());
        }
        let pillar_roots = roots(project, &config["pillar_roots"]).at("pillar_roots")?;
        for (environment, root) in &pillar_roots {
            found.add_root(project, &format!("{PILLAR}/{environment}"), root, &[])?;
        }
        // Every minion can read every state file.
        let private: Vec<&Path> = pillar_roots.iter().map(|(_, root)| root.as_path()).collect();
        for (environment, root) in roots(project, &config["file_roots"]).at("file_roots")? {
            if project.dir().starts_with(&root) || private.contains(&root.as_path()) {
                bail!("the states' folder {} holds more than states, and a master shows it to every minion",
                    project.path(&root).display();
                    "move the states to a folder of their own, such as srv/salt, and name that in `file_roots`");
            }
            found.add_root(project, &format!("{STATES}/{environment}"), &root, &private)?;
        }
        Ok(found)
    }

    /// Of two roots with one file, the first wins, as in Salt.
    fn add_root(&mut self, project: &ProjectDir, prefix: &str, root: &Path, left_out: &[&Path]) -> Result<()> {
        let is_wanted = |entry: &walkdir::DirEntry| {
            let is_left_out = entry.file_type().is_dir() && left_out.contains(&&*paths::resolved(entry.path()));
            !is_left_out && !is_leftover(&entry.file_name().to_string_lossy())
        };
        for entry in WalkDir::new(root)
            .min_depth(1)
            .follow_links(true)
            .into_iter()
            .filter_entry(is_wanted)
        {
            let entry = match entry {
                // An editor's lock is a link to nowhere.
                Err(error)
                    if error
                        .path()
                        .and_then(Path::file_name)
                        .is_some_and(|it| is_leftover(&it.to_string_lossy())) =>
                {
                    continue;
                }
                entry => entry.map_err(Error::from_cause)?,
            };
            if !entry.file_type().is_file() {
                continue;
            }
            let path = project.path(entry.path());
            let Some(name) = entry.path().strip_prefix(root).ok().and_then(Path::to_str) else {
                bail!("{}: Salt cannot serve a file whose name is not UTF-8", path.display(); "rename it");
            };
            let metadata = fs_err::metadata(&path)?;
            self.bytes = self.bytes.saturating_add(metadata.len() as usize);
            if self.bytes > limits::PUBLISHED_BYTES {
                bail!("{}: with it, the states and pillar files are larger than the limit of {} MiB",
                    path.display(), limits::PUBLISHED_BYTES / limits::MIB;
                    "let the minions fetch large files from elsewhere");
            }
            let file = File {
                content: files::read(&path, limits::PUBLISHED_BYTES)?,
                is_program: metadata.permissions().mode() & 0o100 != 0,
            };
            self.files.entry(format!("{prefix}/{name}")).or_insert(file);
        }
        Ok(())
    }

    /// Those that have any state, and `base` first.
    pub fn state_environments(&self) -> Vec<&str> {
        let mut names = self.environments(STATES);
        if !names.is_empty() {
            names.retain(|name| *name != "base");
            names.insert(0, "base");
        }
        names
    }

    pub fn pillar_environments(&self) -> Vec<&str> {
        self.environments(PILLAR)
    }

    fn environments(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.files.keys().filter_map(|path| path.strip_prefix(kind));
        let mut names: Vec<&str> = of_kind.filter_map(|path| path.split('/').nth(1)).collect();
        names.dedup();
        names
    }

    /// The files that may be a top file, or a part of one.
    pub fn state_files(&self) -> impl Iterator<Item = &str> {
        let files = self
            .files
            .iter()
            .filter(|(path, _)| Path::new(path).extension() == Some("sls".as_ref()));
        files.filter_map(|(_, file)| str::from_utf8(&file.content).ok())
    }

    /// Without any state, the master's own are used.
    pub fn read_mine(&self) -> bool {
        let mut texts = self
            .files
            .values()
            .filter_map(|file| str::from_utf8(&file.content).ok());
        self.state_environments().is_empty() || texts.any(|text| text.contains("mine.get"))
    }

    pub fn modules_digest(&self) -> Option<String> {
        let has_any = self.files.keys().any(|path| is_module(path));
        has_any.then(|| self.digest_of(is_module))
    }

    pub fn digest(&self) -> String {
        self.digest_of(|_| true)
    }

    /// That of all which a minion keeps between two runs: what makes its pillar, and its modules.
    pub fn digest_for_refresh(&self) -> String {
        let files = self.digest_of(|path| path.starts_with(PILLAR) || is_module(path));
        digest::fingerprint(format!("{files} {:?} {:?}", self.pillar_settings, self.nodegroups))
    }

    fn digest_of(&self, counts: impl Fn(&str) -> bool) -> String {
        File::digest_of(self.files.iter().filter(|(path, _)| counts(path)))
    }
}

/// Salt's own modules are in folders such as `_modules` and `_states`.
fn is_module(path: &str) -> bool {
    let steps: Vec<&str> = path.split('/').collect();
    matches!(steps[..], [STATES, _, folder, _, ..] if folder.starts_with('_'))
}

/// The folders that exist, each with its Salt environment.
fn roots(project: &Project, setting: &Value) -> Result<Vec<(String, PathBuf)>> {
    let mut roots = Vec::new();
    for (environment, listed) in json::members(setting) {
        if crate::enrollment::plain(environment) != *environment || environment == "__env__" {
            bail!("tfleet cannot publish the Salt environment `{environment}`";
                "name each one with letters, digits, `-` and `_`, or set `files = false` under [salt.master]");
        }
        for root in json::one_or_many(listed).iter().filter_map(Value::as_str) {
            let pattern = dir(project).join(env::expand_home(Path::new(root)));
            let folders = paths::matching(&pattern).into_iter().filter(|it| it.is_dir());
            roots.extend(folders.map(|folder| (environment.clone(), paths::resolved(&folder))));
        }
    }
    Ok(roots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tool::code::testing::project;

    #[test]
    fn pillar_files_inside_the_states_folder_are_not_served_as_states() {
        let (_dir, project) = project(&[
            ("salt/top.sls", ""),
            ("salt/.top.sls.swp", ""),
            ("salt/pillar/top.sls", ""),
        ]);
        let found = ProjectFiles::read(&project).unwrap();
        assert_eq!(
            Vec::from_iter(found.files.keys()),
            ["pillar/base/top.sls", "states/base/top.sls"]
        );
    }
}
