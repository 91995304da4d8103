//! `tfleet up` and `tfleet down`.

use std::io::Write;

use super::output::{Format, safe, tell};
use super::progress::Progress;
use super::selection::Selection;
use super::ssh::{Parallel, Patience};
use crate::base::error::{Result, bail};
use crate::config::Project;
use crate::events::Site;
use crate::up;
use crate::up::Request;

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
    fn confirm(&self, question: &str, site: &Site) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        tell("");
        for (label, value) in [("Folder:", &site.folder), ("Workspace:", &site.workspace), ("Backend:", &site.backend)]
        {
            tell(format_args!("{label:10} {}", safe(value)));
        }
        ask(question)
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
        let progress = Progress::new(self.common.format);
        let up = up::Up {
            request: Request {
                project,
                terraform_arguments: &self.terraform,
                confirm: &|site| self.common.confirm("Apply this plan?", site),
                report: &|event| progress.report(event),
            },
            target: self.selection.target()?,
            own_arguments: [self.patience.as_typed(), self.parallel.as_typed(), self.selection.as_typed()?].concat(),
            only_changed: self.changed,
            parallelism: self.parallel.resolve(project),
            readiness: self.patience.resolve(project),
        };
        up.run()
    }
}

impl Down {
    pub fn run(&self, project: &Project) -> Result<()> {
        let progress = Progress::new(self.common.format);
        up::down(&Request {
            project,
            terraform_arguments: &self.terraform,
            confirm: &|site| self.common.confirm("Destroy all of this?", site),
            report: &|event| progress.report(event),
        })
    }
}
