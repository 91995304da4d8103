//! `tfleet provider`.

use tfleet_base::env;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_inventory::terraform::RootModule;
use tfleet_provider as provider;
use tfleet_provider::{NAMESPACE, install};

use super::output::tell;

/// What `init` writes can be committed, so it cannot hold this machine's path to the binary.
pub fn warn_unless_on_path() {
    if which::which(env::tfleet_program()).is_err() {
        log::warn!(
            "tfleet is not on PATH, where Terraform, Salt and Ansible look for it; put it there, or set TFLEET_BIN"
        );
    }
}

#[derive(clap::Subcommand)]
pub enum ProviderCommand {
    /// Let `terraform init` and `tofu init` find the providers, with no network
    Install {
        /// For every folder of this user, instead of this one
        #[arg(long)]
        user: bool,
    },
    /// Serve a provider. Terraform runs this
    #[command(hide = true)]
    Serve { name: String },
}

impl ProviderCommand {
    pub fn run(&self, project: impl Fn() -> Result<Project>) -> Result<()> {
        let plugins = match self {
            Self::Serve { name } => return provider::serve(name),
            Self::Install { user: true } => install::user_plugins(),
            Self::Install { user: false } => install::folder_plugins(&RootModule::folder_or_project(&project()?)),
        };
        install::install(&plugins)?;
        tell(format_args!(
            "{NAMESPACE}/salt, /ansible and /tfleet are installed in {}",
            plugins.display()
        ));
        warn_unless_on_path();
        Ok(())
    }
}
