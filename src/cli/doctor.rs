//! `tfleet doctor`.

use console::style;
use tfleet_base::error::Result;
use tfleet_config::Project;
use tfleet_tools::tool::Finding;

use super::output;
use super::output::safe;
use crate::doctor;
use crate::doctor::Logins;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Check all but the SSH keys and the logins, and contact no host
    #[arg(long)]
    no_logins: bool,
}

impl DoctorArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let logins = if self.no_logins { Logins::LeftOut } else { Logins::Tried };
        doctor::examine(project, logins, &|finding| output::lines([describe(finding)]))
    }
}

fn describe(
    Finding {
        subject,
        result,
        may_be_meant,
    }: &Finding,
) -> String {
    match result {
        Ok(found) => format!("{} {subject}: {}", style("ok   ").green(), safe(found)),
        Err(error) => {
            let label = if *may_be_meant {
                style("note ").yellow()
            } else {
                style("ERROR").red().bold()
            };
            let mut text = format!("{label} {subject}: {}", safe(&error.message));
            if let Some(hint) = &error.hint {
                text += &format!("\n      fix: {}", safe(hint));
            }
            text
        }
    }
}
