//! The handlers that a host's tasks have notified, and that have not run yet.
//!
//! A task that has made its change notifies nobody the next time, so these must outlast a failed run. The tool keeps
//! them in a file for each host while it works, and the host's receipt takes them to other clones.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tfleet_base::error::Result;
use tfleet_base::files::{
    FileMode, {self},
};
use tfleet_base::{digest, limits};
use tfleet_config::ProjectDir;
use tfleet_model::fleet::Host;

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Notification {
    play: String,
    task: String,
    handler: String,
}

fn name_of(host: &Host) -> String {
    let machine = format!("{} {:?}", host.name, host.machine().fingerprints());
    format!("notified/{}.json", digest::fingerprint(machine))
}

/// Its folder exists.
pub fn file(project: &ProjectDir, host: &Host) -> Result<PathBuf> {
    Ok(std::path::absolute(project.private_for_writing(&name_of(host))?)?)
}

pub fn read(project: &ProjectDir, host: &Host) -> Vec<Notification> {
    let text = files::read_text_or_empty(&project.private(&name_of(host)), limits::RECEIPT_BYTES);
    serde_json::from_str(&text.unwrap_or_default()).unwrap_or_default()
}

pub fn write(project: &ProjectDir, host: &Host, notifications: &[Notification]) -> Result<()> {
    if read(project, host) != notifications {
        files::write(
            &file(project, host)?,
            &serde_json::to_vec(notifications)?,
            FileMode::Private,
        )?;
    }
    Ok(())
}
