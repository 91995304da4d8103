//! Chooses an environment, and lays its settings over the project's.

use std::path::{Path, PathBuf};

use tfleet_base::error::{Error, Result};
use tfleet_base::files::paths;
use tfleet_base::glob::Glob;
use tfleet_base::{bail, error};

use super::settings::Environment;
use super::source::SourceEntry;
use super::{DEFAULT_WORKSPACE, FILE, Flags, Settings, Source};

pub const ENVIRONMENT_VARIABLE: &str = "TFLEET_ENV";
const PLACEHOLDER: &str = "{environment}";

/// The environment that a command works in.
#[derive(Clone)]
pub(super) struct Chosen {
    pub name: String,
    pub workspace: Option<String>,
    /// The others with the same Terraform folder.
    pub neighbours: Vec<String>,
    /// `ssh.known_hosts` names one file for all environments.
    pub shares_known_hosts: bool,
}

impl Settings {
    /// `None` if neither the flags nor the settings name one.
    pub(super) fn choose_environment(&mut self, flags: &Flags, project_dir: &Path) -> Result<Option<Chosen>> {
        self.number_entries();
        for name in self.environments.keys() {
            check_name(name)?;
        }
        let Some(name) = flags.env.clone().or(self.default_environment.clone()) else {
            return Ok(None);
        };
        let Some(environment) = self.environments.get(&name).cloned() else {
            return Err(self.unknown_environment(&name, flags));
        };
        let neighbours = self.neighbours_of(&name, project_dir);
        // Otherwise a workspace that was selected for the one would get the variables of the other.
        let implied = (!neighbours.is_empty()).then(|| DEFAULT_WORKSPACE.to_owned());
        let workspace = environment.workspace.clone().or(implied);
        if let (Some(own), Some(requested)) = (&workspace, flags.requested_workspace())
            && *own != requested
        {
            bail!("the environment `{name}` has the workspace `{own}`, but --workspace or TF_WORKSPACE names `{requested}`";
                "leave that out, or choose another environment");
        }
        let shares_known_hosts = self
            .ssh
            .known_hosts
            .as_ref()
            .is_some_and(|it| !it.contains(PLACEHOLDER));
        self.take_over(environment);
        self.keep_files_apart(&name);
        Ok(Some(Chosen {
            name,
            workspace,
            neighbours,
            shares_known_hosts,
        }))
    }

    /// The environments whose folder or source is the nearest around a path.
    pub(super) fn environments_around(&self, path: &Path, project_dir: &Path) -> Vec<&str> {
        let path = paths::resolved(path);
        let mut found = Vec::new();
        for (name, environment) in &self.environments {
            for place in environment.places() {
                let place = paths::resolved(&project_dir.join(place));
                // All else in the project is inside its folder too.
                if path == place || path.starts_with(&place) && place != project_dir {
                    found.push((place.iter().count(), name.as_str()));
                }
            }
        }
        let nearest = found.iter().map(|(depth, _)| *depth).max();
        found.retain(|(depth, _)| Some(*depth) == nearest);
        found.into_iter().map(|(_, name)| name).collect()
    }

    /// The error for a project that has environments, when none is chosen.
    pub(super) fn no_environment(&self) -> Error {
        let names: Vec<&str> = self.environments.keys().map(String::as_str).collect();
        error!("no environment is chosen, and {FILE} has {}", names.join(", ");
            "choose one with --env or {ENVIRONMENT_VARIABLE}, or set `default_environment`")
    }

    fn unknown_environment(&self, name: &str, flags: &Flags) -> Error {
        let error = Error::unknown("environment", name, self.environments.keys().map(String::as_str));
        match &flags.env {
            None => error.at(format_args!("{FILE}: default_environment")),
            Some(_) if self.environments.is_empty() => error.hint(format!(
                "the project has none; add [environments.{name}] to {FILE}, or leave out --env and {ENVIRONMENT_VARIABLE}"
            )),
            Some(_) => error,
        }
    }

    /// An environment that only lists sources has no folder.
    fn folder_of(&self, environment: &Environment) -> Option<String> {
        let own = environment.dir.clone().or(self.terraform.dir.clone());
        own.or_else(|| environment.sources.is_empty().then(|| ".".to_owned()))
    }

    fn neighbours_of(&self, name: &str, project_dir: &Path) -> Vec<String> {
        let place = |environment| Some(paths::resolved(&project_dir.join(self.folder_of(environment)?)));
        let own = place(&self.environments[name]);
        let mut neighbours = Vec::new();
        for (other, environment) in &self.environments {
            if other != name && own.is_some() && place(environment) == own {
                neighbours.push(other.clone());
            }
        }
        neighbours
    }

    fn number_entries(&mut self) {
        let environments = self.environments.iter_mut();
        let of_environments =
            environments.map(|(name, it)| (format!("environments.{name}."), &mut it.defaults, &mut it.steps));
        let own = (String::new(), &mut self.defaults, &mut self.steps);
        for (table, defaults, steps) in of_environments.chain([own]) {
            for (number, rule) in defaults.iter_mut().enumerate() {
                rule.place = format!("{table}defaults[{number}]");
            }
            for (number, step) in steps.iter_mut().enumerate() {
                step.place = format!("{table}steps[{number}]");
            }
        }
    }

    fn take_over(&mut self, environment: Environment) {
        if !environment.sources.is_empty() {
            self.sources = environment.sources;
        } else if let Some(dir) = &environment.dir {
            self.sources = vec![SourceEntry(Source::new(dir))];
        }
        self.terraform.dir = environment.dir.or(self.terraform.dir.take());
        self.terraform.var_files.extend(environment.var_files);
        self.terraform.backend_config.extend(environment.backend_config);
        self.defaults.extend(environment.defaults);
        self.steps
            .retain(|step| environment.steps.iter().all(|own| own.when() != step.when()));
        self.steps.extend(environment.steps);
    }

    fn keep_files_apart(&mut self, name: &str) {
        self.ansible.static_inventory_path = Some(self.ansible.static_inventory_path().to_owned());
        let files = [
            &mut self.backend.backup,
            &mut self.ansible.static_inventory_path,
            &mut self.puppet.store,
            &mut self.puppet.pdbfile,
        ];
        for file in files.into_iter().flatten() {
            *file = own_file(file, name);
        }
        if let Some(file) = &mut self.ssh.known_hosts {
            *file = file.replace(PLACEHOLDER, name);
        }
    }
}

impl Environment {
    /// Its folder and its sources. A glob stands for the folder that it starts in.
    fn places(&self) -> Vec<PathBuf> {
        let mut places = Vec::from_iter(self.dir.iter().map(PathBuf::from));
        for source in self.sources.iter().filter_map(|entry| entry.0.path()) {
            let steps = source.iter();
            let start: PathBuf = steps
                .take_while(|step| !Glob::has_wildcards(&step.to_string_lossy()))
                .collect();
            if !start.as_os_str().is_empty() {
                places.push(start);
            }
        }
        places
    }
}

/// Where the setting does not place the name, the file goes into a folder of that name.
fn own_file(setting: &str, environment: &str) -> String {
    if setting.contains(PLACEHOLDER) {
        return setting.replace(PLACEHOLDER, environment);
    }
    match setting.rsplit_once('/') {
        Some((folder, file)) => format!("{folder}/{environment}/{file}"),
        None => format!("{environment}/{setting}"),
    }
}

/// The name becomes that of a folder, and part of those in `known_hosts`.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        bail!("{FILE}: {name:?} cannot name an environment"; "use letters and digits, with `-`, `_` or `.` between them");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: &str = r#"
        sources = ["shared.yaml"]
        backend.backup = "backups/state"
        puppet.store = "{environment}.json"
        defaults = [{user = "all"}]
        steps = [{run = "all"}, {run = "drain", when = "before-destroy"}]
        [environments]
        stage = {dir = "app", workspace = "stage", defaults = [{user = "stage"}], steps = [{run = "stage"}]}
        prod = {dir = "./app/"}
        alone = {dir = "other", sources = ["other", "more.yaml"]}
    "#;

    fn choose(name: &str, workspace: Option<&str>) -> Result<(Settings, Chosen)> {
        let mut settings: Settings = tfleet_base::toml::parse(SETTINGS)?;
        let flags = Flags {
            env: Some(name.to_owned()),
            workspace: workspace.map(str::to_owned),
            ..Flags::default()
        };
        let chosen = settings.choose_environment(&flags, Path::new("/no/project"))?;
        Ok((settings, chosen.unwrap()))
    }

    #[test]
    fn an_environment_adds_defaults_and_replaces_sources_and_the_steps_of_one_kind() {
        let (settings, _) = choose("stage", None).unwrap();
        assert_eq!(Vec::from_iter(settings.sources.iter().map(|it| &it.0.from)), ["app"]);
        let defaults = Vec::from_iter(settings.defaults.iter().map(|it| &it.place));
        assert_eq!(defaults, ["defaults[0]", "environments.stage.defaults[0]"]);
        let steps = Vec::from_iter(settings.steps.iter().map(|it| &it.place));
        assert_eq!(steps, ["steps[1]", "environments.stage.steps[0]"]);
    }

    #[test]
    fn no_file_of_a_setting_serves_two_environments() {
        let (settings, _) = choose("prod", None).unwrap();
        assert_eq!(settings.backend.backup.unwrap(), "backups/prod/state");
        assert_eq!(settings.puppet.store.unwrap(), "prod.json");
    }

    #[test]
    fn in_a_shared_folder_the_environment_alone_decides_the_workspace() {
        assert_eq!(choose("prod", None).unwrap().1.workspace.unwrap(), "default");
        assert!(choose("prod", Some("stage")).is_err());
        assert!(choose("stage", Some("stage")).is_ok());
        assert_eq!(choose("alone", Some("any")).unwrap().1.workspace, None);
    }
}
