//! What long commands report as they go. A terminal, a CI log and `--format json` are three views of these.

use std::fmt;

use serde::Serialize;

use crate::base::error::{ErrorKind, Result, error};
use crate::base::process;
use crate::base::wording::{count, first_few};

pub type Report<'a> = &'a (dyn Fn(Event) + Sync);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Plan {
        hosts: &'a [HostChange],
        #[serde(flatten)]
        site: &'a Site,
    },
    Applied,
    Host {
        host: &'a str,
        step: &'a str,
        status: Status,
        detail: &'a str,
    },
    /// A line that a step's program printed.
    Output {
        host: Option<&'a str>,
        step: &'a str,
        line: &'a str,
    },
    Summary {
        hosts: &'a [Outcome],
    },
    /// While a step has the terminal it may prompt, and nothing may be drawn over that.
    #[serde(skip)]
    Terminal {
        is_lent: bool,
    },
}

/// What Terraform is about to change.
#[derive(Serialize)]
pub struct Site {
    pub folder: String,
    pub workspace: String,
    pub backend: String,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "folder {}, workspace {}, backend {}",
            self.folder, self.workspace, self.backend
        )
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    Ok,
    Failed,
}

#[derive(Serialize)]
pub struct HostChange {
    pub host: String,
    pub action: HostAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostAction {
    Change,
    Create,
    Destroy,
    Replace,
}

/// How one step ended on one host.
#[derive(Serialize)]
pub struct Outcome {
    pub host: String,
    pub step: String,
    pub status: Status,
    pub detail: String,
}

impl Outcome {
    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed
    }
}

/// An interrupt or a failed host makes the command fail.
pub fn verdict(outcomes: &[Outcome]) -> Result<()> {
    process::stop_if_interrupted()?;
    let failed = outcomes.iter().filter(|outcome| outcome.has_failed());
    let failed: Vec<&str> = failed.map(|outcome| outcome.host.as_str()).collect();
    if failed.is_empty() {
        return Ok(());
    }
    let names = first_few(&failed);
    Err(error!("{} of {} failed: {names}", failed.len(), count(outcomes.len(), "host")).kind(ErrorKind::HostFailed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(host: &str, status: Status) -> Outcome {
        Outcome {
            host: host.to_owned(),
            step: "run".to_owned(),
            status,
            detail: String::new(),
        }
    }

    #[test]
    fn one_failed_host_fails_the_command_with_status_1() {
        assert!(verdict(&[outcome("a", Status::Ok)]).is_ok());
        let error = verdict(&[outcome("a", Status::Ok), outcome("b", Status::Failed)]).unwrap_err();
        assert_eq!(error.message, "1 of 2 hosts failed: b");
        assert_eq!(error.exit_status(), 1);
    }
}
