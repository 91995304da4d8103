//! The three views of a long command's events: live lines on a terminal, plain lines in a log, and JSON.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output::{self, Format, safe, tell};
use crate::error::{Kind, Result, error};
use crate::events::{Action, Event, HostChange, Outcome, Status};
use crate::process;
use crate::text::count;

pub enum Progress {
    Json,
    Plain,
    /// A spinner for each host that is being worked on. Finished lines scroll above them.
    Live(MultiProgress, Mutex<HashMap<String, ProgressBar>>),
}

impl Progress {
    pub fn new(format: Format) -> Self {
        match format {
            Format::Json => Self::Json,
            Format::Text if std::io::stderr().is_terminal() && console::colors_enabled_stderr() => {
                Self::Live(MultiProgress::new(), Mutex::default())
            }
            Format::Text => Self::Plain,
        }
    }

    pub fn report(&self, event: Event) {
        match (self, &event) {
            // A reader that has gone must not stop the work half way.
            (Self::Json, _) => drop(serde_json::to_string(&event).map(|line| output::lines([line]))),
            (Self::Plain, _) => describe(&event).into_iter().for_each(tell),
            (Self::Live(screen, spinners), _) => {
                let mut spinners = spinners.lock().unwrap_or_else(PoisonError::into_inner);
                if let Event::Host { host, step, status, detail } = event {
                    if status == Status::Running {
                        let spinner = spinners.entry(host.to_owned()).or_insert_with(|| screen.add(spinner()));
                        return spinner.set_message(safe(&format!("{host}: {step} {detail}")));
                    }
                    spinners
                        .remove(host)
                        .inspect(ProgressBar::finish_and_clear)
                        .inspect(|spinner| screen.remove(spinner));
                }
                screen.suspend(|| describe(&event).into_iter().for_each(tell));
            }
        }
    }

    /// Reports the summary. A failed host makes the command fail.
    pub fn conclude(&self, outcomes: &[Outcome]) -> Result<()> {
        self.report(Event::Summary { hosts: outcomes });
        verdict(outcomes)
    }
}

pub fn verdict(outcomes: &[Outcome]) -> Result<()> {
    const NAMED: usize = 10;
    process::stop_if_interrupted()?;
    let failed: Vec<&str> = outcomes
        .iter()
        .filter(|outcome| outcome.status == Status::Failed)
        .map(|outcome| outcome.host.as_str())
        .collect();
    if failed.is_empty() {
        return Ok(());
    }
    let names = failed[..failed.len().min(NAMED)].join(", ") + if failed.len() > NAMED { ", …" } else { "" };
    Err(error!("{} of {} failed: {names}", failed.len(), count(outcomes.len(), "host")).kind(Kind::Negative))
}

fn spinner() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner:.cyan} {wide_msg} {elapsed:.dim}").expect("the template is sound");
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

fn mark(status: Status) -> String {
    let styled = match status {
        Status::Running => style("...   ").dim(),
        Status::Ok => style("ok    ").green(),
        Status::Failed => style("FAILED").red().bold(),
    };
    styled.for_stderr().to_string()
}

fn describe(event: &Event) -> Vec<String> {
    let line = |status, host: &str, step: &str, detail: &str| {
        format!("{} {}", mark(status), safe(format!("{host}: {step}: {detail}").trim_end_matches([':', ' '])))
    };
    match event {
        Event::Plan { hosts: [] } => vec!["No host comes, changes or goes.".to_owned()],
        Event::Plan { hosts } => ["Hosts:".to_owned()].into_iter().chain(hosts.iter().map(change)).collect(),
        Event::Applied => Vec::new(),
        Event::Host { host, step, status, detail } => vec![line(*status, host, step, detail)],
        Event::Output { host, step, line } => {
            vec![format!("{} {}", style(format!("{} |", host.unwrap_or(step))).dim().for_stderr(), safe(line))]
        }
        Event::Summary { hosts } => {
            let failed = hosts.iter().filter(|outcome| outcome.status == Status::Failed).count();
            let heading = format!("\nSummary: {} ok, {failed} failed", hosts.len() - failed);
            [heading].into_iter().chain(hosts.iter().map(|o| line(o.status, &o.host, &o.step, &o.detail))).collect()
        }
    }
}

fn change(change: &HostChange) -> String {
    let action = match change.action {
        Action::Create => style("  + create ").green(),
        Action::Change => style("  ~ change ").yellow(),
        Action::Replace => style("-/+ replace").red(),
        Action::Destroy => style("  - destroy").red(),
    };
    format!("{} {}", action.for_stderr(), safe(&change.host))
}
