//! The three views of a long command's events: live lines on a terminal, plain lines in a log, and JSON.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::Duration;

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output;
use super::output::{Format, safe, safe_with_colours, tell};
use crate::base::error::Result;
use crate::base::parallel::lock;
use crate::tool::events;
use crate::tool::events::{Event, HostAction, HostChange, Outcome, Status};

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
            Format::Text if can_draw() => Self::Live(Mutex::default()),
            Format::Text => Self::Plain,
        }
    }

    pub fn report(&self, event: Event) {
        match self {
            Self::Json if matches!(event, Event::Terminal { .. }) => {}
            Self::Json => output::during_work(output::json_line(&event)),
            Self::Plain => tell_lines(&event),
            Self::Live(screen) => lock(screen).show(&event),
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
            Event::Host {
                host,
                step,
                status: Status::Running,
                detail,
            } if !self.is_lent => {
                let spinner = self
                    .spinners
                    .entry(host.to_owned())
                    .or_insert_with(|| self.bars.add(spinner()));
                spinner.set_message(safe(&format!("{host}: {step} {detail}")));
                return;
            }
            Event::Host { host, .. } => {
                if let Some(spinner) = self.spinners.remove(host) {
                    spinner.finish_and_clear();
                    self.bars.remove(&spinner);
                }
            }
            _ => {}
        }
        self.bars.suspend(|| tell_lines(event));
    }
}

/// Spinners need a terminal, and the lines of `-v` would tear them up.
fn can_draw() -> bool {
    std::io::stderr().is_terminal() && console::colors_enabled_stderr() && !log::log_enabled!(log::Level::Debug)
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

fn tell_lines(event: &Event) {
    match event {
        Event::Plan { hosts: [], .. } => tell("No host comes, changes or goes."),
        Event::Plan { hosts, .. } => {
            tell("Hosts:");
            for host in *hosts {
                tell(change(host));
            }
        }
        Event::Applied | Event::Terminal { .. } => {}
        Event::Host {
            host,
            step,
            status,
            detail,
        } => tell(host_line(*status, host, step, detail)),
        Event::Output { host, step, line } => {
            let speaker = style(format!("{} |", host.unwrap_or(step))).dim().for_stderr();
            tell(format_args!("{speaker} {}", safe_with_colours(line)));
        }
        Event::Summary { hosts } => {
            tell(format_args!("\n{}", summary_heading(hosts)));
            for outcome in *hosts {
                tell(host_line(outcome.status, &outcome.host, &outcome.step, &outcome.detail));
            }
        }
    }
}

pub fn summary_heading(outcomes: &[Outcome]) -> String {
    let failed = outcomes.iter().filter(|outcome| outcome.has_failed()).count();
    format!("Summary: {} ok, {failed} failed", outcomes.len() - failed)
}

fn host_line(status: Status, host: &str, step: &str, detail: &str) -> String {
    let text = format!("{host}: {step}: {detail}");
    format!("{} {}", mark(status), safe(text.trim_end_matches([':', ' '])))
}

fn change(change: &HostChange) -> String {
    let action = match change.action {
        HostAction::Create => style("  + create ").green(),
        HostAction::Change => style("  ~ change ").yellow(),
        HostAction::Replace => style("-/+ replace").red(),
        HostAction::Destroy => style("  - destroy").red(),
    };
    format!("{} {}", action.for_stderr(), safe(&change.host))
}
