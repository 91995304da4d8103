//! `tfleet render`.

use std::path::PathBuf;

use tfleet_base::error::Result;
use tfleet_base::files;
use tfleet_base::files::FileMode;
use tfleet_config::Project;
use tfleet_inventory::load::Needs;
use tfleet_tools::ansible::Inventory;
use tfleet_tools::ssh::Connector;
use tfleet_tools::{ansible, render, toolset};

use super::output;
use super::selection::TargetArgs;

#[derive(clap::Args)]
pub struct RenderArgs {
    format: RenderFormat,
    /// Replace this file in one step, instead of printing
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The port that Prometheus scrapes
    #[arg(long, default_value_t = 9100)]
    port: u16,
    #[command(flatten)]
    selection: TargetArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum RenderFormat {
    /// Ansible's INI inventory
    Ini,
    /// Ansible's YAML inventory
    Yaml,
    /// For `ssh -F` or `Include`
    SshConfig,
    /// Lines for /etc/hosts
    Hosts,
    /// A Bolt inventory
    Bolt,
    /// Prometheus file discovery
    Prometheus,
}

impl RenderArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = match self.format {
            RenderFormat::SshConfig => toolset::load_fleet_to_connect(project, self.selection.target()?)?.leak(),
            _ => toolset::load_fleet(project, Needs::default())?.leak(),
        };
        let mut hosts = loaded.select(self.selection.target()?)?;
        hosts.retain(|host| host.is_reachable());
        let connector = Connector::new(project, &loaded.fleet);
        let text = match self.format {
            RenderFormat::Ini => Inventory::of_hosts(project, loaded, &hosts)?.to_ini()?,
            RenderFormat::Yaml => Inventory::of_hosts(project, loaded, &hosts)?.to_yaml()?,
            RenderFormat::SshConfig => render::ssh_config(connector, &hosts)?,
            RenderFormat::Hosts => render::etc_hosts(&hosts)?,
            RenderFormat::Bolt => render::bolt(connector, &hosts)?,
            RenderFormat::Prometheus => render::prometheus(&loaded.fleet, &hosts, self.port)?,
        };
        if matches!(self.format, RenderFormat::Ini | RenderFormat::Yaml) {
            ansible::warn_of_clashes(&loaded.fleet);
        }
        let Some(file) = &self.output else {
            return output::print(text);
        };
        let mode = match self.format {
            RenderFormat::Ini | RenderFormat::Yaml | RenderFormat::Bolt => loaded.mode_for_vars(project.settings()),
            RenderFormat::SshConfig | RenderFormat::Hosts | RenderFormat::Prometheus => FileMode::Public,
        };
        files::write(file, text.as_bytes(), mode)?;
        Ok(())
    }
}
