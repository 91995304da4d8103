//! Flags, environment and `tfleet.toml`, resolved once into a [`Project`].

pub mod settings;

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::builder::BoolishValueParser;

pub use self::settings::{Settings, Source};
use crate::base::env::expand_home;
use crate::base::error::{At, Result, bail};
use crate::base::files::{
    FileMode, {self},
};
use crate::base::{env, limits, toml};

pub const FILE: &str = "tfleet.toml";
/// What tfleet keeps for a project. It ignores itself, so that it stays out of version control.
pub const PRIVATE_DIR: &str = ".tfleet";

/// The flags that every command takes.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Flags {
    /// The project folder [default: the nearest folder upward with tfleet.toml, else this one]
    #[arg(long, global = true, env = "TFLEET_DIR", hide_env_values = true)]
    pub dir: Option<PathBuf>,
    /// A Terraform folder, state, `show -json` output, fleet document, backend URL or `-`; repeatable
    #[arg(
        long,
        global = true,
        env = "TFLEET_FROM",
        hide_env_values = true,
        value_name = "SOURCE",
        value_delimiter = '\n'
    )]
    pub from: Vec<String>,
    /// Read this workspace instead of TF_WORKSPACE or the selected one
    #[arg(long, global = true, env = "TFLEET_WORKSPACE", hide_env_values = true, value_name = "NAME")]
    pub workspace: Option<String>,
    /// Add cloud machines beside the declared hosts
    #[arg(long, global = true, env = "TFLEET_DISCOVER", hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub discover: bool,
    /// Use the last good copy of each remote state
    #[arg(long, global = true, env = "TFLEET_OFFLINE", hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub offline: bool,
    /// Fail if a backend is down, instead of using the last good copy
    #[arg(long, global = true, env = "TFLEET_FRESH", hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub fresh: bool,
}

impl Flags {
    /// `--workspace`, or else `TF_WORKSPACE`.
    pub fn requested_workspace(&self) -> Option<String> {
        self.workspace.clone().or_else(|| env::var("TF_WORKSPACE"))
    }
}

pub struct Project {
    /// Absolute.
    pub dir: PathBuf,
    pub settings: Settings,
    pub flags: Flags,
    /// With paths that are right from the current folder.
    pub sources: Vec<Source>,
    current_dir: PathBuf,
}

impl Project {
    pub fn open(mut flags: Flags) -> Result<Self> {
        // A variable that is set to nothing is unset.
        flags.from.retain(|source| !source.is_empty());
        flags.workspace.take_if(|name| name.is_empty());
        let current_dir = std::env::current_dir().at("the current folder")?;
        let dir = match &flags.dir {
            Some(dir) if !dir.is_dir() => bail!("{} is not a folder", dir.display(); "give --dir the project's folder"),
            Some(dir) => fs_err::canonicalize(dir)?,
            None => current_dir.ancestors().find(|dir| dir.join(FILE).is_file()).unwrap_or(&current_dir).to_owned(),
        };
        let mut project = Self { dir, settings: Settings::default(), flags, sources: Vec::new(), current_dir };
        let file = project.path(FILE);
        if file.exists() {
            project.settings = toml::parse(&files::read_text(&file, limits::CONFIG_BYTES)?).at(file.display())?;
        }
        project.sources = project.resolve_sources();
        Ok(project)
    }

    /// For a command that runs Terraform, which must not act on a copy that stands in for a backend.
    pub fn open_fresh(flags: Flags) -> Result<Self> {
        if flags.offline {
            bail!("Terraform cannot work from the last good copy"; "run this without --offline");
        }
        Self::open(Flags { fresh: true, ..flags })
    }

    fn resolve_sources(&self) -> Vec<Source> {
        let of = |from: &str| Source { from: from.to_owned(), ..Source::default() };
        if !self.flags.from.is_empty() {
            return self.flags.from.iter().map(|from| of(from)).collect();
        }
        let mut sources: Vec<Source> = self.settings.sources.iter().map(|source| source.0.clone()).collect();
        if sources.is_empty() {
            sources.push(of(self.settings.terraform.dir.as_deref().unwrap_or(".")));
        }
        for source in sources.iter_mut().filter(|source| source.is_path()) {
            source.from = self.path(&source.from).display().to_string();
        }
        sources
    }

    /// A path in the project, as short as it can be said from the current folder.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        let absolute = self.absolute(relative);
        match absolute.strip_prefix(&self.current_dir) {
            Ok(short) if short.as_os_str().is_empty() => ".".into(),
            Ok(short) => short.to_owned(),
            Err(_) => absolute,
        }
    }

    /// A path that a setting or a host gives: absolute, under `~`, or from the project folder.
    pub fn absolute(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.join(expand_home(relative.as_ref())).components().collect()
    }

    /// The path of one of tfleet's own files, which may not exist.
    pub fn private(&self, name: &str) -> PathBuf {
        self.path(Path::new(PRIVATE_DIR).join(name))
    }

    /// The same, ready to be written: its folders exist and only their owner can enter them.
    pub fn private_for_writing(&self, name: &str) -> Result<PathBuf> {
        let path = self.private(name);
        let folder = path.parent().expect("it is inside the private folder");
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).at(folder.display())?;
        // In a fresh clone Salt may have made the folder first.
        if files::write(&self.private(".gitignore"), b"*\n", FileMode::Public)? {
            fs_err::set_permissions(self.path(PRIVATE_DIR), PermissionsExt::from_mode(0o700))?;
        }
        Ok(path)
    }

    /// Locked for as long as any Terraform or step runs, even one whose tfleet was killed.
    pub fn programs_lock(&self) -> PathBuf {
        self.absolute(PRIVATE_DIR).join("programs.lock")
    }

    /// A command that runs in the project folder, and whose own calls of tfleet see the same fleet.
    pub fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.program(program));
        command.current_dir(&self.dir).env("TFLEET_BIN", std::env::current_exe()?).env("TFLEET_DIR", &self.dir);
        if !self.flags.from.is_empty() {
            let absolute = |source: &Source| match source.is_path() {
                true => self.current_dir.join(&source.from).display().to_string(),
                false => source.from.clone(),
            };
            command.env("TFLEET_FROM", self.sources.iter().map(absolute).collect::<Vec<_>>().join("\n"));
        }
        command.envs(self.flags.workspace.iter().map(|name| ("TFLEET_WORKSPACE", name)));
        command.envs(self.flags.discover.then_some(("TFLEET_DISCOVER", "1")));
        command.envs(self.flags.offline.then_some(("TFLEET_OFFLINE", "1")));
        command.envs(self.flags.fresh.then_some(("TFLEET_FRESH", "1")));
        Ok(command)
    }

    /// A program that a setting names: a path from the project folder, or a name to look for on `PATH`.
    pub fn program(&self, name: &str) -> PathBuf {
        if name.contains('/') { self.absolute(name) } else { name.into() }
    }
}
