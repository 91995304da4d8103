//! `tfleet salt`.

use super::question;
use crate::base::error::Result;
use crate::config::{Flags, Project};
use crate::load::Needs;
use crate::tool::{Consent, Parallelism, Runner};
use crate::{salt, toolset};

#[derive(clap::Subcommand)]
pub enum SaltCommand {
    /// Publish the pillars, groups and states to the master, and accept and delete the minions' keys
    Sync {
        /// Do not ask before deleting keys
        #[arg(long, short)]
        yes: bool,
    },
}

impl SaltCommand {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let Self::Sync { yes } = self;
        let project = &Project::open_fresh_unless_offline(flags)?;
        salt::sync_command(project, || {
            let loaded = toolset::load_fleet(project, Needs::SSH)?.leak();
            let hosts = Vec::from_iter(loaded.fleet.hosts.values());
            let logins = toolset::logins(project, loaded, &hosts)?;
            loaded.add_logins(logins);
            Ok(Runner {
                consent: Consent::by_asking(question::before_deleting(*yes)),
                ..Runner::new(project, loaded, Parallelism::new(project, None), &|_| {})
            })
        })
    }
}
