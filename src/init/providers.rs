//! Installs our providers in the Terraform folders that need them, and makes the code require them.

use std::path::{Path, PathBuf};

use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::files::{NewContent, paths};
use tfleet_config::{Project, Source, layout, tfcode};
use tfleet_inventory::terraform::{Driver, Program, RootModule};
use tfleet_provider as provider;
use tfleet_provider::{OLDEST_TERRAFORM, install};
use tfleet_tools::tool::Edits;

use super::request::{Init, each_environment};

/// The folders whose code has come to require one of ours, each with what can install it there.
#[derive(Default)]
pub struct Providers(Vec<(PathBuf, Option<Driver>)>);

impl Providers {
    /// `settings` is the text that `tfleet.toml` will have.
    pub fn wire(init: &Init, edits: &mut Edits, settings: &str) -> Result<Self> {
        let mut providers = Self::default();
        let Some(named) = &init.providers else {
            return Ok(providers);
        };
        let mut seen = Vec::new();
        for project in each_environment(edits.project, settings)? {
            for dir in folders(&project) {
                if !seen.contains(&dir) {
                    providers.wire_folder(edits, &project, &dir, &wanted(init, named, &project, &dir)?)?;
                    seen.push(dir);
                }
            }
        }
        Ok(providers)
    }

    fn wire_folder(&mut self, edits: &mut Edits, project: &Project, dir: &Path, wanted: &[&'static str]) -> Result<()> {
        let is_unit = layout::is_unit(dir);
        let of_unit = if is_unit {
            tfcode::local_modules(dir).pop()
        } else {
            None
        };
        let required = provider::require(of_unit.as_deref().unwrap_or(dir), wanted)?;
        if !required.has_ours {
            return Ok(());
        }
        // The folder can be wired before any Terraform is installed.
        let is_too_old = match dir.is_dir().then(|| Program::find(project, dir)) {
            Some(Ok(program)) => program.version < OLDEST_TERRAFORM,
            Some(Err(error)) => error.kind == ErrorKind::TooOld,
            None => false,
        };
        if is_too_old {
            log::info!(
                "the providers need Terraform {OLDEST_TERRAFORM} or later, so they were left out; \
                `output \"tfleet\"` declares hosts without them"
            );
            return Ok(());
        }
        let launchers = install::files(&install::folder_plugins(dir));
        let is_new = !required.changes.is_empty() || !launchers.iter().all(NewContent::is_in_place);
        for file in launchers {
            edits.put(file);
        }
        // A folder in which `terraform apply` worked a moment ago must not stop working. Any other gets no download
        // unasked, and Terragrunt runs `init` by itself.
        if is_new && !is_unit {
            let workspace = RootModule::choose(project).ok().and_then(|root| root.workspace);
            let may_install = dir.is_dir() && (is_in_use(dir) || !required.needs_download);
            let driver = may_install.then(|| Driver::new(project, dir, workspace).ok()).flatten();
            self.0.push((dir.to_owned(), driver));
        }
        for mut change in required.changes {
            change.path = project.path(paths::resolved(&change.path));
            edits.put(change);
        }
        Ok(())
    }

    pub fn install(&self) {
        for (dir, driver) in &self.0 {
            let place = if dir == Path::new(".") {
                String::new()
            } else {
                format!(" in {}", dir.display())
            };
            match driver.as_ref().map(Driver::install_providers) {
                Some(Ok(())) => {}
                Some(Err(error)) => log::warn!("run `terraform init`{place} before the next apply, since {error}"),
                None => log::info!("run `terraform init`{place} before the next apply"),
            }
        }
    }
}

/// The one that `up` changes, or else each in the project that is a source.
fn folders(project: &Project) -> Vec<PathBuf> {
    if let Ok(root) = RootModule::choose_folder(project) {
        return vec![root];
    }
    let sources = project.sources().iter().filter_map(Source::terraform_folder);
    sources
        .filter(|dir| paths::resolved(dir).starts_with(project.dir()))
        .map(Path::to_owned)
        .collect()
}

/// Those to require though the code may not use them. A tool's flag asks for its provider only where the code is in
/// the project folder itself, and a folder without code is the start of a new project.
fn wanted(init: &Init, named: &[&'static str], project: &Project, dir: &Path) -> Result<Vec<&'static str>> {
    let mut wanted = named.to_vec();
    let of_tools: Vec<&str> = init.tools.iter().filter_map(|tool| tool.wiring.provider()).collect();
    if dir.is_dir() && tfcode::has_code(dir)? {
        if paths::is_same(dir, project.dir()) && !layout::is_unit(dir) {
            wanted.extend(of_tools);
        }
        return Ok(wanted);
    }
    let has_other_source = !project.settings().sources.is_empty();
    let tools_need_no_terraform = !init.tools.is_empty() && of_tools.is_empty();
    if !has_other_source && !tools_need_no_terraform {
        wanted.extend(of_tools.into_iter().chain(["tfleet"]));
    }
    Ok(wanted)
}

fn is_in_use(dir: &Path) -> bool {
    tfcode::Folder::plain(dir).data_dir.exists()
        || dir.join("terraform.tfstate").exists()
        || dir.join(".terraform.lock.hcl").exists()
}
