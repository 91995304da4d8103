//! `tfleet up` and `tfleet down`.

use std::io::Write;

use super::output::{Format, safe, tell};
use super::progress::Progress;
use super::selection::TargetArgs;
use super::ssh::{ParallelFlag, WaitFlags};
use crate::base::error::{Result, bail};
use crate::config::Project;
use crate::rollout;
use crate::rollout::{ChangeOptions, Up};
use crate::tool::events::Site;

#[derive(clap::Args)]
struct ChangeFlags {
    /// Do not ask before applying the plan
    #[arg(long, short)]
    yes: bool,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(clap::Args)]
pub struct UpArgs {
    #[command(flatten)]
    change: ChangeFlags,
    /// Configure only the hosts that are new, replaced or left unfinished
    #[arg(long)]
    changed: bool,
    #[command(flatten)]
    wait_flags: WaitFlags,
    #[command(flatten)]
    parallel: ParallelFlag,
    #[command(flatten)]
    selection: TargetArgs,
    /// Further arguments for `terraform plan`
    #[arg(last = true, help_heading = "Arguments")]
    terraform: Vec<String>,
}

#[derive(clap::Args)]
pub struct DownArgs {
    #[command(flatten)]
    change: ChangeFlags,
    /// Further arguments for `terraform plan`
    #[arg(last = true)]
    terraform: Vec<String>,
}

impl ChangeFlags {
    fn confirm(&self, question: &str, site: &Site) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        tell("");
        for (label, value) in [
            ("Folder:", &site.folder),
            ("Workspace:", &site.workspace),
            ("Backend:", &site.backend),
        ] {
            tell(format_args!("{label:10} {}", safe(value)));
        }
        ask(question)
    }
}

fn ask(question: &str) -> Result<()> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if answer.is_empty() {
        tell("");
        bail!("nobody answered, so nothing was changed"; "pass --yes where there is no terminal");
    }
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("cancelled, and nothing was changed");
    }
    Ok(())
}

impl UpArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let progress = Progress::new(self.change.format);
        let up = Up {
            options: ChangeOptions {
                project,
                terraform_arguments: &self.terraform,
                confirm: &|site| self.change.confirm("Apply this plan?", site),
                report: &|event| progress.report(event),
            },
            target: self.selection.target()?,
            own_arguments: [
                self.wait_flags.as_typed(),
                self.parallel.as_typed(),
                self.selection.as_typed()?,
            ]
            .concat(),
            only_changed: self.changed,
            parallelism: self.parallel.resolve(project),
            readiness: self.wait_flags.resolve(project),
        };
        up.run()
    }
}

impl DownArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let progress = Progress::new(self.change.format);
        rollout::down(&ChangeOptions {
            project,
            terraform_arguments: &self.terraform,
            confirm: &|site| self.change.confirm("Destroy all of this?", site),
            report: &|event| progress.report(event),
        })
    }
}
