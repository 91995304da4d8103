//! What long commands report as they go. A terminal, a CI log and `--format json` are three views of these.

use serde::Serialize;

use crate::error::Result;
use crate::fleet::Host;

pub type Report<'a> = &'a (dyn Fn(Event) + Sync);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event<'a> {
    Plan {
        hosts: &'a [HostChange],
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
    pub action: Action,
}

/// In rising order of consequence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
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

impl<'a> Event<'a> {
    pub fn running(host: &'a Host, step: &'a str, detail: &'a str) -> Self {
        Self::Host { host: &host.name, step, status: Status::Running, detail }
    }
}

impl Outcome {
    /// Makes an outcome of a result, and reports it.
    pub fn reported(host: &Host, step: &str, result: Result<String>, report: Report) -> Self {
        let (status, detail) =
            result.map_or_else(|error| (Status::Failed, error.to_string()), |detail| (Status::Ok, detail));
        report(Event::Host { host: &host.name, step, status, detail: &detail });
        Self { host: host.name.to_string(), step: step.to_owned(), status, detail }
    }
}
