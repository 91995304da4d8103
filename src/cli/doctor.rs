//! `tfleet doctor`.

use console::style;

use super::output;
use super::output::safe;
use crate::base::error::Result;
use crate::config::Project;
use crate::tool::Finding;

pub fn run(project: &Project) -> Result<()> {
    crate::doctor::examine(project, &|finding| output::lines([describe(finding)]))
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
                style("FAULT").red().bold()
            };
            let mut text = format!("{label} {subject}: {}", safe(&error.message));
            if let Some(hint) = &error.hint {
                text += &format!("\n      fix: {}", safe(hint));
            }
            text
        }
    }
}
