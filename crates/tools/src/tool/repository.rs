//! What `init` sees of a repository, and what a tool finds of its own in that.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::files::{NewContent, paths};
use tfleet_base::wording::first_few;
use tfleet_base::{bail, limits};
use tfleet_config as config;
use tfleet_config::tfcode::{self, Folder};
use tfleet_process::Job;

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
/// Words in the names of folders and files that are there to be copied, or only kept.
const SAMPLE_WORDS: &str = "archive archived backup bak deprecated example examples old sample samples skeleton";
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
    /// That of a project without environments, once it is chosen.
    pub module: OnceCell<Option<PathBuf>>,
    /// Those that there was no terminal to ask on, each with the flag that answers it.
    pub open_questions: RefCell<Vec<(String, &'static str)>>,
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
        let spells = |name: &str| name.to_lowercase().replace(['-', '_'], "") == word.replace(['-', '_'], "");
        let exact = environments.iter().find(|name| spells(name));
        exact.or_else(|| environments.iter().find(|name| row.contains(&&*name.to_lowercase())))
    };
    // A whole name, such as `prod-eu`, says more than a part of it.
    text.rsplit(['/', '.'])
        .find_map(named_by)
        .or_else(|| text.rsplit(['/', '.', '-', '_']).find_map(named_by))
}

pub fn is_sample(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    let mut words = text.split(['/', '.', '-', '_']);
    text.contains("{{") || words.any(|word| SAMPLE_WORDS.split(' ').any(|sample| sample == word))
}

/// Without those of samples and tests, unless there are no others.
pub fn in_real_use(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let is_real = |path: &PathBuf| !is_sample(path) && !path.iter().any(|step| step == "test" || step == "tests");
    if paths.iter().any(is_real) {
        paths.retain(is_real);
    }
    paths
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

/// Those whose paths have the most names in common with the module's.
fn nearest(folders: &[PathBuf], module: &Path) -> Vec<PathBuf> {
    let nearness = |folder: &PathBuf| folder.iter().filter(|step| module.iter().any(|it| it == *step)).count();
    let most = folders.iter().map(nearness).max();
    Vec::from_iter(folders.iter().filter(|folder| Some(nearness(folder)) == most).cloned())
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
    pub fn choose(&self, question: &str, options: &[PathBuf], flag: &'static str) -> Result<Option<PathBuf>> {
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
            _ => {
                let open = (format!("{question} It could be {listed}"), flag);
                self.open_questions.borrow_mut().push(open);
                Ok(None)
            }
        }
    }

    /// The same for a tool's folder. One within another is that of a role or a test, and of several, the one that is
    /// nearest to the root module goes with that.
    pub fn choose_folder(&self, question: &str, folders: Vec<PathBuf>, flag: &'static str) -> Result<Option<PathBuf>> {
        let mut all = in_real_use(folders);
        all.sort();
        all.dedup();
        let mut folders = all.clone();
        folders.retain(|folder| !all.iter().any(|outer| outer != folder && folder.starts_with(outer)));
        if folders.len() > 1 && !self.chooser.answers.contains_key(flag) {
            let with_own_folder = self
                .modules
                .iter()
                .filter(|it| nearest(&folders, it).len() == 1)
                .count();
            match self.module()? {
                Some(module) => folders = nearest(&folders, &module),
                // The answer to that question most likely settles this one.
                None if self.is_open("--from") && with_own_folder * 2 > self.modules.len() => return Ok(None),
                None => {}
            }
        }
        self.choose(question, &folders, flag)
    }

    fn is_open(&self, flag: &str) -> bool {
        self.open_questions.borrow().iter().any(|(_, open)| *open == flag)
    }

    /// The root module that makes the machines. `None` where the project has one for each environment, or units.
    pub fn module(&self) -> Result<Option<PathBuf>> {
        if let Some(chosen) = self.module.get() {
            return Ok(chosen.clone());
        }
        let are_units = self
            .modules
            .iter()
            .all(|it| config::layout::is_unit(&self.root.join(it)));
        let chosen = if !self.given.is_empty() {
            self.given
                .iter()
                .map(PathBuf::from)
                .find(|it| self.root.join(it).is_dir())
        } else if are_units || !self.environments.is_empty() {
            None
        } else {
            self.choose("Which root module makes the machines?", &self.modules, "--from")?
        };
        Ok(self.module.get_or_init(|| chosen).clone())
    }

    /// From the root. A `*` stands for what only Terraform can evaluate.
    pub fn written_by_terraform(&self) -> Result<Vec<PathBuf>> {
        let modules = if self.environments.is_empty() {
            Vec::from_iter(self.module()?)
        } else {
            self.modules.clone()
        };
        let files = modules
            .iter()
            .flat_map(|it| tfcode::local_files(&Folder::plain(&self.root.join(it))));
        let mut files = Vec::from_iter(files.map(|file| self.way_to(&file)));
        files.sort();
        files.dedup();
        Ok(files)
    }

    pub fn is_tracked(&self, file: &Path) -> bool {
        let mut git = std::process::Command::new("git");
        git.current_dir(&self.root)
            .args(["ls-files", "--error-unmatch", "--"])
            .arg(file);
        Job::new(git).run().is_ok_and(|finished| finished.success())
    }

    /// Names every choice that is left, so that one more run settles them all.
    pub fn refuse_open_questions(&self) -> Result<()> {
        let (questions, flags): (Vec<String>, Vec<&str>) = self.open_questions.take().into_iter().unzip();
        if questions.is_empty() {
            return Ok(());
        }
        let them = if flags.len() == 1 { "it" } else { "them" };
        bail!("{}", questions.join("\n       "); "name {them} with {}; nothing was written", flags.join(" and "))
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
            ("prodeu-playbook.yml", Some("prod-eu")),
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
