//! Salt's names, and where its files are in a project.

use std::path::PathBuf;

use tfleet_config::Project;
use tfleet_process::Dependency;

pub(super) const NAME: &str = "salt";

pub(super) const SALT_SSH: Dependency = Dependency {
    program: "salt-ssh",
    version_flag: "--version",
    fix: "install Salt: pip install salt",
};

pub const SALTFILE: &str = "Saltfile";

pub const USUAL_CONFIG_DIR: &str = "etc/salt";

/// The folder that salt-ssh runs in, as an absolute path.
pub fn dir(project: &Project) -> PathBuf {
    project.absolute(project.settings().salt.dir())
}
