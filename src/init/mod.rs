//! Wires a folder to the tools. Safe to run again: our own files are refreshed, and the user's settings are kept.

pub mod ansible;
pub mod host_keys;
pub mod salt;

use std::path::{Path, PathBuf};

use crate::base::error::{ErrorKind, Result, bail};
use crate::base::files::FileMode;
use crate::base::{files, limits};
use crate::config::Project;
use crate::provider::{OLDEST_TERRAFORM, install};
use crate::terraform::{Driver, RootModule};
use crate::{config, provider, tfcode};

const SETTINGS: &str = "\
# This file marks the project's folder. Every setting is optional;
# `tfleet schema settings` describes them all.
";
const FLEET_DOCUMENTS: [&str; 3] = ["fleet.yaml", "fleet.yml", "fleet.json"];

/// Which tools to wire.
#[derive(clap::Args)]
pub struct Tools {
    /// Wire salt-ssh: the Saltfile, the master config, the roster and the pillar
    #[arg(long)]
    pub salt: bool,
    /// Wire Ansible: ansible.cfg and the inventory
    #[arg(long)]
    pub ansible: bool,
    /// Wire Puppet: manifests and Hiera
    #[arg(long)]
    pub puppet: bool,
    /// Leave the Terraform code alone, and do not install the providers
    #[arg(long)]
    pub no_provider: bool,
}

/// The files of one project, with a note of those that changed.
pub struct Edits<'a> {
    project: &'a Project,
    changed: Vec<PathBuf>,
}

impl Edits<'_> {
    fn read(&self, name: impl AsRef<Path>) -> Result<String> {
        let path = self.project.path(name);
        if path.exists() { files::read_text(&path, limits::CONFIG_BYTES) } else { Ok(String::new()) }
    }

    fn write(&mut self, name: impl AsRef<Path>, content: &str, access: FileMode) -> Result<()> {
        let path = self.project.path(name);
        if files::write(&path, content.as_bytes(), access)? {
            self.changed.push(path);
        }
        Ok(())
    }

    /// Changes a file of the user's, keeping its line ends.
    fn edit(&mut self, name: impl AsRef<Path>, change: impl FnOnce(String) -> Result<String>) -> Result<()> {
        let old = self.read(&name)?;
        let new = change(old.replace("\r\n", "\n")).map_err(|error| error.at(self.project.path(&name).display()))?;
        self.write(name, &files::with_line_ends_of(&old, &new), FileMode::Public)
    }

    fn create(&mut self, name: impl AsRef<Path>, content: &str) -> Result<()> {
        if self.project.path(&name).exists() { Ok(()) } else { self.write(name, content, FileMode::Public) }
    }
}

/// Returns the files that changed.
pub fn init(project: &Project, tools: &Tools) -> Result<Vec<PathBuf>> {
    let mut edits = Edits { project, changed: Vec::new() };
    let dir = RootModule::folder_or_project(project);
    let has_code = !tfcode::module_files(&dir)?.is_empty();
    let document = FLEET_DOCUMENTS.into_iter().find(|name| project.dir().join(name).exists()).filter(|_| !has_code);
    edits.create(
        config::FILE,
        &(SETTINGS.to_owned() + &document.map(|name| format!("sources = [\"{name}\"]\n")).unwrap_or_default()),
    )?;
    project.private_for_writing("known_hosts")?;
    if tools.salt {
        salt::wire(&mut edits)?;
    }
    if tools.ansible {
        ansible::wire(&mut edits)?;
    }
    if tools.puppet {
        wire_puppet(&mut edits)?;
    }
    let is_without_terraform = !has_code
        && (document.is_some()
            || !project.settings().sources.is_empty()
            || tools.puppet && !tools.salt && !tools.ansible);
    if !tools.no_provider && !is_without_terraform {
        wire_providers(&mut edits, &dir, tools)?;
    }
    Ok(edits.changed)
}

/// `flag` is the one with which `init` writes these files.
pub fn check_adapters(project: &Project, files: &[(&str, &str)], flag: &str) -> Result<String> {
    for (name, content) in files {
        if !std::fs::read_to_string(project.path(name)).is_ok_and(|found| found == *content) {
            bail!("{name} is missing, edited, or from another version of tfleet"; "run `tfleet init {flag}`");
        }
    }
    Ok("current".to_owned())
}

pub fn is_puppet_wired(project: &Project) -> bool {
    let mut manifests = std::fs::read_dir(project.dir().join("manifests")).into_iter().flatten().flatten();
    manifests.any(|entry| entry.path().extension().is_some_and(|extension| extension == "pp"))
}

fn wire_puppet(edits: &mut Edits) -> Result<()> {
    if !is_puppet_wired(edits.project) {
        edits.create(
            "manifests/site.pp",
            "# Every host of the fleet is a node. Its vars answer lookup() and class parameters.\nnode default {\n}\n",
        )?;
    }
    let hierarchy = "  - {name: node, path: 'nodes/%{trusted.certname}.yaml'}\n  - {name: common, path: common.yaml}\n";
    edits.create(
        "hiera.yaml",
        &format!("version: 5\ndefaults: {{datadir: data, data_hash: yaml_data}}\nhierarchy:\n{hierarchy}"),
    )
}

fn wire_providers(edits: &mut Edits, dir: &Path, tools: &Tools) -> Result<()> {
    let driver =
        Driver::new(edits.project, dir, RootModule::choose(edits.project).ok().and_then(|root| root.workspace));
    let is_too_old =
        driver.as_ref().map_or_else(|error| error.kind == ErrorKind::TooOld, |d| d.program.version < OLDEST_TERRAFORM);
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
    let wanted = [tools.salt.then_some("salt"), tools.ansible.then_some("ansible"), Some("tfleet")];
    let changed = provider::require(dir, &wanted.into_iter().flatten().collect::<Vec<_>>())?;
    // A folder in which `terraform apply` worked a moment ago must not stop working.
    let was_in_use = [tfcode::data_dir(dir), dir.join("terraform.tfstate"), dir.join(".terraform.lock.hcl")]
        .iter()
        .any(|path| path.exists());
    let needs_no_download = provider::needs_no_download(dir)?;
    if !changed.is_empty() {
        match driver.ok().filter(|_| was_in_use || needs_no_download).map(|driver| driver.install_providers()) {
            Some(Ok(())) => {}
            Some(Err(error)) => log::warn!("run `terraform init` before the next apply, since {error}"),
            None => log::info!("run `terraform init` before the next apply"),
        }
    }
    edits.changed.extend(changed);
    Ok(())
}
