//! `tfleet plan`.

use std::path::PathBuf;
use std::process::ExitCode;

use tfleet_base::error;
use tfleet_base::error::{ErrorKind, Result};
use tfleet_base::wording::count;
use tfleet_config::{Flags, Project};

use super::configure::PolicyFlags;
use super::output::Format;
use super::progress::ProgressView;
use super::{diff, output};
use crate::commands::Preview;
use crate::world::HostOptions;

const DETAILED_FLAG: &str = "--detailed-exitcode";
/// The statuses of Terraform's `-detailed-exitcode`.
pub const DETAILED_FAILURE: u8 = 1;
const DETAILED_CHANGES: u8 = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
enum PlanFormat {
    /// For people
    Text,
    /// For a pull request
    Markdown,
    /// For programs
    Json,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    /// What to print
    #[arg(long, default_value = "text")]
    format: PlanFormat,
    /// Save the plan, for `up --plan`. The file holds the state's secrets
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Read a saved plan, or its `show -json`, instead of making one
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    plan: Option<PathBuf>,
    /// Also show what the edits since this commit do to Puppet's catalogs, line by line
    #[arg(long, value_name = "GIT_REF")]
    against: Option<String>,
    /// Exit 0 if nothing changes, 2 if something does, and 1 on any error
    #[arg(long)]
    detailed_exitcode: bool,
    /// Further arguments for `terraform plan`
    #[arg(last = true)]
    terraform: Vec<String>,
}

/// It is asked of the raw arguments, so that not even a mistyped flag ends in the status that means "changes".
pub fn has_detailed_statuses() -> bool {
    let mut own = std::env::args_os().take_while(|word| word != "--");
    own.any(|word| word == DETAILED_FLAG)
}

impl PlanArgs {
    pub fn run(&self, flags: Flags) -> Result<ExitCode> {
        let project = &Project::open_fresh(flags.with_terraform_arguments(&self.terraform))?;
        let progress = ProgressView::new(Format::Text);
        let preview = Preview {
            report: &|event| progress.report(event),
            project,
            terraform_arguments: &self.terraform,
            plan_file: self.plan.as_deref(),
            out: self.out.as_deref(),
            against: self.against.as_deref(),
            policy: PolicyFlags::default().resolve(&HostOptions::new(project, &|_| {})),
        };
        let diff = preview.run()?;
        match self.format {
            PlanFormat::Text => output::lines(diff::text(&diff, console::colors_enabled()))?,
            PlanFormat::Markdown => output::print(diff::markdown(&diff))?,
            PlanFormat::Json => output::json(&diff)?,
        }
        if !diff.errors.is_empty() {
            let error = error!("{} would make a step fail", count(diff.errors.len(), "error"));
            return Err(error.kind(ErrorKind::CheckFailed));
        }
        Ok(if self.detailed_exitcode && diff.has_changes() {
            DETAILED_CHANGES.into()
        } else {
            ExitCode::SUCCESS
        })
    }
}
