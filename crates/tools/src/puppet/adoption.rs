//! The Puppet environment that a repository has already.

use std::path::{Path, PathBuf};

use serde_json::json;
use tfleet_base::error::Result;

use crate::tool::repository::{Adoption, Repository, as_setting, folder_of};

/// A module has `manifests` too.
const HOLDERS_OF_MODULES: [&str; 4] = ["modules", "site", "site-modules", "dist"];

pub fn adopt(repository: &Repository) -> Result<Adoption> {
    let manifests = repository
        .files
        .iter()
        .filter(|file| file.extension() == Some("pp".as_ref()));
    let mut folders = Vec::from_iter(manifests.filter_map(|file| environment_around(file)));
    folders.retain(|folder| !repository.root.join(folder).join("manifests/init.pp").exists());
    let question = "Which folder has the Puppet code?";
    let Some(dir) = repository.choose_folder(question, folders, "--puppet-dir")? else {
        return Ok(Adoption::default());
    };
    repository.found("Puppet code", &dir.join("manifests"));
    let mut adoption = Adoption {
        is_in_use: true,
        ..Adoption::default()
    };
    if !dir.as_os_str().is_empty() {
        adoption.settings = json!({"puppet": {"dir": as_setting(&dir)}});
    }
    Ok(adoption)
}

fn environment_around(manifest: &Path) -> Option<PathBuf> {
    let dir = folder_of(manifest.ancestors().find(|folder| folder.ends_with("manifests"))?);
    let is_module = folder_of(dir)
        .iter()
        .any(|step| HOLDERS_OF_MODULES.iter().any(|name| step == *name));
    (!is_module).then(|| dir.to_owned())
}
