//! What `init` was asked for, and the project that it starts from.

use std::path::Path;

use tfleet_base::error::Result;
use tfleet_config::{Flags, Project};
use tfleet_tools::tool::Tool;
use tfleet_tools::tool::repository::Chooser;

pub struct Init<'a> {
    pub flags: Flags,
    /// Those that a flag names. With none, it is those that the repository has.
    pub tools: Vec<&'static Tool>,
    /// To require whether or not the code uses them. `None` leaves the Terraform code alone.
    pub providers: Option<Vec<&'static str>>,
    /// Each var file stands for a workspace of its name.
    pub has_workspaces: bool,
    pub chooser: &'a Chooser<'a>,
}

pub(super) fn project_of(dir: &Path, settings: &str) -> Result<Project> {
    project_in(dir, settings, None)
}

fn project_in(dir: &Path, settings: &str, environment: Option<String>) -> Result<Project> {
    let flags = Flags {
        env: environment,
        ..Flags::default()
    };
    Project::with_settings(dir.to_owned(), tfleet_base::toml::parse(settings)?, flags)
}

/// One for each of its environments.
pub(super) fn each_environment(project: &Project, settings: &str) -> Result<Vec<Project>> {
    let mut names = Vec::from_iter(project.settings().environments.keys().cloned().map(Some));
    if names.is_empty() {
        names.push(None);
    }
    let projects = names.into_iter().map(|name| project_in(project.dir(), settings, name));
    projects.collect()
}
