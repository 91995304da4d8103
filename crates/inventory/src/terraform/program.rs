//! Finds `terraform` or `tofu`, and learns its version.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hcl::eval::Context;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::{bail, env, error};
use tfleet_config as config;
use tfleet_config::tfcode::{Flavour, Folder};
use tfleet_config::{Project, Settings, layout, settings, tfcode};
use tfleet_model::Version;
use tfleet_process::Job;

use super::terragrunt;

const OLDEST: Version = Version(0, 12, 0);

pub struct Program {
    pub path: PathBuf,
    /// What a user types to run it.
    pub name: String,
    pub version: Version,
    pub flavour: Flavour,
}

/// Which program a folder is for, as far as that shows without running one.
pub fn likely_flavour(settings: &Settings, dir: &Path) -> Flavour {
    let is_tofu = match named_program(&settings.terraform) {
        Some(named) => named.rsplit('/').next().is_some_and(|name| name.contains("tofu")),
        None if LastRun::in_folder(dir).is_ok_and(|run| run.was_tofu) => true,
        None => which::which("terraform").is_err() && which::which("tofu").is_ok(),
    };
    if is_tofu { Flavour::OpenTofu } else { Flavour::Terraform }
}

fn named_program(settings: &settings::Terraform) -> Option<String> {
    let setting = settings.program.clone();
    setting.or_else(|| env::var("TFLEET_TERRAFORM"))
}

impl Program {
    /// The setting, the environment, the one that the code or the state is for, and last the first on `PATH`.
    pub fn find(project: &Project, dir: &Path) -> Result<Self> {
        if layout::is_unit(dir) {
            return Self::at(terragrunt::PROGRAM.into());
        }
        if let Some(named) = named_program(&project.settings().terraform) {
            return Self::at(project.program(&named));
        }
        let last_run = LastRun::in_folder(dir)?;
        let names = if last_run.was_tofu {
            ["tofu", "terraform"]
        } else {
            ["terraform", "tofu"]
        };
        let mut on_path = names.into_iter().filter_map(|name| which::which(name).ok());
        let Some(first) = on_path.next() else {
            bail!("neither terraform nor tofu is on PATH";
                "install one, or set `program` under [terraform] in {}", config::FILE);
        };
        let first = Self::at(first);
        // A state with no providers shows its writer only by the version.
        if !last_run.was_tofu
            && let Some(version) = last_run.version
            && !first.as_ref().is_ok_and(|first| first.version == version)
            && let Some(Ok(second)) = on_path.next().map(Self::at)
            && second.version == version
        {
            return Ok(second);
        }
        first
    }

    /// For what only OpenTofu can do.
    pub(super) fn tofu(project: &Project) -> Result<Self> {
        let named = named_program(&project.settings().terraform).filter(|it| !it.ends_with(terragrunt::PROGRAM));
        Self::at(project.program(named.as_deref().unwrap_or("tofu")))
    }

    fn at(path: PathBuf) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().display().to_string();
        let mut program = Self {
            path,
            name,
            version: OLDEST,
            flavour: Flavour::Terraform,
        };
        if program.is_terragrunt() {
            // Its own version says nothing of the Terraform under it, which is at least this.
            return Ok(Self {
                version: Version(1, 0, 0),
                ..program
            });
        }
        let mut command = program.command()?;
        command.arg("version").env("CHECKPOINT_DISABLE", "1");
        let finished = Job::new(command).timeout(Duration::from_secs(30)).run()?;
        if !program.read_banner(&finished.stdout) {
            bail!("`{} version` does not answer as Terraform or OpenTofu ({})",
                program.path.display(), finished.failure_reason();
                "name the right program");
        }
        if program.version < OLDEST {
            let error = error!("{} is Terraform {}, and tfleet drives {OLDEST} and later",
                program.path.display(), program.version;
                "upgrade it; reading its state, as `tfleet hosts` does, works as it is");
            return Err(error.kind(ErrorKind::TooOld));
        }
        Ok(program)
    }

    /// Takes the version and the flavour from what `version` printed, and says whether they were there.
    pub(super) fn read_banner(&mut self, printed: &[u8]) -> bool {
        for line in String::from_utf8_lossy(printed).lines() {
            if let Some(version) = Version::from_banner(line) {
                self.version = version;
                if line.starts_with("OpenTofu") {
                    self.flavour = Flavour::OpenTofu;
                }
                return true;
            }
        }
        false
    }

    pub fn is_terragrunt(&self) -> bool {
        self.name == terragrunt::PROGRAM
    }

    /// Whether a subcommand takes `-var`. Each program added that to more of them as variables came to decide more.
    pub(super) fn takes_variables(&self, subcommand: &str) -> bool {
        let since = match (self.flavour, subcommand) {
            (_, "version") | (Flavour::Terraform, "workspace") => return false,
            (_, "init" | "plan" | "import" | "refresh") => OLDEST,
            (Flavour::OpenTofu, _) => Version(1, 8, 0),
            (Flavour::Terraform, "apply") => Version(1, 10, 0),
            (Flavour::Terraform, _) => Version(1, 15, 0),
        };
        self.version >= since
    }

    /// Ready for Terraform's own arguments.
    pub(super) fn command(&self) -> Result<Command> {
        if self.is_terragrunt() {
            return terragrunt::terraform_command(&self.path);
        }
        Ok(Command::new(&self.path))
    }
}

/// What a folder shows of the program that last ran in it.
struct LastRun {
    was_tofu: bool,
    version: Option<Version>,
}

impl LastRun {
    fn in_folder(dir: &Path) -> Result<Self> {
        const SIGNS_OF_TOFU: [&str; 3] = ["registry.opentofu.org", "\"tofu init\"", "\"encrypted_data\""];
        let traces = start_of(&dir.join("terraform.tfstate"))
            + &start_of(&Folder::plain(dir).data_dir.join("terraform.tfstate"))
            + &start_of(&dir.join(".terraform.lock.hcl"));
        let was_tofu = SIGNS_OF_TOFU.iter().any(|sign| traces.contains(sign))
            || env::var("TF_ENCRYPTION").is_some()
            || tfcode::module_files(dir)?
                .iter()
                .any(|file| file.extension() == Some("tofu".as_ref()))
            || has_encryption_block(dir);
        Ok(Self {
            was_tofu,
            version: writers_version(&traces),
        })
    }
}

/// Only OpenTofu has one. The program itself judges code that we cannot parse.
fn has_encryption_block(dir: &Path) -> bool {
    tfcode::encryption_blocks(dir, &Context::new()).is_ok_and(|blocks| !blocks.is_empty())
}

/// The first bytes of a file, and nothing if it cannot be read.
fn start_of(file: &Path) -> String {
    const ENOUGH_BYTES: u64 = 256 * 1024;
    let mut bytes = Vec::new();
    if let Ok(file) = std::fs::File::open(file) {
        let _ = file.take(ENOUGH_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn writers_version(state: &str) -> Option<Version> {
    let (_, rest) = state.split_once("\"terraform_version\":")?;
    Version::parse(rest.split('"').nth(1)?)
}
