//! What Salt and Ansible call: `roster`, `pillar`, `inventory`, and the roster adapter's own command.

use indexmap::IndexMap;

use super::output;
use super::selection::{Selection, one_host};
use crate::base::error::Result;
use crate::base::parallel::map_batches;
use crate::base::yaml;
use crate::config::Project;
use crate::load::{Loaded, Needs};
use crate::ssh::Access;
use crate::{ansible, salt, toolset};

/// With `known_hosts`, the project's host keys are brought up to date, as they must be before anyone connects.
pub fn load(project: &Project, known_hosts: bool) -> Result<&'static mut Loaded> {
    let loaded = toolset::load_fleet(project, Needs { identities: known_hosts, ..Needs::default() })?.leak();
    if known_hosts {
        Access::new(project, &loaded.fleet).update_known_hosts()?;
    }
    Ok(loaded)
}

#[derive(clap::Args)]
pub struct Roster {
    #[arg(long, default_value = "yaml")]
    format: RosterFormat,
    /// Update the project's known_hosts, and have each host checked against it
    #[arg(long)]
    known_hosts: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RosterFormat {
    Yaml,
    Json,
}

impl Roster {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = load(project, self.known_hosts)?;
        let hosts = loaded.select(self.selection.target()?)?;
        let roster = salt::roster(Access::new(project, &loaded.fleet), &hosts, self.known_hosts)?;
        match self.format {
            RosterFormat::Json => output::json(&roster.into_iter().collect::<IndexMap<_, _>>()),
            RosterFormat::Yaml if roster.is_empty() => output::print("{}\n"),
            RosterFormat::Yaml => {
                let parts = map_batches(&roster, |part| {
                    Ok(yaml::write_maps(part.iter().map(|(name, it)| (*name, it.fields()))))
                });
                output::print(parts?.concat())
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Pillar {
    #[arg(add = one_host())]
    host: String,
}

impl Pillar {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = load(project, false)?;
        output::json(&salt::pillar(project, loaded, loaded.fleet.host(&self.host)?)?)
    }
}

#[derive(clap::Args)]
pub struct Inventory {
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

impl Inventory {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = load(project, self.known_hosts)?;
        let inventory = ansible::Inventory::new(Access::new(project, &loaded.fleet), loaded, None)?;
        // Only the script that `init` writes passes this flag, so the reader is Ansible.
        if self.known_hosts {
            ansible::names::refuse_clashes(&loaded.fleet)?;
        } else {
            ansible::names::warn_of_clashes(&loaded.fleet);
        }
        match &self.host {
            Some(name) => output::json(&ansible::to_map(inventory.host_vars(loaded.fleet.host(name)?)?)),
            None => output::stream(|out| inventory.write_json(out)),
        }
    }
}

pub fn salt_adapter(project: &Project) -> Result<()> {
    let request = serde_json::from_reader(std::io::stdin().lock())?;
    output::print(salt::adapter::answer(project, load(project, true)?, &request)?)
}
