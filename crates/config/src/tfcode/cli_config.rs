//! The user's CLI configuration, with the tokens of `terraform login`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::{env, json};

use super::{file_names, read};

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Terraform,
    OpenTofu,
}

/// Which of the two programs a project uses is not always plain, so the other's files fill the gaps.
pub fn cli_config(flavour: Flavour) -> Result<Value> {
    let home = std::env::home_dir().unwrap_or_default();
    let files = match (env::first(&["TF_CLI_CONFIG_FILE", "TERRAFORM_CONFIG"]), flavour) {
        // Then not even the file of `terraform login` is read.
        (Some(named), _) => vec![named.into()],
        (None, Flavour::Terraform) => [opentofus_files(&home), terraforms_files(&home)].concat(),
        (None, Flavour::OpenTofu) => [terraforms_files(&home), opentofus_files(&home)].concat(),
    };
    let mut config = json!({});
    for file in files.iter().filter(|file| file.is_file()) {
        json::merge(&mut config, read(file)?);
    }
    Ok(config)
}

/// Weakest first.
fn terraforms_files(home: &Path) -> Vec<PathBuf> {
    with_folder(home.join(".terraformrc"), &home.join(".terraform.d"))
}

fn opentofus_files(home: &Path) -> Vec<PathBuf> {
    let xdg = env::var("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    let first_there = |paths: &[PathBuf]| paths.iter().find(|it| it.exists()).cloned().unwrap_or_default();
    let main = first_there(&[
        home.join(".tofurc"),
        home.join(".terraformrc"),
        xdg.join("opentofu/tofurc"),
    ]);
    with_folder(main, &first_there(&[home.join(".terraform.d"), xdg.join("opentofu")]))
}

fn with_folder(main: PathBuf, folder: &Path) -> Vec<PathBuf> {
    let mut names = file_names(folder).unwrap_or_default();
    names.retain(|name| name.ends_with(".tfrc") || name.ends_with(".tfrc.json"));
    [main]
        .into_iter()
        .chain(names.iter().map(|name| folder.join(name)))
        .collect()
}
