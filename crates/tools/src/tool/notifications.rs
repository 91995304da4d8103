//! The handlers that a host's tasks have notified, and that have not run yet.
//!
//! A task that has made its change notifies nobody the next time, so these must outlast a failed run. The tool keeps
//! them in a file for each host while it works, and the team's record and the host's receipt take them to other clones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tfleet_base::error::Result;
use tfleet_base::files::{self, FileMode, paths};
use tfleet_base::{digest, limits};
use tfleet_config::ProjectDir;
use tfleet_model::fleet::Host;

const FOLDER: &str = "notified";

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Notification {
    play: String,
    task: String,
    handler: String,
}

/// The files of all the hosts in one clone. Every clone has the same name for a machine's file.
#[derive(Clone)]
pub struct NotifiedFiles(PathBuf);

impl NotifiedFiles {
    pub fn of(project: &ProjectDir) -> Result<Self> {
        Ok(Self(
            std::path::absolute(project.private_for_writing(&format!("{FOLDER}/any"))?)?.with_file_name(""),
        ))
    }

    /// Those that are not empty.
    pub fn all(&self) -> BTreeMap<String, Vec<Notification>> {
        let with_content = |name: String| (read_file(&self.0.join(&name)), name);
        let files = paths::names_in(&self.0).into_iter().map(with_content);
        files
            .filter(|(it, _)| !it.is_empty())
            .map(|(it, name)| (name, it))
            .collect()
    }

    pub fn add(&self, others: &BTreeMap<String, Vec<Notification>>) -> Result<()> {
        for (name, notifications) in others {
            let file = self.0.join(Path::new(name).file_name().unwrap_or_default());
            let mut all = read_file(&file);
            all.retain(|own| !notifications.contains(own));
            all.extend_from_slice(notifications);
            files::write(&file, &serde_json::to_vec(&all)?, FileMode::Private)?;
        }
        Ok(())
    }
}

fn name_of(host: &Host) -> String {
    let machine = format!("{} {:?}", host.name, host.machine().fingerprints());
    format!("{FOLDER}/{}.json", digest::fingerprint(machine))
}

/// Its folder exists.
pub fn file(project: &ProjectDir, host: &Host) -> Result<PathBuf> {
    Ok(std::path::absolute(project.private_for_writing(&name_of(host))?)?)
}

pub fn read(project: &ProjectDir, host: &Host) -> Vec<Notification> {
    read_file(&project.private(&name_of(host)))
}

fn read_file(file: &Path) -> Vec<Notification> {
    let text = files::read_text_or_empty(file, limits::RECEIPT_BYTES);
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
