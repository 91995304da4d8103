//! Puts the providers where `terraform init` and `tofu init` look without being told to.
//!
//! Each is a launcher that runs the `tfleet` on `PATH`. Its bytes and its version are the same on every platform and
//! in every release, so the hash in a committed lock file stays right. Changing either would break those files.

use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::files::{FileMode, NewContent};

use super::{NAMES, NAMESPACE};

const VERSION: &str = "1.0.0";
const PLATFORMS: [&str; 4] = ["linux_amd64", "linux_arm64", "darwin_amd64", "darwin_arm64"];

/// The folder that holds plugins for a Terraform folder.
pub fn folder_plugins(dir: &Path) -> PathBuf {
    dir.join("terraform.d/plugins")
}

pub fn user_plugins() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".terraform.d/plugins")
}

/// All that an installation consists of.
pub fn files(plugins: &Path) -> Vec<NewContent> {
    let mut files = Vec::new();
    for name in NAMES {
        files.extend(PLATFORMS.map(|platform| NewContent {
            path: launcher_path(plugins, name, platform),
            text: launcher(name),
            mode: FileMode::Executable,
        }));
    }
    // Git must not turn the line ends into CRLF, which would change the hash.
    files.push(NewContent::public(
        plugins.join(NAMESPACE).join(".gitattributes"),
        "* -text\n",
    ));
    files
}

pub fn install(plugins: &Path) -> Result<()> {
    for file in files(plugins) {
        file.write()?;
    }
    Ok(())
}

pub fn is_installed(plugins: &Path, name: &str) -> bool {
    PLATFORMS.iter().all(|platform| {
        std::fs::read(launcher_path(plugins, name, platform)).is_ok_and(|found| found == launcher(name).as_bytes())
    })
}

fn launcher_path(plugins: &Path, name: &str, platform: &str) -> PathBuf {
    plugins.join(format!(
        "{NAMESPACE}/{name}/{VERSION}/{platform}/terraform-provider-{name}"
    ))
}

/// Terraform shows a plugin's first line of output when that is not a handshake, so the message goes to stdout.
fn launcher(name: &str) -> String {
    format!(
        r#"#!/bin/sh
command -v "${{TFLEET_BIN:-tfleet}}" >/dev/null || {{ echo "tfleet is not installed: put it on PATH, or set TFLEET_BIN"; exit 1; }}
exec "${{TFLEET_BIN:-tfleet}}" provider serve {name}
"#
    )
}
