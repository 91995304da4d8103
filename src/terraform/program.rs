//! Finds `terraform` or `tofu`, and learns its version.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::code;
use crate::base::env;
use crate::base::error::{ErrorKind, Result, error};
use crate::base::process::Job;
use crate::config::{
    Project, {self},
};

const OLDEST: Version = Version(0, 12, 0);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Reads `1.9.0-beta1`.
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next()??))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

pub struct Program {
    pub path: PathBuf,
    /// What a user types to run it.
    pub name: String,
    pub version: Version,
}

impl Program {
    /// The setting, the environment, the one that wrote the state, and last the first on `PATH`.
    pub fn find(project: &Project, dir: &Path) -> Result<Self> {
        if dir.join("terragrunt.hcl").exists() {
            return Self::at("terragrunt".into());
        }
        if let Some(named) = project.settings.terraform.program.clone().or_else(|| env::var("TFLEET_TERRAFORM")) {
            return Self::at(project.program(&named));
        }
        let writer = Writer::of(dir)?;
        let names = if writer.is_tofu { ["tofu", "terraform"] } else { ["terraform", "tofu"] };
        let mut on_path = names.into_iter().filter_map(|name| which::which(name).ok());
        let first = on_path.next().ok_or_else(|| {
            error!("neither terraform nor tofu is on PATH";
                "install one, or set `program` under [terraform] in {}", config::FILE)
        })?;
        let first = Self::at(first);
        // A state with no providers shows its writer only by the version.
        let wrote_it = |program: &Self| Some(program.version) == writer.version;
        if writer.is_tofu || writer.version.is_none() || first.as_ref().is_ok_and(wrote_it) {
            return first;
        }
        on_path.next().and_then(|other| Self::at(other).ok()).filter(wrote_it).map_or(first, Ok)
    }

    fn at(path: PathBuf) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().display().to_string();
        let mut program = Self { path, name, version: OLDEST };
        if program.name == "terragrunt" {
            // Its own version says nothing of the Terraform under it, which is at least this.
            return Ok(Self { version: Version(1, 0, 0), ..program });
        }
        let mut command = program.command();
        command.arg("version").env("CHECKPOINT_DISABLE", "1");
        let finished = Job::new(command).timeout(Duration::from_secs(30)).run()?;
        let said = String::from_utf8_lossy(&finished.stdout);
        let line =
            |line: &str| Version::parse(line.strip_prefix("Terraform v").or_else(|| line.strip_prefix("OpenTofu v"))?);
        program.version = said.lines().find_map(line).ok_or_else(|| {
            error!("`{} version` does not answer as Terraform or OpenTofu ({})",
                program.path.display(), finished.failure_reason();
                "name the right program")
        })?;
        if program.version < OLDEST {
            let error = error!("{} is Terraform {}, and tfleet drives {OLDEST} and later",
                program.path.display(), program.version;
                "upgrade it; reading its state, as `tfleet hosts` does, works as it is");
            return Err(error.kind(ErrorKind::TooOld));
        }
        Ok(program)
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        // Otherwise Terragrunt may prompt, and wraps Terraform's output in its own log.
        command.envs([("TG_NON_INTERACTIVE", "true"), ("TG_TF_FORWARD_STDOUT", "true")]);
        command
    }
}

/// What a folder shows of the program that last ran in it.
struct Writer {
    is_tofu: bool,
    version: Option<Version>,
}

impl Writer {
    fn of(dir: &Path) -> Result<Self> {
        let head = |file: PathBuf| {
            let mut bytes = Vec::new();
            let _ = std::fs::File::open(file).and_then(|file| file.take(256 * 1024).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let files = [
            dir.join("terraform.tfstate"),
            code::data_dir(dir).join("terraform.tfstate"),
            dir.join(".terraform.lock.hcl"),
        ];
        let traces = files.map(head).concat();
        let is_tofu =
            ["registry.opentofu.org", "\"tofu init\"", "\"encrypted_data\""].iter().any(|sign| traces.contains(sign))
                || env::var("TF_ENCRYPTION").is_some()
                || code::files(dir)?.iter().any(|file| file.extension().is_some_and(|extension| extension == "tofu"));
        let version =
            traces.split_once("\"terraform_version\":").and_then(|(_, rest)| Version::parse(rest.split('"').nth(1)?));
        Ok(Self { is_tofu, version })
    }
}
