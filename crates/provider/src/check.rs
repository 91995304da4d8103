//! Whether Terraform will find the providers that a folder requires.

use std::path::Path;

use tfleet_base::error::Result;
use tfleet_base::{bail, files, limits};
use tfleet_config::tfcode;
use tfleet_config::tfcode::Flavour;
use tfleet_inventory::terraform::Program;

use super::{NAMES, NAMESPACE, OLDEST_TERRAFORM, install, require};

/// Terraform would look for such a provider in the public registry.
pub fn refuse_unrequired(dir: &Path) -> Result<()> {
    if let Some(change) = require(dir, &[])
        .ok()
        .and_then(|required| required.changes.into_iter().next())
    {
        bail!("{} does not require a provider of ours that its module uses", change.path.display();
            "run `tfleet init`");
    }
    Ok(())
}

/// Returns what it found, in words. `terraform` is the program that the folder uses, if that is known.
pub fn check_installation(dir: &Path, terraform: Option<&Program>) -> Result<String> {
    refuse_unrequired(dir)?;
    let mut code = String::new();
    for file in tfcode::module_files(dir)? {
        code += &files::read_text(&file, limits::CONFIG_BYTES)?;
    }
    let required: Vec<&str> = NAMES
        .into_iter()
        .filter(|name| code.contains(&format!("{NAMESPACE}/{name}\"")))
        .collect();
    if required.is_empty() {
        return Ok("none of ours is required".to_owned());
    }
    if terraform.is_some_and(|program| program.version < OLDEST_TERRAFORM) {
        bail!("they need Terraform {OLDEST_TERRAFORM} or later"; "upgrade Terraform");
    }
    let in_folder = install::folder_plugins(dir);
    for name in &required {
        if !install::is_installed(&in_folder, name) && !install::is_installed(&install::user_plugins(), name) {
            bail!("`{name}` is not installed, or its launcher was changed";
                "run `tfleet provider install`, then `terraform init`");
        }
    }
    let flavour = terraform.map_or(Flavour::Terraform, |program| program.flavour);
    let installation = &tfcode::cli_config(flavour)?["provider_installation"];
    if !installation.is_null() && installation["filesystem_mirror"].is_null() {
        bail!("`provider_installation` in the CLI config keeps Terraform from looking in {}", in_folder.display();
            "add a filesystem_mirror for it, with include = [\"{NAMESPACE}/*\"]");
    }
    Ok(required.join(", "))
}
