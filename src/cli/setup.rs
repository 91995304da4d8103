//! `tfleet init` and `tfleet provider`.

use super::output::tell;
use crate::base::env;
use crate::base::error::Result;
use crate::config::Project;
use crate::init::Init;
use crate::provider::{NAMESPACE, install};
use crate::terraform::RootModule;
use crate::tool::Tool;
use crate::{provider, toolset};

#[derive(clap::Args)]
pub struct InitArgs {
    /// Wire salt-ssh: the Saltfile, the master config, the roster and the pillar
    #[arg(long)]
    salt: bool,
    /// Wire Ansible: ansible.cfg and the inventory
    #[arg(long)]
    ansible: bool,
    /// Wire Puppet: manifests and Hiera
    #[arg(long)]
    puppet: bool,
    /// Leave the Terraform code alone, and do not install the providers
    #[arg(long)]
    no_provider: bool,
}

impl InitArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let tools = self.tools();
        let changed = Init {
            project,
            tools: &tools,
            wants_providers: !self.no_provider,
        }
        .run()?;
        for path in &changed {
            tell(format_args!(
                "wrote {}",
                path.strip_prefix(".").unwrap_or(path).display()
            ));
        }
        if changed.is_empty() {
            tell("everything is wired already");
        }
        warn_unless_on_path();
        match tools.first().map(|tool| tool.about().usual_command) {
            Some(command) => tell(format_args!(
                "next: `tfleet up`, or `terraform apply` and then `{command}`"
            )),
            None => tell("next: `tfleet init --salt`, `--ansible` or `--puppet` wires a tool"),
        }
        Ok(())
    }

    fn tools(&self) -> Vec<&'static dyn Tool> {
        let flags = [("salt", self.salt), ("ansible", self.ansible), ("puppet", self.puppet)];
        toolset::TOOLS
            .into_iter()
            .filter(|tool| flags.contains(&(tool.about().name, true)))
            .collect()
    }
}

/// What `init` writes can be committed, so it cannot hold this machine's path to the binary.
fn warn_unless_on_path() {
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
