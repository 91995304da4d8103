//! `tfleet render`.

use std::path::PathBuf;

use super::selection::Selection;
use super::{output, tools};
use crate::ansible::Inventory;
use crate::base::error::Result;
use crate::base::files;
use crate::base::files::FileMode;
use crate::config::Project;
use crate::ssh::Access;
use crate::{ansible, render};

#[derive(clap::Args)]
pub struct Args {
    format: Format,
    /// Replace this file in one step, instead of printing
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The port that Prometheus scrapes
    #[arg(long, default_value_t = 9100)]
    port: u16,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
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

impl Args {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = tools::load(project, self.format == Format::SshConfig)?;
        let (access, mut hosts) = (Access::new(project, &loaded.fleet), loaded.select(self.selection.target()?)?);
        hosts.retain(|host| host.is_reachable());
        let text = match self.format {
            Format::Ini => render::ini(&Inventory::new(access, loaded, Some(&hosts))?),
            Format::Yaml => render::ansible_yaml(&Inventory::new(access, loaded, Some(&hosts))?),
            Format::SshConfig => render::ssh_config(access, &hosts),
            Format::Hosts => render::etc_hosts(&hosts),
            Format::Bolt => render::bolt(access, &hosts),
            Format::Prometheus => render::prometheus(&loaded.fleet, &hosts, self.port),
        }?;
        if matches!(self.format, Format::Ini | Format::Yaml) {
            ansible::names::warn_of_clashes(&loaded.fleet);
        }
        let Some(file) = &self.output else { return output::print(text) };
        let has_vars = matches!(self.format, Format::Ini | Format::Yaml | Format::Bolt);
        files::write(file, text.as_bytes(), if has_vars { loaded.mode_for_vars(project) } else { FileMode::Public })
            .map(drop)
    }
}
