//! One project: its folder, its settings and its sources.

use std::path::{Path, PathBuf};
use std::process::Command;

use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_base::{bail, env, files, limits, shell};

use super::environment::Chosen;
use super::project_dir::{ProjectDir, shortest_path};
use super::{ENVIRONMENT_VARIABLE, FILE, Flags, Settings, Source, expansion, in_clone};

/// Hands what stood after `--` to the tfleet that a step runs, which may need a passphrase among the variables.
const TERRAFORM_ARGUMENTS_VARIABLE: &str = "TFLEET_TERRAFORM_ARGUMENTS";

/// It can stand wherever its [`ProjectDir`] is asked for.
#[derive(Clone)]
pub struct Project {
    paths: ProjectDir,
    settings: Settings,
    flags: Flags,
    chosen: Option<Chosen>,
    sources: Vec<Source>,
}

impl std::ops::Deref for Project {
    type Target = ProjectDir;

    fn deref(&self) -> &ProjectDir {
        &self.paths
    }
}

impl Project {
    pub fn open(flags: Flags) -> Result<Self> {
        let project = Self::open_whole(flags)?;
        let has_environments = !project.settings.environments.is_empty();
        if has_environments && project.chosen.is_none() && project.flags.from.is_empty() {
            return Err(project.settings.no_environment());
        }
        Ok(project)
    }

    /// For a command that needs no environment to be chosen.
    pub fn open_whole(flags: Flags) -> Result<Self> {
        let current_dir = std::env::current_dir().at("the current folder")?;
        let dir = find_dir(&flags, &current_dir)?;
        let settings = read_settings(&shortest_path(dir.join(FILE), &current_dir))?;
        Self::with_settings(dir, settings, flags)
    }

    /// The project that a folder would be with these settings.
    pub fn with_settings(dir: PathBuf, mut settings: Settings, mut flags: Flags) -> Result<Self> {
        // A variable that is set to nothing is unset.
        flags.from.retain(|source| !source.is_empty());
        flags.workspace.take_if(|name| name.is_empty());
        flags.env.take_if(|name| name.is_empty());
        if flags.overrides.terraform_arguments.is_empty() {
            flags.overrides.terraform_arguments = inherited_terraform_arguments(&dir, &flags);
        }
        let environment = settings.choose_environment(&flags, &dir)?;
        if in_clone(&dir) != dir {
            let mut today = read_settings(&in_clone(&dir).join(FILE))?;
            today.choose_environment(&flags, &in_clone(&dir))?;
            settings.keep_safeguards_of(today);
        }
        if let Some(chosen) = &environment {
            log::debug!("environment: {}", chosen.name);
        }
        flags.overrides.apply_to(&mut settings)?;
        let mut project = Self {
            paths: ProjectDir {
                dir,
                current_dir: std::env::current_dir().at("the current folder")?,
                environment: environment.as_ref().map(|chosen| chosen.name.clone()),
            },
            settings,
            flags,
            chosen: environment,
            sources: Vec::new(),
        };
        project.sources = project.resolve_sources();
        Ok(project)
    }

    /// For a command that runs Terraform, which must not act on a cache that stands in for a backend.
    pub fn open_fresh(flags: Flags) -> Result<Self> {
        if flags.offline {
            bail!("Terraform cannot work from the cached state"; "run this without --offline");
        }
        Self::open(Flags { fresh: true, ..flags })
    }

    /// For a command that judges or changes hosts. A cache stands in for the state only if the user asks for that.
    pub fn open_fresh_unless_offline(mut flags: Flags) -> Result<Self> {
        flags.overrides.could_go_offline = !flags.fresh;
        Self::open(Flags {
            fresh: flags.fresh || !flags.offline,
            ..flags
        })
    }

    /// For an `up`, which may have to apply its plan in stages even without `--rolling`.
    pub fn ready_to_roll(mut self) -> Self {
        self.flags.overrides.rolls |= self.settings.says_how_to_roll();
        self
    }

    /// The same settings for a copy of the project's folder.
    pub fn in_folder(&self, dir: &Path) -> Self {
        let mut project = self.clone();
        project.paths.dir = dir.to_owned();
        project.sources = project.resolve_sources();
        project
    }

    /// The project with its own sources, whatever `--from` names.
    pub fn without_from(&self) -> Self {
        let mut project = self.clone();
        project.flags.from.clear();
        project.sources = project.resolve_sources();
        project
    }

    fn resolve_sources(&self) -> Vec<Source> {
        if !self.flags.from.is_empty() {
            log::debug!("sources: those of --from or TFLEET_FROM, in place of the project's");
            return self
                .flags
                .from
                .iter()
                .map(Source::new)
                .flat_map(expansion::expand)
                .collect();
        }
        if self.settings.sources.is_empty() {
            return self.default_sources();
        }
        let mut sources = Vec::new();
        for entry in &self.settings.sources {
            let mut source = entry.0.clone();
            if source.is_path() {
                source.from = self.path(&source.from).display().to_string();
            }
            sources.extend(expansion::expand(source));
        }
        sources
    }

    /// The Terraform folder, or the units below it. Any folder may be the current one, so not each is searched.
    fn default_sources(&self) -> Vec<Source> {
        let folder = self.path(self.settings.terraform.dir());
        let source = Source::new(folder.display().to_string());
        let has_terragrunts_files = || paths::names_in(&folder).iter().any(|name| name.ends_with(".hcl"));
        if self.dir.join(FILE).exists() || has_terragrunts_files() {
            let units = expansion::expand(source.clone());
            if units.iter().all(|unit| unit.member_of.is_some()) {
                return units;
            }
        }
        vec![source]
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn flags(&self) -> &Flags {
        &self.flags
    }

    /// Whether it is the folder that the settings for Terraform are for.
    pub fn is_terraform_dir(&self, dir: &Path) -> bool {
        paths::is_same(dir, &self.absolute(self.settings.terraform.dir()))
    }

    /// The environment that a file or a folder belongs to, unless that is the chosen one too.
    pub fn other_environment_of(&self, path: &Path) -> Option<&str> {
        let owners = self.settings.environments_around(path, &self.dir);
        let is_ours = self
            .environment()
            .is_some_and(|chosen| owners.contains(&chosen) || self.is_terraform_dir(path));
        owners.first().copied().filter(|_| !is_ours)
    }

    /// The other environments with the same Terraform folder.
    pub fn neighbouring_environments(&self) -> &[String] {
        self.chosen.as_ref().map_or(&[], |chosen| &chosen.neighbours)
    }

    /// The environment, if its host keys are in one file with those of the others.
    pub fn environment_in_shared_known_hosts(&self) -> Option<&str> {
        let chosen = self.chosen.as_ref().filter(|chosen| chosen.shares_known_hosts)?;
        Some(&chosen.name)
    }

    pub fn environment_names_workspace(&self) -> bool {
        self.chosen.as_ref().is_some_and(|chosen| chosen.workspace.is_some())
    }

    /// That of the environment, or else `--workspace`.
    pub fn named_workspace(&self) -> Option<String> {
        let of_environment = self.chosen.as_ref().and_then(|chosen| chosen.workspace.clone());
        of_environment.or_else(|| self.flags.workspace.clone())
    }

    /// The same, or else `TF_WORKSPACE`.
    pub fn requested_workspace(&self) -> Option<String> {
        self.named_workspace().or_else(|| self.flags.requested_workspace())
    }

    /// Their paths are right from the current folder.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Whether cloud machines are hosts even in a state that declares some.
    pub fn always_discovers(&self) -> bool {
        self.flags.discover || self.settings.discovery.always
    }

    /// Whether a setting keeps a file for each of several workspaces, so that a read must keep those apart.
    pub fn needs_each_workspace(&self) -> bool {
        self.settings.ansible.keeps_inventory_per_workspace() && self.has_workspace_glob()
    }

    /// Whether no flag narrows the sources, so that a host which they lack has left the fleet.
    pub fn reads_whole_fleet(&self) -> bool {
        self.flags.from.is_empty() && !(self.has_workspace_glob() && self.named_workspace().is_some())
    }

    pub fn has_workspace_glob(&self) -> bool {
        self.sources.iter().any(Source::has_workspace_glob)
    }

    /// A command that runs in the project folder, and whose own calls of tfleet see the same fleet.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.program(program));
        command.current_dir(&self.dir);
        command
            .env("TFLEET_BIN", std::env::current_exe()?)
            .env("TFLEET_DIR", &self.dir);
        if !self.flags.from.is_empty() {
            command.env("TFLEET_FROM", self.sources_from_anywhere().join("\n"));
        }
        if let Some(name) = self.environment() {
            command.env(ENVIRONMENT_VARIABLE, name);
        }
        let terraform_arguments = &self.flags.overrides.terraform_arguments;
        if !terraform_arguments.is_empty() {
            let line = shell::join(terraform_arguments.iter().map(String::as_str))?;
            command.env(TERRAFORM_ARGUMENTS_VARIABLE, line);
        }
        if let Some(workspace) = &self.flags.workspace {
            command.env("TFLEET_WORKSPACE", workspace);
        }
        for (variable, is_on) in [
            ("TFLEET_DISCOVER", self.flags.discover),
            ("TFLEET_OFFLINE", self.flags.offline),
            ("TFLEET_FRESH", self.flags.fresh),
        ] {
            if is_on {
                command.env(variable, "1");
            }
        }
        Ok(command)
    }

    fn sources_from_anywhere(&self) -> Vec<String> {
        let mut sources = Vec::new();
        for source in self.flags.from.iter().map(Source::new) {
            if source.is_path() {
                sources.push(self.current_dir.join(&source.from).display().to_string());
            } else {
                sources.push(source.from);
            }
        }
        sources
    }
}

/// A step may ask about another project or environment, and the variables are not for that one.
fn inherited_terraform_arguments(dir: &Path, flags: &Flags) -> Vec<String> {
    let is_same_project = env::var("TFLEET_DIR").is_some_and(|of_step| paths::is_same(Path::new(&of_step), dir));
    match env::var(TERRAFORM_ARGUMENTS_VARIABLE) {
        Some(line) if is_same_project && flags.env == env::var(ENVIRONMENT_VARIABLE) => {
            shlex::split(&line).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// The one that `--dir` names, else the nearest upward with a settings file, else the current one.
pub fn find_dir(flags: &Flags, current_dir: &Path) -> Result<PathBuf> {
    if let Some(dir) = &flags.dir {
        if !dir.is_dir() {
            bail!("{} is not a folder", dir.display(); "give --dir the project's folder");
        }
        log::debug!("project: {}, from --dir or TFLEET_DIR", dir.display());
        return Ok(fs_err::canonicalize(dir)?);
    }
    let with_settings = current_dir.ancestors().find(|dir| dir.join(FILE).is_file());
    Ok(with_settings.unwrap_or(current_dir).to_owned())
}

fn read_settings(file: &Path) -> Result<Settings> {
    let absolute = std::path::absolute(file)?;
    if !file.exists() {
        log::debug!("settings: the defaults, since there is no {}", absolute.display());
        return Ok(Settings::default());
    }
    log::debug!("settings: {}", absolute.display());
    tfleet_base::toml::parse(&files::read_text(file, limits::CONFIG_BYTES)?).at(file.display())
}
