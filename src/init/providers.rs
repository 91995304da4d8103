//! Installs our providers in a Terraform folder, and makes its code require them.

use std::path::Path;

use crate::base::error::{ErrorKind, Result};
use crate::provider::{OLDEST_TERRAFORM, install};
use crate::terraform::{Driver, RootModule};
use crate::tool::Edits;
use crate::{provider, tfcode};

/// `of_tools` are required beside the `tfleet` provider.
pub fn wire(edits: &mut Edits, dir: &Path, of_tools: &[&'static str]) -> Result<()> {
    let workspace = RootModule::choose(edits.project).ok().and_then(|root| root.workspace);
    // The folder can be wired before any Terraform is installed.
    let driver = Driver::new(edits.project, dir, workspace);
    let is_too_old = match &driver {
        Ok(driver) => driver.program.version < OLDEST_TERRAFORM,
        Err(error) => error.kind == ErrorKind::TooOld,
    };
    if is_too_old {
        log::info!(
            "the providers need Terraform {OLDEST_TERRAFORM} or later, so they were left out; \
            `output \"tfleet\"` declares hosts without them"
        );
        return Ok(());
    }
    let plugins = install::folder_plugins(dir);
    if install::install(&plugins)? {
        edits.changed.push(plugins);
    }
    let required = provider::require(dir, &[of_tools, &["tfleet"]].concat())?;
    if required.changed.is_empty() {
        return Ok(());
    }
    edits.changed.extend(required.changed);
    // A folder in which `terraform apply` worked a moment ago must not stop working. Any other gets no download
    // unasked.
    match driver {
        Ok(driver) if is_in_use(dir) || !required.needs_download => {
            if let Err(error) = driver.install_providers() {
                log::warn!("run `terraform init` before the next apply, since {error}");
            }
        }
        _ => log::info!("run `terraform init` before the next apply"),
    }
    Ok(())
}

fn is_in_use(dir: &Path) -> bool {
    tfcode::data_dir(dir).exists() || dir.join("terraform.tfstate").exists() || dir.join(".terraform.lock.hcl").exists()
}
