//! The roles that the binary takes from its own name: a provider, a supervisor, or one of the inventory scripts that
//! it replaces.

use std::path::Path;

use clap::Parser;
use secrecy::{ExposeSecret, SecretString};
use tfleet_base::error::Result;
use tfleet_base::{bail, env};
use tfleet_config::{Flags, Project};
use tfleet_process::supervisor;
use tfleet_provider as provider;
use tfleet_tools::ansible::adammck::AdammckInventory;
use tfleet_tools::ssh;

use super::tools::InventoryArgs;
use super::{logger, output};

/// `None` under any other name.
pub fn by_name() -> Option<Result<()>> {
    let invoked = std::env::args_os().next()?;
    if invoked == supervisor::PROGRAM_NAME {
        return Some(supervisor::serve(std::env::args_os().skip(1)).map(|code| std::process::exit(code)));
    }
    if let Some(password) = env::var(ssh::ASKPASS_VARIABLE) {
        return Some(askpass(&password.into()));
    }
    match Path::new(&invoked).file_name()?.to_str()? {
        "terraform.py" => Some(Nbering::parse().run()),
        "terraform-inventory" => Some(Adammck::parse_from(std::env::args_os().map(with_two_dashes)).run()),
        name => {
            // Terraform puts the version after an underscore.
            let provider = name.strip_prefix("terraform-provider-")?.split('_').next()?;
            Some(provider::serve(provider))
        }
    }
}

/// OpenSSH asks other questions the same way, and those must not get the password.
fn askpass(password: &SecretString) -> Result<()> {
    let prompt = std::env::args_os().nth(1).unwrap_or_default();
    if !prompt.to_string_lossy().to_lowercase().contains("password") {
        bail!("ssh asked for something other than a password");
    }
    output::lines([password.expose_secret()])
}

/// Go programs take `-list` as well as `--list`.
fn with_two_dashes(word: std::ffi::OsString) -> std::ffi::OsString {
    match word.to_str() {
        Some(flag @ ("-list" | "-host" | "-inventory" | "-version")) => format!("-{flag}").into(),
        _ => word,
    }
}

/// tfleet, standing in for nbering's terraform.py. It reads ANSIBLE_TF_DIR, ANSIBLE_TF_WS_NAME and ANSIBLE_TF_BIN.
#[derive(Parser)]
#[command(version)]
struct Nbering {
    /// Print the whole inventory, which is the default
    #[arg(long)]
    list: bool,
    /// Print one host's vars
    #[arg(long)]
    host: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Nbering {
    fn run(mut self) -> Result<()> {
        logger::set_verbosity(self.flags.verbosity());
        self.flags.workspace = self.flags.workspace.or_else(|| env::var("ANSIBLE_TF_WS_NAME"));
        if let Some(dir) = env::var("ANSIBLE_TF_DIR") {
            self.flags.from = vec![dir];
        }
        self.flags.overrides.terraform_program = env::var("ANSIBLE_TF_BIN");
        let project = Project::open_fresh_unless_offline(self.flags)?;
        InventoryArgs {
            list: self.list,
            host: self.host,
            known_hosts: false,
        }
        .run(&project)
    }
}

/// tfleet, standing in for adammck's terraform-inventory. It reads TF_STATE, TF_KEY_NAME and TF_HOSTNAME_KEY_NAME.
#[derive(Parser)]
#[command(version, group = clap::ArgGroup::new("mode").required(true))]
struct Adammck {
    /// Print the inventory as JSON
    #[arg(long, group = "mode")]
    list: bool,
    /// Print one host's attributes
    #[arg(long, group = "mode")]
    host: Option<String>,
    /// Print the inventory as INI
    #[arg(long, group = "mode")]
    inventory: bool,
    /// A state or a Terraform folder
    #[arg(env = "TF_STATE", hide_env_values = true)]
    path: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl Adammck {
    fn run(mut self) -> Result<()> {
        logger::set_verbosity(self.flags.verbosity());
        let path = self
            .path
            .filter(|path| !path.is_empty())
            .or_else(|| env::var("TI_TFSTATE"));
        self.flags.from.extend(path);
        let inventory = AdammckInventory::read(&Project::open_fresh_unless_offline(self.flags)?)?;
        match self.host {
            Some(name) => output::json(inventory.host(&name)?),
            None if self.list => output::json(&inventory.to_json()),
            None => output::print(inventory.to_ini()?),
        }
    }
}
