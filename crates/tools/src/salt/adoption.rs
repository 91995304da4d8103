//! The salt-ssh folder that a repository has already, and its flat roster.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_base::{env, files, limits};
use tfleet_inventory::declare::roster;

use super::config_file;
use super::wiring::{SALTFILE, USUAL_CONFIG_DIR};
use crate::tool::survey::{Adoption, FoundSource, Survey, as_setting, environment_of, folder_of};

pub fn adopt(survey: &Survey, is_asked_for: bool) -> Result<Adoption> {
    let mut adoption = Adoption::default();
    let mut folders = survey.folders_with(SALTFILE);
    if folders.iter().any(|folder| folder.as_os_str().is_empty()) {
        folders = vec![PathBuf::new()];
    }
    let Some(dir) = survey.choose("Which folder does salt-ssh run in?", &folders, "--salt-dir")? else {
        if let Some(states) = survey.folders_with("top.sls").first().filter(|_| !is_asked_for) {
            survey.found("Salt states, which `tfleet init --salt` wires", states);
        }
        return Ok(adoption);
    };
    survey.found("salt-ssh's settings", &dir.join(SALTFILE));
    let options = read(survey, &dir.join(SALTFILE))?["salt-ssh"].take();
    let from_dir = |text: &str| survey.way_to(&dir.join(env::expand_home(Path::new(text))));
    let config_dir = from_dir(options["config_dir"].as_str().unwrap_or(USUAL_CONFIG_DIR));
    if !paths::resolved(&survey.root.join(&config_dir)).starts_with(&survey.root) && !is_asked_for {
        log::warn!("Salt is not wired, since the Saltfile's config_dir is outside the repository");
        return Ok(adoption);
    }
    adoption.is_in_use = true;
    if !dir.as_os_str().is_empty() {
        adoption.settings = json!({"salt": {"dir": as_setting(&dir)}});
    }

    let master = read(survey, &config_dir.join("master"))?;
    let named = options["roster_file"].as_str().or(master["roster_file"].as_str());
    let default = named.map_or_else(|| config_dir.join("roster"), from_dir);
    let is_for_environment = |file: &&PathBuf| {
        let is_roster = file
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains("roster"));
        is_roster && folder_of(file) == folder_of(&default) && environment_of(file, &survey.environments).is_some()
    };
    let others = survey
        .files
        .iter()
        .filter(is_for_environment)
        .filter(|file| **file != default);
    for file in [&default].into_iter().chain(others) {
        adoption.sources.extend(as_source(survey, file)?);
    }
    Ok(adoption)
}

fn read(survey: &Survey, file: &Path) -> Result<Value> {
    config_file::parse(&files::read_text_or_empty(
        &survey.root.join(file),
        limits::CONFIG_BYTES,
    )?)
    .at(file.display())
}

/// Once Salt is wired, it sees only the hosts of the fleet.
fn as_source(survey: &Survey, file: &Path) -> Result<Option<FoundSource>> {
    if !survey.root.join(file).is_file() {
        return Ok(None);
    }
    let text = files::read_text(&survey.root.join(file), limits::DOCUMENT_BYTES)?;
    match roster::read(&text, &as_setting(file).into()) {
        Ok(declared) if declared.hosts.is_empty() => return Ok(None),
        Ok(_) => survey.found("a Salt roster", file),
        Err(error) => {
            log::warn!(
                "{}, so its hosts are not in the fleet; `salt-ssh --roster flat` still reaches them",
                error.message
            );
            return Ok(None);
        }
    }
    Ok(Some(FoundSource {
        from: as_setting(file),
        environment: environment_of(file, &survey.environments).cloned(),
        is_state: false,
    }))
}
