//! The salt-ssh folder that a repository has already, and its flat roster.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::files::{NewContent, paths};
use tfleet_base::{bail, env, files, limits};
use tfleet_inventory::declare::roster;

use super::config_file;
use super::folder::{SALTFILE, USUAL_CONFIG_DIR};
use crate::tool::repository::{Adoption, FoundSource, Repository, as_setting, environment_of, folder_of, in_real_use};

pub fn adopt(repository: &Repository, is_asked_for: bool) -> Result<Adoption> {
    let mut adoption = Adoption::default();
    let folders = repository.folders_with(SALTFILE);
    let Some(dir) = repository.choose_folder("Which folder does salt-ssh run in?", folders, "--salt-dir")? else {
        return adopt_states(repository);
    };
    repository.found("salt-ssh's settings", &dir.join(SALTFILE));
    let options = read(repository, &dir.join(SALTFILE))?["salt-ssh"].take();
    let from_dir = |text: &str| repository.way_to(&dir.join(env::expand_home(Path::new(text))));
    let config_dir = from_dir(options["config_dir"].as_str().unwrap_or(USUAL_CONFIG_DIR));
    if !paths::resolved(&repository.root.join(&config_dir)).starts_with(&repository.root) && !is_asked_for {
        log::warn!("Salt is not wired, since the Saltfile's config_dir is outside the repository");
        return Ok(adoption);
    }
    adoption.is_in_use = true;
    if !dir.as_os_str().is_empty() {
        adoption.settings = json!({"salt": {"dir": as_setting(&dir)}});
    }

    let master = read(repository, &config_dir.join("master"))?;
    let named = options["roster_file"].as_str().or(master["roster_file"].as_str());
    let default = named.map_or_else(|| config_dir.join("roster"), from_dir);
    let is_for_environment = |file: &&PathBuf| {
        let is_roster = file
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains("roster"));
        is_roster && folder_of(file) == folder_of(&default) && environment_of(file, &repository.environments).is_some()
    };
    let others = repository
        .files
        .iter()
        .filter(is_for_environment)
        .filter(|file| **file != default);
    for file in [&default].into_iter().chain(others) {
        adoption.sources.extend(as_source(repository, file)?);
    }
    Ok(adoption)
}

/// For states that a master or `salt-call` has applied so far. salt-ssh will run in the root.
fn adopt_states(repository: &Repository) -> Result<Adoption> {
    let is_pillar = |folder: &PathBuf| folder.to_string_lossy().to_lowercase().contains("pillar");
    let (pillars, states): (Vec<_>, Vec<_>) = in_real_use(repository.folders_with("top.sls"))
        .into_iter()
        .partition(is_pillar);
    let mut adoption = Adoption::default();
    let Some(states) = states.into_iter().min_by_key(|folder| folder.iter().count()) else {
        return Ok(adoption);
    };
    repository.found("Salt states", &states);
    adoption.is_in_use = true;
    let file = paths::way(Path::new("."), &repository.root.join(USUAL_CONFIG_DIR).join("master"));
    let mut master = files::read_text_or_empty(&file, limits::CONFIG_BYTES)?;
    for (key, root) in [("file_roots", Some(&states)), ("pillar_roots", pillars.first())] {
        if let Some(root) = root.filter(|_| config_file::parse(&master).is_ok_and(|it| it[key].is_null())) {
            master = config_file::set(&master, key, json!({"base": [as_setting(root)]})).at(file.display())?;
        }
    }
    adoption.files.push(NewContent::public(file, master));
    Ok(adoption)
}

fn read(repository: &Repository, file: &Path) -> Result<Value> {
    config_file::parse(&files::read_text_or_empty(
        &repository.root.join(file),
        limits::CONFIG_BYTES,
    )?)
    .at(file.display())
}

/// Once Salt is wired, it sees only the hosts of the fleet.
fn as_source(repository: &Repository, file: &Path) -> Result<Option<FoundSource>> {
    if !repository.root.join(file).is_file() {
        return Ok(None);
    }
    let text = files::read_text(&repository.root.join(file), limits::DOCUMENT_BYTES)?;
    match roster::read(&text, &as_setting(file).into()) {
        Ok(declared) if declared.hosts.is_empty() => return Ok(None),
        Ok(_) => repository.found("a Salt roster", file),
        Err(error) => {
            bail!("nothing was written, since salt-ssh would lose the hosts of its roster: {}", error.message;
            "save it as plain YAML, or move it aside")
        }
    }
    Ok(Some(FoundSource {
        from: as_setting(file),
        environment: environment_of(file, &repository.environments).cloned(),
        is_state: false,
    }))
}
