//! What the command line and the environment say, for every command.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use tfleet_base::env;
use tfleet_base::error::Result;

use super::Settings;

/// The flags that every command takes.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Flags {
    /// The project folder [default: the nearest folder upward with tfleet.toml, else this one]
    #[arg(long, global = true, env = "TFLEET_DIR", hide_env_values = true)]
    pub dir: Option<PathBuf>,
    /// The environment, of those in tfleet.toml [default: its default_environment]
    #[arg(long, global = true, env = "TFLEET_ENV", hide_env_values = true, value_name = "NAME")]
    pub env: Option<String>,
    /// A Terraform folder, state, `show -json` output, fleet document, inventory, backend URL or `-`; repeatable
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
    #[arg(
        long,
        global = true,
        env = "TFLEET_WORKSPACE",
        hide_env_values = true,
        value_name = "NAME"
    )]
    pub workspace: Option<String>,
    /// Add cloud machines beside the declared hosts
    #[arg(long, global = true, env = "TFLEET_DISCOVER", hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub discover: bool,
    /// Use the cached state of each remote state
    #[arg(long, global = true, env = "TFLEET_OFFLINE", hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub offline: bool,
    /// Fail if a backend is down, instead of using the cached state
    #[arg(long, global = true, env = "TFLEET_FRESH", hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    pub fresh: bool,
    /// Show sensitive values on the screen. The run's log then keeps nothing that programs print
    #[arg(long, global = true)]
    pub show_sensitive: bool,
    /// Show the tools' own output, and say what is read and run; twice for more [env: TFLEET_VERBOSE, as 1 or 2]
    #[arg(long, short, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,

    #[arg(skip)]
    pub overrides: Overrides,
}

impl Flags {
    /// `--workspace`, or else `TF_WORKSPACE`.
    pub fn requested_workspace(&self) -> Option<String> {
        self.workspace.clone().or_else(|| env::var("TF_WORKSPACE"))
    }

    /// The same flags for a command that passes these arguments on to Terraform.
    pub fn with_terraform_arguments(mut self, arguments: &[String]) -> Self {
        self.overrides.terraform_arguments = arguments.to_vec();
        self
    }

    /// How many times `-v` was given. The variable serves where Salt or Ansible runs tfleet.
    pub fn verbosity(&self) -> u8 {
        let from_variable = match env::var("TFLEET_VERBOSE").as_deref() {
            None | Some("false" | "no" | "off") => 0,
            Some(level) => level.parse().unwrap_or(1),
        };
        self.verbose.max(from_variable)
    }
}

/// Settings that one command's own flags replace for one run.
#[derive(Clone, Default)]
pub struct Overrides {
    pub terraform_program: Option<String>,
    /// What stands after `--`. The variables among them may be needed to read the state too.
    pub terraform_arguments: Vec<String>,
    /// Those of `--ansible-args`, which may say how to log in.
    pub ansible_arguments: Vec<String>,
    /// Even under `strict`, a host without a recorded key may show one.
    pub accepts_new_keys: bool,
    /// The command may apply its plan in stages, and so reaches hosts that its target leaves out.
    pub rolls: bool,
    /// The command wants a fresh read by itself, and `--offline` would give it the cached state.
    pub could_go_offline: bool,
    pub hiera: Option<String>,
    pub pdbfile: Option<String>,
    pub pdburl: Option<String>,
    pub cacert: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl Overrides {
    /// Whether exports come from another store than the project's own.
    pub fn replaces_store(&self) -> bool {
        self.pdbfile.is_some() || self.pdburl.is_some()
    }

    pub(super) fn apply_to(&self, settings: &mut Settings) -> Result<()> {
        if self.terraform_program.is_some() {
            settings.terraform.program = self.terraform_program.clone();
        }
        let puppet = &mut settings.puppet;
        if self.replaces_store() {
            puppet.store = None;
            puppet.pdbfile = None;
            puppet.pdburl = self.pdburl.clone();
        }
        override_path(&mut puppet.hiera, &self.hiera)?;
        override_path(&mut puppet.pdbfile, &self.pdbfile)?;
        override_path(&mut puppet.cacert, &self.cacert)?;
        override_path(&mut puppet.cert, &self.cert)?;
        override_path(&mut puppet.key, &self.key)
    }
}

/// A flag's path is from the current folder, and a setting's from the project's.
fn override_path(setting: &mut Option<String>, flag: &Option<String>) -> Result<()> {
    if let Some(path) = flag {
        *setting = Some(std::path::absolute(path)?.display().to_string());
    }
    Ok(())
}
