//! `tfleet salt`.

use tfleet_base::error::Result;
use tfleet_config::{Flags, Project};
use tfleet_inventory::load::Needs;
use tfleet_tools::tool::{Consent, Parallelism, StepContext};
use tfleet_tools::{salt, toolset};

use super::question;
use super::team::DeployFlags;

#[derive(clap::Subcommand)]
pub enum SaltCommand {
    /// Publish the pillars, groups and states to the master, and accept and delete the minions' keys
    Sync {
        /// Do not ask before deleting keys
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        deploy: DeployFlags,
    },
}

impl SaltCommand {
    pub fn run(&self, flags: Flags) -> Result<()> {
        let Self::Sync { yes, deploy } = self;
        let project = &Project::open_fresh_unless_offline(flags)?;
        deploy.run(project, |run| {
            run.locks.take_lease()?;
            run.refuse_older_code()?;
            sync(project, run, *yes)
        })
    }
}

fn sync(project: &Project, run: &crate::team::TeamRun, yes: bool) -> Result<()> {
    salt::sync_command(project, || context_for_sync(project, run, yes))
}

/// Reads the fleet that a server is given, and begins the run.
pub fn context_for_sync<'a>(project: &'a Project, run: &crate::team::TeamRun, yes: bool) -> Result<StepContext<'a>> {
    let loaded = toolset::load_fleet(project, Needs::SSH)?.leak();
    let hosts = Vec::from_iter(loaded.fleet.hosts.values());
    let logins = toolset::logins(project, loaded, &hosts)?;
    loaded.add_logins(logins);
    run.begin_deployment()?;
    run.note_as_partial();
    Ok(StepContext {
        consent: Consent::by_asking(question::before_deleting(yes)),
        ..StepContext::new(
            project,
            loaded,
            Parallelism::new(&project.settings().ssh, None),
            &|_| {},
        )
    })
}
