//! The var files and backend files of a root module, and the environments that they make of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_base::{files, limits};
use tfleet_config::tfcode::BackendBlock;
use tfleet_config::{check_environment_name, tfcode};
use tfleet_tools::tool::repository::{Repository, as_setting, environment_of, folder_of, is_usual_environment};

/// Words in a file's name that do not name an environment.
const PLAIN_WORDS: [&str; 22] = [
    "backend",
    "config",
    "conf",
    "hcl",
    "json",
    "tfvars",
    "tfbackend",
    "terraform",
    "vars",
    "variables",
    "common",
    "shared",
    "global",
    "default",
    "secret",
    "secrets",
    "s3",
    "gcs",
    "azurerm",
    "consul",
    "local",
    "env",
];

pub struct Variants<'a> {
    repository: &'a Repository<'a>,
    module: &'a Path,
    /// From the root.
    var_files: Vec<PathBuf>,
    backend_files: Vec<PathBuf>,
}

impl<'a> Variants<'a> {
    /// A file in another module's folder is that module's. One in none may serve any.
    pub fn of(repository: &'a Repository<'a>, module: &'a Path) -> Self {
        let has_backend = matches!(BackendBlock::written(&repository.root.join(module)), Ok(Some(_)));
        let (mut var_files, mut backend_files) = (Vec::new(), Vec::new());
        for file in &repository.files {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_vars = name.trim_end_matches(".json").ends_with(".tfvars");
            let is_in_backends = folder_of(file).to_string_lossy().contains("backend");
            let is_config = is_vars || [".hcl", ".conf", ".config"].iter().any(|ending| name.ends_with(ending));
            let is_backend = name.ends_with(".tfbackend") || is_config && (name.contains("backend") || is_in_backends);
            let is_sample = ["example", "sample", "template"].iter().any(|word| name.contains(word));
            if is_sample || !(is_vars || is_backend) || !may_serve(repository, file, module) {
                continue;
            }
            if is_backend {
                backend_files.extend(has_backend.then(|| file.clone()));
            } else if folder_of(file) != module || !tfcode::loads_by_itself(&name) {
                var_files.push(file.clone());
            }
        }
        Self {
            repository,
            module,
            var_files,
            backend_files,
        }
    }

    /// The settings of one environment: the files that name it, after those that name none.
    pub fn for_environment(&self, name: &str, all: &[String]) -> Value {
        let pick = |files: &[PathBuf]| {
            let owner = |file: &PathBuf| environment_of(file.strip_prefix(self.module).unwrap_or(file), all).cloned();
            let is_near = |file: &&PathBuf| file.starts_with(self.module) || self.module.starts_with(folder_of(file));
            let shared = files
                .iter()
                .filter(is_near)
                .filter(|file| owner(file).is_none() && name_in(file).is_none());
            let only_here = files
                .iter()
                .filter(|file| self.is_alone_in_module(file, files) && owner(file).is_none());
            let own = files.iter().filter(|file| owner(file).as_deref() == Some(name));
            indexmap::IndexSet::<&PathBuf>::from_iter(shared.chain(only_here).chain(own))
                .into_iter()
                .cloned()
                .collect::<Vec<_>>()
        };
        self.settings(&pick(&self.var_files), &pick(&self.backend_files))
    }

    fn is_alone_in_module(&self, file: &Path, files: &[PathBuf]) -> bool {
        files.iter().filter(|other| other.starts_with(self.module)).eq([file])
    }

    /// The environments of a module that is the only one. Each needs a state of its own, so var files alone make
    /// none unless they stand for workspaces.
    pub fn environments(&self, has_workspaces: bool) -> Result<Map<String, Value>> {
        let of_backends = names_in(&self.backend_files);
        let of_vars = names_in(&self.var_files);
        let uses_workspaces =
            of_backends.len() < 2 && of_vars.len() > 1 && self.uses_workspaces(&of_vars, has_workspaces)?;
        let names = match of_backends.len() {
            2.. => of_backends,
            _ if uses_workspaces => of_vars,
            _ => return Ok(Map::new()),
        };
        let mut environments = Map::new();
        for name in &names {
            let mut settings = json!({"dir": as_setting(self.module)});
            if uses_workspaces {
                settings["workspace"] = json!(name);
            }
            tfleet_base::json::merge(&mut settings, self.for_environment(name, &names));
            environments.insert(name.clone(), settings);
        }
        Ok(environments)
    }

    fn uses_workspaces(&self, names: &[String], is_told: bool) -> Result<bool> {
        let dir = self.repository.root.join(self.module);
        let exists = |name: &String| dir.join("terraform.tfstate.d").join(name).is_dir();
        let selected = tfcode::Folder::plain(&dir).selected_workspace()?;
        let mentions = |file: PathBuf| {
            files::read_text(&file, limits::CONFIG_BYTES).is_ok_and(|it| it.contains("terraform.workspace"))
        };
        let is_evident = names.iter().any(exists)
            || selected.is_some_and(|name| names.contains(&name))
            || tfcode::module_files(&dir)?.into_iter().any(mentions) && !dir.join("terraform.tfstate").exists();
        match self.repository.chooser.ask {
            _ if self.repository.chooser.answers.contains_key("--var-file") => Ok(false),
            Some(ask) if !is_told && !is_evident => {
                let options = [
                    "a workspace for each".to_owned(),
                    "one state, and one of the files".to_owned(),
                ];
                Ok(ask(
                    &format!("What do the var files for {} stand for?", names.join(", ")),
                    &options,
                )? == 0)
            }
            _ => Ok(is_told || is_evident),
        }
    }

    /// The settings of a project without environments.
    pub fn for_project(&self) -> Result<Value> {
        let (named, mut var_files): (Vec<PathBuf>, Vec<PathBuf>) =
            self.var_files.iter().cloned().partition(|file| name_in(file).is_some());
        let question = "Which var file is for this state, unless --workspaces says that each has its own?";
        var_files.extend(self.repository.choose(question, &named, "--var-file")?);
        // A team that passes its var files by hand keeps doing so, until it says otherwise.
        if self.repository.has_code_at_root() && !self.repository.chooser.answers.contains_key("--var-file") {
            for file in var_files.drain(..) {
                self.repository
                    .found("a var file, which `var_files` under [terraform] would pass on", &file);
            }
        }
        Ok(self.settings(&var_files, &self.backend_files))
    }

    fn settings(&self, var_files: &[PathBuf], backend_files: &[PathBuf]) -> Value {
        let mut settings = json!({});
        for (key, what, files) in [
            ("var_files", "a var file", var_files),
            ("backend_config", "a backend file", backend_files),
        ] {
            let from_module = |file: &PathBuf| {
                self.repository.found(what, file);
                as_setting(&paths::way(
                    &self.repository.root.join(self.module),
                    &self.repository.root.join(file),
                ))
            };
            if !files.is_empty() {
                settings[key] = files.iter().map(from_module).collect();
            }
        }
        settings
    }
}

fn may_serve(repository: &Repository, file: &Path, module: &Path) -> bool {
    let has_code = |folder: &&Path| tfcode::has_module_files(&repository.root.join(folder)).unwrap_or(false);
    folder_of(file)
        .ancestors()
        .find(has_code)
        .is_none_or(|owner| owner == module)
}

/// The environment that a file is named for: `prod.tfvars`, `backend-prod.hcl` or `envs/prod/backend.conf`.
fn name_in(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_str()?;
    let is_plain = |word: &&str| PLAIN_WORDS.contains(&&*word.to_lowercase());
    let words = |part: &str| {
        part.split('-')
            .filter(|word| !is_plain(word))
            .collect::<Vec<_>>()
            .join("-")
    };
    let own = name
        .split('.')
        .map(|part| words(&part.replace("backend_", "")))
        .find(|word| !word.is_empty());
    let of_folder = folder_of(file)
        .file_name()
        .and_then(|it| it.to_str())
        .filter(|it| is_usual_environment(it));
    own.or(of_folder.map(str::to_owned))
        .filter(|name| check_environment_name(name).is_ok())
}

fn names_in(files: &[PathBuf]) -> Vec<String> {
    BTreeSet::from_iter(files.iter().filter_map(|file| name_in(file)))
        .into_iter()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_names_an_environment_by_what_is_left_of_its_name() {
        for (file, expected) in [
            ("prod.s3.tfbackend", Some("prod")),
            ("backend-prod-eu.hcl", Some("prod-eu")),
            ("backend_blue.conf", Some("blue")),
            ("envs/stage/terraform.tfvars", Some("stage")),
            ("common.tfvars.json", None),
            ("backend.hcl", None),
        ] {
            assert_eq!(name_in(Path::new(file)).as_deref(), expected, "{file}");
        }
    }
}
