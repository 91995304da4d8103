//! What `init` sees of a repository, and what a tool finds of its own in that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::files::{NewContent, paths};
use tfleet_base::wording::first_few;
use tfleet_base::{bail, limits};
use tfleet_config as config;

/// Folders of other people's code, and of what programs leave behind.
const PASSED_OVER: [&str; 9] = [
    "node_modules",
    "vendor",
    "venv",
    "target",
    "roles",
    "collections",
    "molecule",
    "terraform.d",
    "terraform.tfstate.d",
];
/// Each row holds the names of one environment.
const ENVIRONMENT_NAMES: [&[&str]; 8] = [
    &["dev", "develop", "development"],
    &["test", "testing"],
    &["qa"],
    &["uat"],
    &["sandbox"],
    &["stage", "staging", "stg"],
    &["preprod"],
    &["prod", "production", "prd"],
];

/// Puts a question with its options to the user, and gives the number of the answer.
pub type Ask<'a> = &'a dyn Fn(&str, &[String]) -> Result<usize>;

pub struct Repository<'a> {
    /// An absolute path.
    pub root: PathBuf,
    /// From the root, sorted.
    pub files: Vec<PathBuf>,
    /// The sources that `--from` names. A path is from the root.
    pub given: Vec<String>,
    /// The folders that could be applied.
    pub modules: Vec<PathBuf>,
    pub environments: Vec<String>,
    pub chooser: &'a Chooser<'a>,
}

pub struct Chooser<'a> {
    /// By the flag that gave it.
    pub answers: BTreeMap<&'static str, String>,
    /// `None` without a terminal.
    pub ask: Option<Ask<'a>>,
    pub say: &'a dyn Fn(String),
}

/// What a repository has of one tool, in the terms of `tfleet.toml`.
#[derive(Default)]
pub struct Adoption {
    /// It is set up already, so `init` wires it without being told to.
    pub is_in_use: bool,
    pub settings: Value,
    pub sources: Vec<FoundSource>,
    /// Those of [`Repository::given`] that are the tool's own files, and that `sources` stands for.
    pub taken: Vec<String>,
    /// Changes to the tool's files that go with the settings.
    pub files: Vec<NewContent>,
}

pub struct FoundSource {
    pub from: String,
    /// `None` if it serves all.
    pub environment: Option<String>,
    /// A state, which says where the machines are as `--from` would. Any other source lists further hosts.
    pub is_state: bool,
}

/// The files of a folder, without those of any other project in it.
pub fn list_files(root: &Path) -> Result<Vec<PathBuf>> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_passed_over = PASSED_OVER.contains(&&*name) || entry.path().join(config::FILE).exists();
        !(name.starts_with('.') || entry.file_type().is_dir() && is_passed_over)
    };
    let walk = walkdir::WalkDir::new(root).min_depth(1).max_depth(limits::FOLDER_DEPTH);
    let mut files = Vec::new();
    for entry in walk.sort_by_file_name().into_iter().filter_entry(is_searched).flatten() {
        if files.len() >= limits::SEARCHED_FILES {
            bail!("{} has more than the limit of {} files", root.display(), limits::SEARCHED_FILES;
                "run this in the folder that holds the Terraform code and its configuration");
        }
        if entry.path().is_file() {
            files.push(entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned());
        }
    }
    Ok(files)
}

pub fn is_usual_environment(name: &str) -> bool {
    ENVIRONMENT_NAMES.iter().any(|row| row.contains(&&*name.to_lowercase()))
}

/// The one of `environments` that a path is for, by a folder's name or by a word of the file's.
pub fn environment_of<'e>(path: &Path, environments: &'e [String]) -> Option<&'e String> {
    let text = path.to_string_lossy().to_lowercase();
    let named_by = |word: &str| {
        let row = ENVIRONMENT_NAMES
            .iter()
            .find(|row| row.contains(&word))
            .copied()
            .unwrap_or_default();
        let exact = environments.iter().find(|name| name.to_lowercase() == word);
        exact.or_else(|| environments.iter().find(|name| row.contains(&&*name.to_lowercase())))
    };
    // A whole name, such as `prod-eu`, says more than a part of it.
    text.rsplit(['/', '.'])
        .find_map(named_by)
        .or_else(|| text.rsplit(['/', '.', '-', '_']).find_map(named_by))
}

/// A path from the root, as `tfleet.toml` writes it.
pub fn as_setting(path: &Path) -> String {
    if path.as_os_str().is_empty() {
        ".".to_owned()
    } else {
        path.display().to_string()
    }
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

impl Repository<'_> {
    pub fn folders_with(&self, name: &str) -> Vec<PathBuf> {
        let named = self.files.iter().filter(|file| file.ends_with(name));
        named.map(|file| folder_of(file).to_owned()).collect()
    }

    pub fn way_to(&self, path: &Path) -> PathBuf {
        paths::way(&self.root, &self.root.join(path))
    }

    pub fn found(&self, what: &str, path: &Path) {
        (self.chooser.say)(format!("found {what}: {}", as_setting(path)));
    }

    /// What `flag` names, else the only option, else what the user answers. Paths are from the root.
    /// A folder with Terraform code of its own works without an answer, so there one that is missing gives `None`.
    pub fn choose(&self, question: &str, options: &[PathBuf], flag: &str) -> Result<Option<PathBuf>> {
        if let Some(answer) = self.chooser.answers.get(flag) {
            if !Path::new(answer).exists() {
                bail!("{flag} names {answer}, which does not exist"; "give its path from the current folder");
            }
            return Ok(Some(paths::way(&self.root, Path::new(answer))));
        }
        let names: Vec<String> = options.iter().map(|path| as_setting(path)).collect();
        let listed = first_few(&Vec::from_iter(names.iter().map(String::as_str)));
        match (options, self.chooser.ask) {
            ([] | [_], _) => Ok(options.first().cloned()),
            (_, Some(ask)) => Ok(options.get(ask(question, &names)?).cloned()),
            _ if self.has_code_at_root() => {
                log::info!("{question} It could be {listed}; none is taken until {flag} names one");
                Ok(None)
            }
            _ => bail!("{question} It could be {listed}"; "name it with {flag}; nothing was written"),
        }
    }

    pub fn has_code_at_root(&self) -> bool {
        self.modules.iter().any(|module| module.as_os_str().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_for_the_environment_that_it_names_in_any_usual_way() {
        let environments = ["stage", "prod", "prod-eu"].map(str::to_owned);
        for (path, expected) in [
            ("inventories/staging/hosts", Some("stage")),
            ("backend-Prod.hcl", Some("prod")),
            ("vars/prod-eu.tfvars", Some("prod-eu")),
            ("inventory/products.ini", None),
        ] {
            assert_eq!(
                environment_of(Path::new(path), &environments).map(String::as_str),
                expected,
                "{path}"
            );
        }
    }
}
