//! What a folder is, as far as the names in it tell.

use std::path::{Path, PathBuf};

use tfleet_base::files::paths::names_in;
use tfleet_base::{files, limits};

const CODE_ENDINGS: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];
const UNIT_FILES: [&str; 2] = ["terragrunt.hcl", "terragrunt.hcl.json"];
/// Terragrunt generates units into this hidden folder.
const GENERATED_UNITS: &str = ".terragrunt-stack";
/// What Ansible passes over in a folder of inventories, besides hidden names.
const NO_INVENTORY: [&str; 4] = ["group_vars", "host_vars", "vars_plugins", "tfleet-inventory"];
const NO_INVENTORY_ENDINGS: [&str; 12] = [
    ".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry",
];

pub fn is_code_file(name: &str) -> bool {
    !name.starts_with('.') && CODE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether it has Terraform's code, or what Terraform leaves where it has run.
pub fn is_terraform_folder(dir: &Path) -> bool {
    let is_terraforms =
        |name: &String| is_code_file(name) || name == ".terraform" || name.starts_with("terraform.tfstate");
    names_in(dir).iter().any(is_terraforms)
}

/// Whether a state belongs to it, or will.
pub fn has_state(dir: &Path) -> bool {
    is_terraform_folder(dir) || unit_file(dir).is_some()
}

pub fn unit_file(dir: &Path) -> Option<PathBuf> {
    UNIT_FILES.iter().map(|name| dir.join(name)).find(|file| file.is_file())
}

/// Whether Terragrunt can apply the folder. A `terragrunt.hcl` above other units may be there only to be included.
pub fn is_unit(dir: &Path) -> bool {
    if unit_file(dir).is_none() {
        return false;
    }
    let has_own_code = names_in(dir).iter().any(|name| is_code_file(name));
    has_own_code || includes_another(dir) || !units_below(dir).iter().any(|unit| includes_another(unit))
}

fn includes_another(unit: &Path) -> bool {
    let text = unit_file(unit).and_then(|file| files::read_text(&file, limits::CONFIG_BYTES).ok());
    let is_block = |line: &str| line.trim_start().split([' ', '{', '"']).next() == Some("include");
    text.is_some_and(|text| text.lines().any(is_block) || text.contains("\"include\":"))
}

/// The Terragrunt units in the folders below, at any depth.
pub fn units_below(dir: &Path) -> Vec<PathBuf> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.file_type().is_dir() && (!name.starts_with('.') || name == GENERATED_UNITS) && name != "node_modules"
    };
    let walk = walkdir::WalkDir::new(dir).min_depth(1).max_depth(limits::FOLDER_DEPTH);
    let folders = walk.sort_by_file_name().into_iter().filter_entry(is_searched).flatten();
    folders
        .map(|entry| entry.into_path())
        .filter(|it| is_unit(it))
        .collect()
}

/// The files that Ansible would read in a folder of inventories, in its order.
pub fn inventory_files(dir: &Path) -> Vec<PathBuf> {
    let is_read = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let has_other_ending = NO_INVENTORY_ENDINGS.iter().any(|ending| name.ends_with(ending));
        !name.starts_with('.') && !NO_INVENTORY.contains(&&*name) && !has_other_ending
    };
    let walk = walkdir::WalkDir::new(dir).min_depth(1).max_depth(limits::FOLDER_DEPTH);
    let entries = walk
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_read);
    // One that cannot be examined stays in the list, so that reading it fails.
    let paths = entries.filter_map(|entry| match entry {
        Ok(entry) => (!entry.file_type().is_dir()).then(|| entry.into_path()),
        Err(error) => error.path().map(Path::to_owned),
    });
    paths.collect()
}

/// A folder with files, of which none is Terraform's, Terragrunt's or ours.
pub fn is_inventory_folder(dir: &Path) -> bool {
    if !dir.is_dir() || is_terraform_folder(dir) || dir.join(super::FILE).exists() {
        return false;
    }
    let files = inventory_files(dir);
    let is_infrastructure = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        is_code_file(&name)
            || [".hcl", ".tfvars", ".tfstate", ".tfbackend"]
                .iter()
                .any(|it| name.contains(it))
    };
    !files.is_empty() && !files.iter().any(is_infrastructure)
}
