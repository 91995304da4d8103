//! `tfleet reboot`.

use tfleet_base::error::Result;
use tfleet_config::Project;

use super::configure::PolicyFlags;
use super::output::Format;
use super::selection::TargetArgs;
use super::ssh::{ParallelFlag, WaitFlags};
use super::team::{self, DeployFlags, LockFlag};
use crate::commands::Reboot;
use crate::world::HostOptions;

#[derive(clap::Args)]
pub struct RebootArgs {
    /// Only the hosts that say they need it, as after a new kernel
    #[arg(long)]
    if_needed: bool,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    lock: LockFlag,
    #[command(flatten)]
    wait_flags: WaitFlags,
    #[command(flatten)]
    parallel: ParallelFlag,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    selection: TargetArgs,
}

impl RebootArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        DeployFlags::from(self.lock).run(project, |run| {
            team::logged(project, run, "reboot", self.format, |report| {
                let options = HostOptions {
                    target: self.selection.target()?,
                    parallelism: self.parallel.resolve(project.settings()),
                    readiness: self.wait_flags.resolve(project.settings()),
                    ..HostOptions::new(project, report)
                };
                Reboot {
                    options,
                    run,
                    policy: self.policy.resolve(&options),
                    is_only_if_needed: self.if_needed,
                }
                .run()
            })
        })
    }
}
