//! Writes a run's events to its log.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Mutex;

use serde::Serialize;
use tfleet_base::clock::Moment;
use tfleet_base::error::{At, Result};
use tfleet_base::limits;
use tfleet_base::parallel::lock;
use tfleet_base::wording::first_few;
use tfleet_config::Project;
use tfleet_model::outcome::Status;
use tfleet_tools::tool;
use tfleet_tools::tool::events::Event;

use super::diffs::Diffs;
use super::{Heading, Line, LineKind, VERSION, file_name, ids};
use crate::receipt::operator;

impl Line {
    fn new(kind: LineKind, host: Option<&str>, step: Option<&str>, text: impl Into<String>) -> Self {
        Self {
            time: Moment::now(),
            kind,
            host: host.map(str::to_owned),
            step: step.map(str::to_owned),
            status: None,
            text: text.into(),
        }
    }
}

/// The file is made with the first event, so that a mistyped command pushes no real run out.
pub struct RunLog<'a> {
    project: &'a Project,
    command: &'a str,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    has_started: bool,
    /// `None` after a failure. A full disk must not stop a rollout half way.
    file: Option<File>,
    output_bytes: usize,
    diffs: Diffs,
    /// The last status of each host that is being worked on, so that retries do not repeat it.
    running: HashMap<String, (String, String)>,
    tally: Option<String>,
}

impl<'a> RunLog<'a> {
    pub fn new(project: &'a Project, command: &'a str) -> Self {
        Self {
            project,
            command,
            writer: Mutex::default(),
        }
    }

    pub fn record(&self, event: &Event) {
        let mut writer = lock(&self.writer);
        if !writer.has_started {
            writer.has_started = true;
            writer.file = self
                .create()
                .inspect_err(|error| log::warn!("this run has no log: {error}"))
                .ok();
        }
        for line in writer.lines_of(event) {
            self.keep(&mut writer, line);
        }
    }

    pub fn end(&self, result: &Result<()>) {
        let mut writer = lock(&self.writer);
        let tally = writer.tally.take();
        let (status, text) = match result {
            Ok(()) => (Status::Ok, tally.unwrap_or_else(|| "done".to_owned())),
            Err(error) => (Status::Failed, error.message.clone()),
        };
        let line = Line {
            status: Some(status),
            ..Line::new(LineKind::End, None, None, text)
        };
        self.keep(&mut writer, line);
    }

    /// Under `--show-sensitive` no text is masked, so the log keeps only our own notes and how each step ended.
    fn keep(&self, writer: &mut Writer, mut line: Line) {
        if self.project.flags().show_sensitive {
            match line.kind {
                LineKind::Note => {}
                LineKind::Status | LineKind::End => line.text.clear(),
                LineKind::Output | LineKind::Task => return,
            }
        }
        writer.write(&line);
    }

    fn create(&self) -> Result<File> {
        let earlier = ids(self.project)?;
        let mut options = File::options();
        options.append(true).create_new(true).mode(0o600);
        let mut id = earlier.last().map_or(1, |last| last.saturating_add(1));
        let mut file = loop {
            let path = self.project.private_for_writing(&file_name(id))?;
            match options.open(&path) {
                // Another command has just started.
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists && id < u64::MAX => id += 1,
                opened => break opened.at(path.display())?,
            }
        };
        let heading = Heading {
            version: VERSION,
            time: Moment::now(),
            command: self.command.to_owned(),
            by: operator(),
        };
        write_line(&mut file, &heading)?;
        for old in earlier.iter().rev().skip(limits::LOGGED_RUNS - 1) {
            // Another command may have removed it first.
            let _ = std::fs::remove_file(self.project.private(&file_name(*old)));
        }
        Ok(file)
    }
}

impl Writer {
    fn lines_of(&mut self, event: &Event) -> Vec<Line> {
        let note = |host, text: String| Line::new(LineKind::Note, host, None, text);
        match *event {
            Event::Plan { hosts, site, .. } => {
                let mut lines = vec![note(None, format!("planned in {site}"))];
                for change in hosts {
                    let action = change.action.name();
                    lines.push(note(Some(change.host), format!("the plan will {action} it")));
                }
                lines
            }
            Event::Schedule(schedule) => {
                let lines = schedule.batches.iter().zip(1..);
                lines
                    .map(|(hosts, number)| note(None, format!("batch {number} will be {}", hosts.join(", "))))
                    .collect()
            }
            Event::Applied => vec![note(None, "the plan is applied".to_owned())],
            Event::Batch { number, batches, hosts } => {
                vec![note(None, format!("batch {number} of {batches}: {}", first_few(hosts)))]
            }
            Event::Host {
                host,
                step,
                status,
                detail,
                ..
            } => {
                if self.is_repeated(host, step, status, detail) {
                    return Vec::new();
                }
                vec![Line {
                    status: Some(status),
                    ..Line::new(LineKind::Status, Some(host), Some(step), detail)
                }]
            }
            Event::Output {
                kind: tool::LineKind::Contents,
                ..
            } => Vec::new(),
            Event::Output { host, step, line, .. } => self.printed(Line::new(LineKind::Output, host, Some(step), line)),
            Event::Task { time, host, step, text } => self.printed(Line {
                time,
                ..Line::new(LineKind::Task, Some(host), Some(step), text)
            }),
            Event::Summary { hosts } => {
                self.tally = Some(tfleet_model::outcome::tally(hosts));
                Vec::new()
            }
            Event::Terraform { line, .. } if !line.trim().is_empty() => {
                self.printed(Line::new(LineKind::Output, None, Some("terraform"), line))
            }
            _ => Vec::new(),
        }
    }

    fn is_repeated(&mut self, host: &str, step: &str, status: Status, detail: &str) -> bool {
        if status != Status::Running {
            self.running.remove(host);
            return false;
        }
        if let Some((last_step, last_detail)) = self.running.get(host)
            && last_step == step
            && (detail.is_empty() || last_detail == detail)
        {
            return true;
        }
        self.running
            .insert(host.to_owned(), (step.to_owned(), detail.to_owned()));
        false
    }

    /// What the log keeps of a program's output.
    fn printed(&mut self, mut line: Line) -> Vec<Line> {
        /// About what a line takes besides its text.
        const OVERHEAD: usize = 100;
        if self.output_bytes > limits::LOGGED_OUTPUT_BYTES {
            return Vec::new();
        }
        let Some(text) = self.diffs.remove_from(line.host.as_deref(), &line.text) else {
            return Vec::new();
        };
        line.text = text;
        self.output_bytes += line.text.len() + OVERHEAD;
        if self.output_bytes > limits::LOGGED_OUTPUT_BYTES {
            let text = "the log is full; from here on it has the results, and not what programs print";
            return vec![Line::new(LineKind::Note, None, None, text)];
        }
        vec![line]
    }

    fn write(&mut self, line: &Line) {
        if let Some(file) = &mut self.file
            && let Err(error) = write_line(file, line)
        {
            log::warn!("the log of this run ends here: {error}");
            self.file = None;
        }
    }
}

/// In one write and at once, so that a kill loses nothing and `logs` can follow a run.
fn write_line(file: &mut File, value: &impl Serialize) -> Result<()> {
    Ok(file.write_all((serde_json::to_string(value)? + "\n").as_bytes())?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tfleet_tools::tool::code::testing::project;

    use super::*;
    use crate::run_log::LoggedRun;

    fn output(line: &str) -> Event<'_> {
        Event::Output {
            host: Some("web"),
            step: "run",
            line,
            kind: tool::LineKind::Output,
        }
    }

    #[test]
    fn only_the_newest_runs_are_kept_and_a_run_without_events_leaves_none() {
        let (_dir, project) = project(&[]);
        for _ in 0..limits::LOGGED_RUNS + 2 {
            RunLog::new(&project, "run").record(&Event::Started);
            RunLog::new(&project, "run").end(&Ok(()));
        }
        assert_eq!(
            ids(&project).unwrap(),
            Vec::from_iter(3..=limits::LOGGED_RUNS as u64 + 2)
        );
    }

    #[test]
    fn a_full_log_still_says_how_the_run_ended() {
        let (_dir, project) = project(&[]);
        let log = RunLog::new(&project, "run");
        let line = "x".repeat(limits::LOGGED_OUTPUT_BYTES / 2);
        for _ in 0..3 {
            log.record(&output(&line));
        }
        log.end(&Ok(()));
        let run = LoggedRun::read(&project, 1).unwrap();
        let kinds: Vec<LineKind> = run.lines.iter().map(|line| line.kind).collect();
        assert_eq!(kinds, [LineKind::Output, LineKind::Note, LineKind::End]);
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_log_that_is_cut_anywhere_gives_its_whole_lines(texts in prop::collection::vec("(?s).*", 1..5), cut in 0..80_usize) {
            let (_dir, project) = project(&[]);
            let log = RunLog::new(&project, "run");
            for text in &texts {
                log.record(&output(text));
            }
            log.end(&Ok(()));
            let stored = std::fs::read_to_string(project.private(&file_name(1))).unwrap();
            let end = stored.trim_end().rfind('\n').unwrap() + 1;
            let run = LoggedRun::parse(1, &stored[..(end + cut).min(stored.len() - 2)]).unwrap();
            prop_assert_eq!(Vec::from_iter(run.lines.into_iter().map(|line| line.text)), texts);
        }
    }
}
