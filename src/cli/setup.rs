//! `tfleet init` and `tfleet provider`.

use super::output::tell;
use crate::base::env;
use crate::base::error::Result;
use crate::config::Project;
use crate::init::Tools;
use crate::provider::{NAMESPACE, install};
use crate::terraform::RootModule;
use crate::{init, provider};

pub fn init(project: &Project, tools: &Tools) -> Result<()> {
    let changed = init::init(project, tools)?;
    changed.iter().for_each(|path| tell(format_args!("wrote {}", path.strip_prefix(".").unwrap_or(path).display())));
    if changed.is_empty() {
        tell("everything is wired already");
    }
    warn_unless_on_path();
    let next = [
        (tools.salt, "salt-ssh '*' state.apply"),
        (tools.ansible, "ansible-playbook site.yml"),
        (tools.puppet, "tfleet puppet apply"),
    ];
    match next.into_iter().find(|(chosen, _)| *chosen) {
        Some((_, command)) => tell(format_args!("next: `tfleet up`, or `terraform apply` and then `{command}`")),
        None => tell("next: `tfleet init --salt`, `--ansible` or `--puppet` wires a tool"),
    }
    Ok(())
}

/// What `init` writes can be committed, so it cannot hold this machine's path to the binary.
fn warn_unless_on_path() {
    if which::which(env::var("TFLEET_BIN").as_deref().unwrap_or("tfleet")).is_err() {
        log::warn!(
            "tfleet is not on PATH, where Terraform, Salt and Ansible look for it; put it there, or set TFLEET_BIN"
        );
    }
}

#[derive(clap::Subcommand)]
pub enum Provider {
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

impl Provider {
    pub fn run(&self, project: impl Fn() -> Result<Project>) -> Result<()> {
        let plugins = match self {
            Self::Serve { name } => return provider::serve(name),
            Self::Install { user: true } => install::user_plugins(),
            Self::Install { user: false } => install::folder_plugins(&RootModule::folder_or_project(&project()?)),
        };
        install::install(&plugins)?;
        tell(format_args!("{NAMESPACE}/salt, /ansible and /tfleet are installed in {}", plugins.display()));
        warn_unless_on_path();
        Ok(())
    }
}
