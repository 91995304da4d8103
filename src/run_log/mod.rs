//! Each run's log, in `.tfleet/logs`: a heading, then one JSON line for each thing that happened.

mod diffs;
mod writer;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tfleet_base::clock::Moment;
use tfleet_base::error::{At, Result};
use tfleet_base::{bail, files, limits};
use tfleet_config::ProjectDir;
use tfleet_model::outcome::Status;

pub use self::writer::RunLog;

const FOLDER: &str = "logs";
const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
pub struct Heading {
    version: u64,
    pub time: Moment,
    /// Without its arguments, which may hold anything.
    pub command: String,
    pub by: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Line {
    pub time: Moment,
    pub kind: LineKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LineKind {
    /// Of tfleet's own.
    Note,
    /// A step starts on a host, waits, or ends there.
    Status,
    /// As a program printed it.
    Output,
    /// What one task of a tool did on one host.
    Task,
    /// A run that was killed has none.
    End,
}

fn file_name(id: u64) -> String {
    format!("{FOLDER}/{id}.jsonl")
}

/// Those of the runs that have a log, oldest first.
pub fn ids(project: &ProjectDir) -> Result<Vec<u64>> {
    let folder = project.private(FOLDER);
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let mut ids = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let name = PathBuf::from(entry?.file_name());
        ids.extend(
            name.to_str()
                .and_then(|name| name.strip_suffix(".jsonl")?.parse::<u64>().ok()),
        );
    }
    ids.sort_unstable();
    Ok(ids)
}

pub struct LoggedRun {
    pub id: u64,
    pub heading: Heading,
    pub lines: Vec<Line>,
}

impl LoggedRun {
    pub fn read(project: &ProjectDir, id: u64) -> Result<Self> {
        let path = project.private(&file_name(id));
        let bytes = files::read(&path, limits::STATE_BYTES)?;
        Self::parse(id, &String::from_utf8_lossy(&bytes)).at(path.display())
    }

    /// A kill or a full disk may have cut the last line short.
    fn parse(id: u64, text: &str) -> Result<Self> {
        let mut lines = text.lines();
        let first: serde_json::Value = serde_json::from_str(lines.next().unwrap_or_default()).unwrap_or_default();
        if first["version"].as_u64().is_some_and(|version| version != VERSION) {
            bail!("a later tfleet wrote it"; "upgrade tfleet");
        }
        let Ok(heading) = serde_json::from_value(first) else {
            bail!("it is damaged"; "delete it");
        };
        let lines = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
        Ok(Self { id, heading, lines })
    }

    pub fn end(&self) -> Option<&Line> {
        self.lines.last().filter(|line| line.kind == LineKind::End)
    }
}
