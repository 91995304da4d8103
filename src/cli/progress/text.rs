//! The lines that stay on the screen. Each host's result is given once, in the summary.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use console::style;
use tfleet_base::clock::in_seconds;
use tfleet_base::wording::{count, first_few, one_line};
use tfleet_model::outcome::{HostResult, Outcome, Status};
use tfleet_process::Prompt;
use tfleet_tools::tool::LineKind;
use tfleet_tools::tool::events::{Event, Waited};

use super::withheld::Withheld;
use crate::cli::diff;
use crate::cli::output::{safe, safe_with_colours, tell};
use crate::steps::step::WAIT_STEP;

/// Where there are no live lines, a host that waits for one and the same reason says so this often.
const SECONDS_BETWEEN_REMINDERS: u64 = 30;

/// Hosts mostly fail alike, so the last words of a few are enough.
const MOST_EXPLAINED: usize = 3;
/// Terraform's last line after an apply.
const APPLY_ENDINGS: [&str; 2] = ["Apply complete!", "Destroy complete!"];
/// Terraform says so of each batch of a rollout.
const WARNINGS_OF_TARGETS: [&str; 2] = ["Resource targeting is in effect", "Applied changes may be incomplete"];

pub struct Text {
    has_live_lines: bool,
    shows_output: bool,
    withheld: Withheld,
    /// How many failures have been shown with their last lines.
    explained: usize,
    /// The step that has printed a question. The rest of its output is shown.
    asking: Option<String>,
    terraform_warnings: HashSet<String>,
    /// What each waiting host last said, and after how many seconds.
    reminders: HashMap<String, (String, u64)>,
    /// Those that have failed since the last heading, which the next one therefore lacks.
    dropped: Vec<String>,
}

impl Text {
    pub fn new(has_live_lines: bool, shows_output: bool) -> Self {
        Self {
            has_live_lines,
            shows_output,
            withheld: Withheld::default(),
            explained: 0,
            asking: None,
            terraform_warnings: HashSet::new(),
            reminders: HashMap::new(),
            dropped: Vec::new(),
        }
    }

    pub fn show(&mut self, event: &Event) {
        match *event {
            Event::Terraform { line, is_error } => self.show_terraform(line, is_error),
            Event::Resources(lines) if !self.shows_output => {
                for line in lines {
                    tell(diff::resource_line(line));
                }
            }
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
                self.withheld.forget(step);
                if self.shows_output || !self.has_live_lines {
                    tell(step_heading(step, hosts));
                }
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
                step,
                status: Status::Failed,
                detail,
                ..
            } => {
                self.dropped.push(host.to_owned());
                self.explain(Some(host), step, detail);
            }
            Event::StepFailed { step } => self.explain(None, step, ""),
            Event::Prompt { step, prompt } => {
                self.asking = (prompt == Some(Prompt::InOutput)).then(|| step.to_owned());
                if self.asking.is_some() {
                    for line in self.withheld.take(None, step) {
                        tell_output(step, &line);
                    }
                }
            }
            // A log of the terminal may be read by a program that looks for the tool's own recap.
            Event::Output {
                kind: LineKind::Recap, ..
            } if self.has_live_lines => {}
            Event::Output { host, step, line, kind } => {
                // Someone has asked for contents, and the log does not keep them.
                if self.shows_output || kind == LineKind::Contents || self.asking.as_deref() == Some(step) {
                    tell_output(host.unwrap_or(step), line);
                } else {
                    self.withheld.add(host, step, line);
                }
            }
            Event::Summary { hosts } => {
                tell(format_args!("\nSummary: {}", tfleet_model::outcome::tally(hosts)));
                for result in hosts {
                    tell(result_line(result));
                }
                let has_more =
                    |result: &HostResult| result.last.has_failed() && self.withheld.has_had(&result.last.step);
                if hosts.iter().any(has_more) {
                    log::info!("`tfleet logs` shows all that the steps printed");
                }
            }
            _ => {}
        }
    }

    /// In brief, that is its errors, the title of each warning, and how an apply has ended.
    fn show_terraform(&mut self, line: &str, is_error: bool) {
        let plain = console::strip_ansi_codes(line);
        if self.shows_output || is_error {
            tell(safe_with_colours(line));
        } else if APPLY_ENDINGS.iter().any(|words| plain.starts_with(words)) {
            tell(safe(&plain));
        } else if let Some(title) = plain.trim_start_matches("│ ").strip_prefix("Warning: ")
            && !WARNINGS_OF_TARGETS.contains(&title)
            && self.terraform_warnings.insert(title.to_owned())
        {
            log::warn!("Terraform: {title}; `-v` shows the details");
        }
    }

    /// Shows the last lines of a step that has failed, unless its `detail` says as much.
    fn explain(&mut self, host: Option<&str>, step: &str, detail: &str) {
        let lines = self.withheld.take(host, step);
        if self.explained == MOST_EXPLAINED || lines.iter().all(|line| detail.contains(line.trim())) {
            return;
        }
        self.explained += 1;
        for line in lines {
            tell_output(host.unwrap_or(step), &line);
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

fn tell_output(speaker: &str, line: &str) {
    let speaker = style(format!("{} |", safe(speaker))).dim().for_stderr();
    tell(format_args!("{speaker} {}", safe_with_colours(line)));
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
