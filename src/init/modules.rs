//! A repository's root modules and Terragrunt units, and the environments that their folders make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use tfleet_base::files::paths;
use tfleet_config::tfcode::BackendBlock;
use tfleet_config::{check_environment_name, layout, tfcode};
use tfleet_tools::tool::repository::{Repository, folder_of, is_usual_environment};

const HOLDERS_OF_ENVIRONMENTS: [&str; 4] = ["envs", "env", "environments", "stages"];
const HOLDERS_OF_PARTS: [&str; 6] = ["modules", "_modules", "examples", "example", "test", "tests"];

/// The folders that can be applied, from the root. If that is one itself, it is the only one.
pub fn roots(repository: &Repository) -> Vec<PathBuf> {
    if layout::is_terraform_folder(&repository.root) || layout::is_unit(&repository.root) {
        return vec![PathBuf::new()];
    }
    let has_code = |file: &&PathBuf| layout::is_code_file(&file.file_name().unwrap_or_default().to_string_lossy());
    let mut folders: BTreeSet<PathBuf> = repository
        .files
        .iter()
        .filter(has_code)
        .map(|file| folder_of(file).to_owned())
        .collect();
    let units = layout::units_below(&repository.root)
        .into_iter()
        .map(|unit| repository.way_to(&unit));
    folders.extend(units.filter(|unit| repository.files.iter().any(|file| folder_of(file) == unit)));
    let called: BTreeSet<PathBuf> = folders
        .iter()
        .flat_map(|folder| {
            let own = paths::resolved(&repository.root.join(folder));
            tfcode::local_modules(&own)
                .into_iter()
                .filter(move |called| *called != own)
        })
        .collect();
    let is_root = |folder: &PathBuf| {
        let dir = paths::resolved(&repository.root.join(folder));
        let has_state = || dir.join("terraform.tfstate").exists() || matches!(BackendBlock::written(&dir), Ok(Some(_)));
        layout::is_unit(&dir) || !called.contains(&dir) && (!is_among_parts(folder) || has_state())
    };
    folders.into_iter().filter(is_root).collect()
}

fn is_among_parts(folder: &Path) -> bool {
    let mut parent = "";
    folder.iter().filter_map(|step| step.to_str()).any(|name| {
        let is_environment = HOLDERS_OF_ENVIRONMENTS.contains(&std::mem::replace(&mut parent, name));
        HOLDERS_OF_PARTS.contains(&name) && !is_environment
    })
}

/// The modules of one environment.
#[derive(Default)]
pub struct Members {
    pub modules: Vec<PathBuf>,
    /// The folders that bear its name.
    pub folders: BTreeSet<PathBuf>,
}

/// By the environment's name. A module that is in none is left out.
pub fn by_environment(modules: &[PathBuf]) -> IndexMap<String, Members> {
    let mut environments: IndexMap<String, Members> = IndexMap::new();
    for module in modules {
        if let Some((name, folder)) = environment_of_folder(module) {
            let members = environments.entry(name).or_default();
            members.modules.push(module.clone());
            members.folders.insert(folder);
        }
    }
    environments
}

/// The first folder on the way that is named like an environment, or that stands among environments.
fn environment_of_folder(module: &Path) -> Option<(String, PathBuf)> {
    let mut folder = PathBuf::new();
    for step in module {
        let is_among_environments = HOLDERS_OF_ENVIRONMENTS.iter().any(|holder| folder.ends_with(holder));
        folder.push(step);
        let name = step.to_str()?;
        let has_usual_word = name.split(['-', '_']).any(is_usual_environment);
        if (is_among_environments || has_usual_word) && check_environment_name(name).is_ok() {
            return Some((name.to_owned(), folder));
        }
    }
    None
}

/// The deepest folder that holds them all.
pub fn common_folder(modules: &[PathBuf]) -> &Path {
    let holds_all = |folder: &&Path| modules.iter().all(|module| module.starts_with(folder));
    modules
        .first()
        .and_then(|first| first.ancestors().find(holds_all))
        .unwrap_or(Path::new(""))
}
