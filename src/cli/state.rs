//! `tfleet state`.

use std::io::IsTerminal;

use tfleet_base::error::Result;
use tfleet_base::json;
use tfleet_base::json::unquoted;
use tfleet_config::{Flags, Project};
use tfleet_inventory::inspect::resources::ResourceFilter;
use tfleet_inventory::load;

use super::output;
use super::output::{Format, tell};
use super::team::{self, DeployFlags, LockFlag};
use crate::commands::state_edit;
use crate::commands::state_edit::Import;

#[derive(clap::Subcommand)]
pub enum StateCommand {
    /// List resources, as `terraform state list` does
    List(ResourceArgs),
    /// Show the attributes of resources
    Show(ShowArgs),
    /// Print the state as it is, secrets and all
    Pull,
    /// Update the state from the real resources
    Refresh {
        #[command(flatten)]
        lock: LockFlag,
        /// Further arguments for Terraform
        #[arg(last = true)]
        terraform: Vec<String>,
    },
    /// Make Terraform forget resources, without destroying them
    Rm {
        #[command(flatten)]
        lock: LockFlag,
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<String>,
    },
    /// Bring an existing resource into the state, even one that has no configuration yet
    Import {
        address: String,
        id: String,
        #[command(flatten)]
        lock: LockFlag,
        /// Further arguments for Terraform
        #[arg(last = true)]
        terraform: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct ResourceArgs {
    /// Only these modules, resources or instances
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,
    /// Only this module and those within it, as `a.b` or `module.a.module.b`; `root` is the root module alone
    #[arg(long)]
    module: Option<String>,
    /// Only the types that this glob matches
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    #[command(flatten)]
    resources: ResourceArgs,
    /// Only this attribute, such as tags.Name
    #[arg(long)]
    property: Option<String>,
    /// [default: a table on a terminal, else JSON]
    #[arg(long)]
    format: Option<Format>,
}

impl StateCommand {
    pub fn run(&self, flags: Flags) -> Result<()> {
        match self {
            Self::List(resources) => output::lines(resources.filter().list(&Project::open(flags)?)?),
            Self::Show(show) => show.run(&Project::open(flags)?),
            Self::Pull => {
                let states = load::states(&Project::open(flags)?, |whole| Ok(whole.json.trim_end().to_owned()))?;
                output::lines(states)
            }
            Self::Refresh { lock, terraform } => {
                let project = &Project::open_fresh(flags.with_terraform_arguments(terraform))?;
                DeployFlags::from(*lock).run(project, |run| state_edit::refresh(project, run, terraform))
            }
            Self::Rm { lock, addresses } => {
                let project = &Project::open_fresh(flags)?;
                DeployFlags::from(*lock).run(project, |run| state_edit::remove(project, run, addresses, tell))
            }
            Self::Import {
                address,
                id,
                lock,
                terraform,
            } => {
                let project = &Project::open_fresh(flags.with_terraform_arguments(terraform))?;
                let import = Import {
                    address,
                    id,
                    terraform_arguments: terraform,
                };
                // The id of a `random_password` is the password.
                let words = team::typed_words().into_iter().map(|word| {
                    if word == *id {
                        crate::team::HIDDEN.to_owned()
                    } else {
                        word
                    }
                });
                DeployFlags::from(*lock).run_as(project, words.collect(), |run| import.run(project, run, tell))
            }
        }
    }
}

impl ResourceArgs {
    fn filter(&self) -> ResourceFilter<'_> {
        ResourceFilter {
            addresses: &self.addresses,
            module: self.module.as_deref(),
            kind: self.kind.as_deref(),
        }
    }
}

impl ShowArgs {
    fn run(&self, project: &Project) -> Result<()> {
        let secrets = output::secrets(project.flags());
        let shown = self
            .resources
            .filter()
            .show(project, self.property.as_deref(), secrets)?;
        let usual = if std::io::stdout().is_terminal() {
            Format::Text
        } else {
            Format::Json
        };
        if self.format.unwrap_or(usual) == Format::Json {
            return output::json(&shown);
        }
        let mut rows = Vec::new();
        for (address, value) in &shown {
            if let Some(property) = &self.property {
                rows.push([address.clone(), property.clone(), unquoted(value)]);
                continue;
            }
            for (name, value) in json::members(value) {
                rows.push([address.clone(), name.clone(), unquoted(value)]);
            }
        }
        output::table(["ADDRESS", "PROPERTY", "VALUE"], rows)
    }
}
