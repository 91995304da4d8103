//! The three views of a long command's events: live lines on a terminal, plain lines in a log, and JSON.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output;
use super::output::{Format, safe, safe_with_colours, tell};
use crate::base::error::Result;
use crate::events;
use crate::events::{Action, Event, HostChange, Outcome, Status};

pub enum Progress {
    Json,
    Plain,
    Live(Mutex<Screen>),
}

/// A spinner for each host that is being worked on. Finished lines scroll above them.
#[derive(Default)]
pub struct Screen {
    bars: MultiProgress,
    spinners: HashMap<String, ProgressBar>,
    is_lent: bool,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        match format {
            Format::Json => Self::Json,
            Format::Text if std::io::stderr().is_terminal() && console::colors_enabled_stderr() => {
                Self::Live(Mutex::default())
            }
            Format::Text => Self::Plain,
        }
    }

    pub fn report(&self, event: Event) {
        match self {
            Self::Json if matches!(event, Event::Terminal { .. }) => {}
            Self::Json => output::during_work(output::json_line(&event)),
            Self::Plain => describe(&event).into_iter().for_each(tell),
            Self::Live(screen) => screen.lock().unwrap_or_else(PoisonError::into_inner).show(&event),
        }
    }

    /// Reports the summary. A failed host makes the command fail.
    pub fn conclude(&self, outcomes: &[Outcome]) -> Result<()> {
        self.report(Event::Summary { hosts: outcomes });
        events::verdict(outcomes)
    }
}

impl Screen {
    fn show(&mut self, event: &Event) {
        match *event {
            Event::Terminal { is_lent } => self.is_lent = is_lent,
            Event::Host { host, step, status: Status::Running, detail } if !self.is_lent => {
                let spinner = self.spinners.entry(host.to_owned()).or_insert_with(|| self.bars.add(spinner()));
                return spinner.set_message(safe(&format!("{host}: {step} {detail}")));
            }
            Event::Host { host, .. } => {
                if let Some(spinner) = self.spinners.remove(host) {
                    spinner.finish_and_clear();
                    self.bars.remove(&spinner);
                }
            }
            _ => {}
        }
        self.bars.suspend(|| describe(event).into_iter().for_each(tell));
    }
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
        Event::Plan { hosts: [], .. } => vec!["No host comes, changes or goes.".to_owned()],
        Event::Plan { hosts, .. } => ["Hosts:".to_owned()].into_iter().chain(hosts.iter().map(change)).collect(),
        Event::Applied | Event::Terminal { .. } => Vec::new(),
        Event::Host { host, step, status, detail } => vec![line(*status, host, step, detail)],
        Event::Output { host, step, line } => {
            vec![format!(
                "{} {}",
                style(format!("{} |", host.unwrap_or(step))).dim().for_stderr(),
                safe_with_colours(line)
            )]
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
