//! What describes tfleet to other programs: JSON Schemas, shell completions and man pages.

use std::path::PathBuf;

use clap_complete::CompleteEnv;
use clap_complete::env::Shells;
use tfleet_base::error;
use tfleet_base::error::Result;
use tfleet_config::Settings;
use tfleet_inventory::declare::document_schema;

use super::output;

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
pub fn complete_if_asked(command: fn() -> clap::Command) {
    CompleteEnv::with_factory(command).var(COMPLETE_VARIABLE).complete();
}

#[derive(clap::Args)]
pub struct ManArgs {
    folder: PathBuf,
}

impl ManArgs {
    pub fn run(&self, command: clap::Command) -> Result<()> {
        fs_err::create_dir_all(&self.folder)?;
        Ok(clap_mangen::generate_to(
            command.disable_help_subcommand(true),
            &self.folder,
        )?)
    }
}
