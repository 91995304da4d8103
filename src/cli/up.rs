//! `tfleet up` and `tfleet down`.

use std::io::Write;

use super::output::{Format, tell};
use super::progress::Progress;
use super::selection::Selection;
use super::ssh::{Parallel, Patience};
use crate::config::Project;
use crate::error::{Result, bail};
use crate::up::{self, Change};

#[derive(clap::Args)]
struct Common {
    /// Do not ask before applying the plan
    #[arg(long, short)]
    yes: bool,
    /// `json` prints one event a line
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    common: Common,
    /// Configure only the hosts that are new, replaced or left unfinished
    #[arg(long)]
    changed: bool,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    parallel: Parallel,
    #[command(flatten)]
    selection: Selection,
    /// Further arguments for `terraform plan`
    #[arg(last = true, help_heading = "Arguments")]
    terraform: Vec<String>,
}

#[derive(clap::Args)]
pub struct Down {
    #[command(flatten)]
    common: Common,
    /// Further arguments for `terraform plan`
    #[arg(last = true)]
    terraform: Vec<String>,
}

impl Common {
    fn with_change<T>(
        &self,
        project: &Project,
        destroy: bool,
        arguments: &[String],
        then: impl FnOnce(Change, &Progress) -> Result<T>,
    ) -> Result<T> {
        let (progress, arguments) =
            (Progress::new(self.format), arguments.iter().map(String::as_str).collect::<Vec<_>>());
        let confirm =
            || if self.yes { Ok(()) } else { ask(if destroy { "Destroy all of this?" } else { "Apply this plan?" }) };
        let report = |event: crate::events::Event| progress.report(event);
        then(
            Change { project, destroy, terraform_arguments: &arguments, confirm: &confirm, report: &report },
            &progress,
        )
    }
}

fn ask(question: &str) -> Result<()> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    match (std::io::stdin().read_line(&mut answer)?, answer.trim().to_lowercase().as_str()) {
        (_, "y" | "yes") => Ok(()),
        (0, _) => {
            tell("");
            bail!("nobody answered, so nothing was changed"; "pass --yes where there is no terminal")
        }
        _ => bail!("cancelled, and nothing was changed"),
    }
}

impl Up {
    pub fn run(&self, project: &Project) -> Result<()> {
        let (target, (wait, cloud_init)) = (self.selection.target()?, self.patience.resolve(project));
        self.common.with_change(project, false, &self.terraform, |change, progress| {
            let up = up::Up {
                change,
                target,
                only_changed: self.changed,
                parallel: self.parallel.resolve(project),
                wait,
                cloud_init,
            };
            let again = |error: crate::error::Error| error.hint("`tfleet up --changed` finishes the work");
            progress.conclude(&up.run()?).map_err(again)
        })
    }
}

impl Down {
    pub fn run(&self, project: &Project) -> Result<()> {
        self.common.with_change(project, true, &self.terraform, |change, _| change.destroy())
    }
}
