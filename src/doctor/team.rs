//! Whether a command that changes hosts could take the team's lock.

use tfleet_base::error::{ErrorKind, Result};
use tfleet_config::Project;
use tfleet_inventory::load::team::TeamRecord;
use tfleet_tools::tool::Finding;

use crate::team::Head;

const SUBJECT: &str = "the team's record";

pub fn examine(project: &Project) -> Finding {
    match place_if_writable(project) {
        // A job that only plans is meant to have credentials that only read.
        Err(error) if error.kind == ErrorKind::Denied => Finding::note(SUBJECT, error),
        found => Finding::new(SUBJECT, found),
    }
}

fn place_if_writable(project: &Project) -> Result<String> {
    let record = TeamRecord::of(project)?;
    record.read::<Head>(Head::NAME)?;
    record.check_writing()?;
    Ok(if record.is_in_clone {
        "in this clone alone".to_owned()
    } else {
        record.place()
    })
}
