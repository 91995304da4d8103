//! The lines that stay on the screen. Each host's result is given once, in the summary.

use std::collections::HashMap;
use std::time::Duration;

use console::style;
use tfleet_base::clock::in_seconds;
use tfleet_base::wording::{count, first_few, one_line};
use tfleet_model::outcome::{HostResult, Outcome, Status};
use tfleet_tools::tool::LineKind;
use tfleet_tools::tool::events::{Event, Waited};

use crate::cli::diff;
use crate::cli::output::{safe, safe_with_colours, tell};
use crate::steps::step::WAIT_STEP;

/// Where there are no live lines, a host that waits for one and the same reason says so this often.
const SECONDS_BETWEEN_REMINDERS: u64 = 30;

pub struct Text {
    has_live_lines: bool,
    /// What each waiting host last said, and after how many seconds.
    reminders: HashMap<String, (String, u64)>,
    /// Those that have failed since the last heading, which the next one therefore lacks.
    dropped: Vec<String>,
}

impl Text {
    pub fn new(has_live_lines: bool) -> Self {
        Self {
            has_live_lines,
            reminders: HashMap::new(),
            dropped: Vec::new(),
        }
    }

    pub fn show(&mut self, event: &Event) {
        match *event {
            Event::Plan { diff, .. } => {
                tell(diff::text(diff, console::colors_enabled_stderr()).join("\n"));
            }
            Event::Schedule(schedule) => tell(diff::schedule(schedule).join("\n")),
            Event::Batch { number, batches, hosts } => {
                self.tell_dropped();
                tell(format_args!("\n{}", batch_heading(number, batches, hosts)));
            }
            Event::Step { step, hosts } => {
                self.tell_dropped();
                self.reminders.clear();
                tell(step_heading(step, hosts));
            }
            Event::Host {
                host,
                step,
                detail,
                waited: Some(waited),
                ..
            } if !self.has_live_lines => {
                self.remind(host, step, detail, waited);
            }
            Event::Host {
                host,
                status: Status::Failed,
                ..
            } => self.dropped.push(host.to_owned()),
            // A log of the terminal may be read by a program that looks for the tool's own recap.
            Event::Output {
                kind: LineKind::Recap, ..
            } if self.has_live_lines => {}
            Event::Output { host, step, line, .. } => {
                let speaker = style(format!("{} |", safe(host.unwrap_or(step)))).dim().for_stderr();
                tell(format_args!("{speaker} {}", safe_with_colours(line)));
            }
            Event::Summary { hosts } => {
                tell(format_args!("\nSummary: {}", tfleet_model::outcome::tally(hosts)));
                for result in hosts {
                    tell(result_line(result));
                }
            }
            _ => {}
        }
    }

    fn tell_dropped(&mut self) {
        if self.dropped.is_empty() {
            return;
        }
        self.dropped.sort_unstable();
        let names = first_few(&self.dropped.iter().map(String::as_str).collect::<Vec<_>>());
        tell(
            style(format!("    going on without {}; the summary says why", safe(&names)))
                .red()
                .for_stderr(),
        );
        self.dropped.clear();
    }

    fn remind(&mut self, host: &str, step: &str, reason: &str, waited: Waited) {
        if let Some((last_reason, then)) = self.reminders.get(host)
            && last_reason == reason
            && waited.waited_seconds < then + SECONDS_BETWEEN_REMINDERS
        {
            return;
        }
        self.reminders
            .insert(host.to_owned(), (reason.to_owned(), waited.waited_seconds));
        let [waited, limit] = [waited.waited_seconds, waited.limit_seconds]
            .map(Duration::from_secs)
            .map(in_seconds);
        let text = format!("{host}: {step}, {waited} of {limit}: {}", one_line(reason));
        tell(format_args!("{} {}", mark(Status::Running), safe(&text)));
    }
}

pub fn batch_heading(number: usize, batches: usize, hosts: &[&str]) -> String {
    let heading = format!("Batch {number} of {batches}: {}", safe(&first_few(hosts)));
    style(heading).bold().for_stderr().to_string()
}

pub fn step_heading(step: &str, hosts: &[&str]) -> String {
    let subject = match hosts {
        [host] => (*host).to_owned(),
        _ => count(hosts.len(), "host"),
    };
    style(safe(&format!("==> {step} ({subject})")))
        .bold()
        .for_stderr()
        .to_string()
}

fn mark(status: Status) -> String {
    let styled = match status {
        Status::Running => style("...   ").dim(),
        Status::Ok => style("ok    ").green(),
        Status::Failed => style("FAILED").red().bold(),
        Status::Skipped => style("skip  ").yellow(),
    };
    styled.for_stderr().to_string()
}

/// A failure stands alone. Otherwise each step has its say, but for a wait that only let the others start.
fn result_line(result: &HostResult) -> String {
    let mut shown: Vec<&Outcome> = result.steps.iter().collect();
    if result.last.has_failed() {
        shown = vec![&result.last];
    } else if shown.len() > 1 {
        shown.retain(|outcome| outcome.step != WAIT_STEP || outcome.status != Status::Ok);
    }
    let steps: Vec<String> = shown.into_iter().map(describe).collect();
    let text = format!("{}: {}", result.last.host, steps.join("; "));
    format!("{} {}", mark(result.last.status), safe(&text))
}

fn describe(outcome: &Outcome) -> String {
    match one_line(&outcome.detail).as_str() {
        "" => outcome.step.clone(),
        detail => format!("{}: {detail}", outcome.step),
    }
}
