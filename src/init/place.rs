//! Which folder becomes the project.

use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::files::paths;
use tfleet_config as config;
use tfleet_config::{Flags, layout};
use tfleet_tools::tool::repository::list_files;
use tfleet_tools::toolset::TOOLS;

/// The present project, else the current folder. One that holds only a half of its repository's work, the machines
/// or their configuration, gives way to the repository's root.
pub fn project_folder(flags: &Flags) -> Result<PathBuf> {
    let here = std::env::current_dir()?;
    let found = config::find_project_dir(flags, &here)?;
    if flags.dir.is_some() || found.join(config::FILE).is_file() {
        return Ok(found);
    }
    let is_meant =
        !flags.from.is_empty() || config::tfcode::has_code(&here)? || here.join("terraform.tfstate").exists();
    let Some(repository) = paths::repository_of(&here).filter(|it| *it != here && !is_meant) else {
        return Ok(here);
    };
    let (has_machines, has_configuration) = halves(&here)?;
    if has_machines != has_configuration && halves(repository).is_ok_and(|both| both == (true, true)) {
        log::info!(
            "the project is the whole repository, {}; `--dir .` makes it this folder",
            repository.display()
        );
        return Ok(repository.to_owned());
    }
    Ok(here)
}

fn halves(dir: &Path) -> Result<(bool, bool)> {
    let files = list_files(dir)?;
    let has = |is_sign: &dyn Fn(&str) -> bool| {
        files
            .iter()
            .any(|file| is_sign(&file.file_name().unwrap_or_default().to_string_lossy()))
    };
    let is_tools = |name: &str| TOOLS.iter().any(|tool| tool.wiring.settings_file() == name);
    Ok((
        has(&|name| layout::is_code_file(name) || name.starts_with("terragrunt.hcl")),
        has(&is_tools),
    ))
}
