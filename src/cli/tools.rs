//! What Salt and Ansible call: `roster`, `pillar`, `inventory`, and the roster adapter's own command.

use tfleet_base::error::Result;
use tfleet_base::error::{Error, ErrorKind};
use tfleet_base::parallel::both;
use tfleet_config::Project;
use tfleet_inventory::load::{Loaded, Needs};
use tfleet_model::fleet::{Host, Logins};
use tfleet_tools::ansible::Inventory;
use tfleet_tools::salt::{HostKeys, Roster};
use tfleet_tools::ssh::Connector;
use tfleet_tools::{ansible, salt, toolset};

use super::output;
use super::selection::{TargetArgs, one_host};

#[derive(clap::Args)]
pub struct RosterArgs {
    #[arg(long, default_value = "yaml")]
    format: RosterFormat,
    /// Update the project's known_hosts, and have each host checked against it
    #[arg(long)]
    known_hosts: bool,
    #[command(flatten)]
    selection: TargetArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RosterFormat {
    Yaml,
    Json,
}

impl RosterArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let (loaded, host_keys) = if self.known_hosts {
            (toolset::load_fleet_for_tool(project)?.leak(), HostKeys::Checked)
        } else {
            (
                toolset::load_fleet(project, Needs::default())?.leak(),
                HostKeys::LeftToSsh,
            )
        };
        let hosts = loaded.select(self.selection.target()?)?;
        let roster = Roster::new(Connector::new(project, &loaded.fleet), &hosts, host_keys)?;
        match self.format {
            RosterFormat::Json => output::json(&roster),
            RosterFormat::Yaml => output::print(roster.to_yaml()?),
        }
    }
}

#[derive(clap::Args)]
pub struct PillarArgs {
    #[arg(add = one_host())]
    host: String,
}

impl PillarArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = toolset::load_fleet(project, Needs::default())?.leak();
        output::json(&salt::pillar(project, loaded, loaded.host(&self.host)?)?)
    }
}

#[derive(clap::Args)]
pub struct InventoryArgs {
    /// Print every group and host, which is the default
    #[arg(long, conflicts_with = "host")]
    pub list: bool,
    /// Print one host's vars
    #[arg(long, add = one_host())]
    pub host: Option<String>,
    /// Update the project's known_hosts first
    #[arg(long)]
    pub known_hosts: bool,
}

impl InventoryArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        if let Some(listing) = ansible::prepared_listing()?.filter(|_| self.known_hosts && self.host.is_none()) {
            return output::print(listing);
        }
        let needs = if self.known_hosts { Needs::SSH } else { Needs::default() };
        let loaded = match toolset::load_fleet(project, needs) {
            Err(error) if self.known_hosts && error.kind == ErrorKind::NoState => before_first_apply(project, error),
            loaded => loaded,
        };
        let loaded = &*loaded?.leak();
        let mut inventory = Inventory::new(project, loaded)?.for_current_folder();
        // Only the script that `init` writes passes this flag, so the reader is Ansible.
        if self.known_hosts {
            inventory = inventory.checking_host_keys()?.without_clashes()?;
            if let Some(port) = toolset::default_port(project)? {
                inventory = inventory.with_default_port(port);
            }
        }
        ansible::warn_of_clashes(&loaded.fleet);
        let update_keys = || Connector::new(project, &loaded.fleet).update_known_hosts(&loaded.team);
        if let Some(name) = &self.host {
            if self.known_hosts {
                update_keys()?;
            }
            return output::json(&inventory.host_json(loaded.host(name)?)?);
        }
        if !self.known_hosts {
            return output::json(&inventory.listing()?);
        }
        let (updated, listing) = both(update_keys, || inventory.listing());
        updated?;
        output::json(&listing?)
    }
}

pub fn salt_adapter(project: &Project) -> Result<()> {
    let request = salt::adapter::RosterRequest::read(std::io::stdin().lock())?;
    let loaded = toolset::load_fleet(project, Needs::SSH)?.leak();
    let logins_of = |loaded: &Loaded, hosts: &[&Host]| {
        // An error in another tool's files is no reason for Salt to stop.
        toolset::logins(project, loaded, hosts).unwrap_or_else(|error| {
            log::warn!("Salt gets the hosts as they are declared, since {error}");
            Logins::default()
        })
    };
    let answer = salt::adapter::answer(project, loaded, &request, logins_of)?;
    output::stream(|out| Ok(serde_json::to_writer(out, &answer)?))
}

/// Ansible goes on working for the hosts of its other inventories, as it did before it was wired.
fn before_first_apply(project: &Project, no_state: Error) -> Result<Loaded> {
    let needs = Needs {
        may_be_new: true,
        ..Needs::SSH
    };
    match toolset::load_fleet(project, needs) {
        Ok(loaded) if ansible::has_hosts_without_state(project, &loaded) && loaded.team.shared.state_name.is_none() => {
            log::warn!(
                "{}, so Ansible has only the hosts of its other inventories",
                no_state.message
            );
            Ok(loaded)
        }
        _ => Err(no_state),
    }
}
