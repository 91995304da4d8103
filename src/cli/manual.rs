//! What describes tfleet to other programs: JSON Schemas, shell completions and man pages.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, CompletionCandidate};

use super::{Cli, output};
use crate::base::error::{Result, error};
use crate::config::Settings;
use crate::declare::document_schema;
use crate::fleet::Fleet;
use crate::load;

const COMPLETE_VARIABLE: &str = "TFLEET_COMPLETE";

#[derive(clap::Args)]
pub struct Schema {
    file: SchemaFile,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaFile {
    /// The fleet document
    Fleet,
    /// tfleet.toml
    Settings,
}

impl Schema {
    pub fn run(&self) -> Result<()> {
        match self.file {
            SchemaFile::Fleet => output::json(&document_schema::json_schema()),
            SchemaFile::Settings => output::json(&schemars::schema_for!(Settings)),
        }
    }
}

#[derive(clap::Args)]
pub struct Completions {
    #[arg(value_parser = ["bash", "zsh", "fish"])]
    shell: String,
}

impl Completions {
    pub fn run(&self) -> Result<()> {
        let shells = Shells::builtins();
        let shell =
            shells.completer(&self.shell).ok_or_else(|| error!("there are no completions for {}", self.shell))?;
        output::stream(|out| Ok(shell.write_registration(COMPLETE_VARIABLE, "tfleet", "tfleet", "tfleet", out)?))
    }
}

/// The shell's script calls us back at each Tab, and this answers and exits.
pub fn complete_if_asked() {
    CompleteEnv::with_factory(Cli::command).var(COMPLETE_VARIABLE).complete();
}

/// A Tab must not print a warning.
fn fleet_for_completion() -> Option<Fleet> {
    log::set_max_level(log::LevelFilter::Off);
    load::outline().ok()
}

pub fn host_candidates() -> Vec<CompletionCandidate> {
    fleet_for_completion().iter().flat_map(Fleet::sorted).map(|host| CompletionCandidate::new(&*host.name)).collect()
}

/// Hosts, and groups both bare, for `-N` and `--pattern`, and as `N@name`.
pub fn target_candidates() -> Vec<CompletionCandidate> {
    let Some(fleet) = fleet_for_completion() else { return Vec::new() };
    let groups = fleet.groups.keys().map(|name| &**name).chain(fleet.nodegroups.keys().map(String::as_str));
    let groups = groups
        .flat_map(|name| [name.to_owned(), format!("N@{name}")])
        .map(|name| CompletionCandidate::new(name).help(Some("group".into())));
    fleet.sorted().iter().map(|host| CompletionCandidate::new(&*host.name)).chain(groups).collect()
}

#[derive(clap::Args)]
pub struct Man {
    folder: PathBuf,
}

impl Man {
    pub fn run(&self) -> Result<()> {
        fs_err::create_dir_all(&self.folder)?;
        Ok(clap_mangen::generate_to(Cli::command().disable_help_subcommand(true), &self.folder)?)
    }
}
