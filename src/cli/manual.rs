//! What describes tfleet to other programs: JSON Schemas, shell completions and man pages.

use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, CompletionCandidate};
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_config::Settings;
use tfleet_inventory::declare::document_schema;
use tfleet_inventory::load;
use tfleet_model::fleet::Fleet;

use super::{Cli, output};

const COMPLETE_VARIABLE: &str = "TFLEET_COMPLETE";

#[derive(clap::Args)]
pub struct SchemaArgs {
    file: SchemaFile,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaFile {
    /// The fleet document
    Fleet,
    /// tfleet.toml
    Settings,
}

impl SchemaArgs {
    pub fn run(&self) -> Result<()> {
        match self.file {
            SchemaFile::Fleet => output::json(&document_schema::json_schema()),
            SchemaFile::Settings => output::json(&schemars::schema_for!(Settings)),
        }
    }
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    #[arg(value_parser = ["bash", "zsh", "fish"])]
    shell: String,
}

impl CompletionsArgs {
    pub fn run(&self) -> Result<()> {
        let shells = Shells::builtins();
        let shell = shells
            .completer(&self.shell)
            .ok_or_else(|| error!("there are no completions for {}", self.shell))?;
        output::stream(|out| Ok(shell.write_registration(COMPLETE_VARIABLE, "tfleet", "tfleet", "tfleet", out)?))
    }
}

/// The shell's script calls us back at each Tab, and this answers and exits.
pub fn complete_if_asked() {
    CompleteEnv::with_factory(Cli::command)
        .var(COMPLETE_VARIABLE)
        .complete();
}

/// A Tab must not print a warning.
fn fleet_for_completion() -> Option<Fleet> {
    log::set_max_level(log::LevelFilter::Off);
    load::outline().ok()
}

pub fn host_candidates() -> Vec<CompletionCandidate> {
    fleet_for_completion().as_ref().map(hosts_of).unwrap_or_default()
}

fn hosts_of(fleet: &Fleet) -> Vec<CompletionCandidate> {
    fleet
        .sorted()
        .iter()
        .map(|host| CompletionCandidate::new(&*host.name))
        .collect()
}

/// Hosts, and groups both bare, for `-N` and `--pattern`, and as `N@name`.
pub fn target_candidates() -> Vec<CompletionCandidate> {
    let Some(fleet) = fleet_for_completion() else {
        return Vec::new();
    };
    let mut candidates = hosts_of(&fleet);
    for name in fleet
        .groups
        .keys()
        .map(|name| &**name)
        .chain(fleet.nodegroups.keys().map(String::as_str))
    {
        for spelling in [name.to_owned(), format!("N@{name}")] {
            candidates.push(CompletionCandidate::new(spelling).help(Some("group".into())));
        }
    }
    candidates
}

#[derive(clap::Args)]
pub struct ManArgs {
    folder: PathBuf,
}

impl ManArgs {
    pub fn run(&self) -> Result<()> {
        fs_err::create_dir_all(&self.folder)?;
        Ok(clap_mangen::generate_to(
            Cli::command().disable_help_subcommand(true),
            &self.folder,
        )?)
    }
}
