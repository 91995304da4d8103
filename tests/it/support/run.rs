//! What a command printed and how it ended, and the ways to check that.

use std::fmt;
use std::process::Output;

use serde_json::Value;
use snapbox::IntoData;

use super::snapshot;

pub struct Run {
    pub(super) line: String,
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn of(line: &str, output: Output) -> Self {
        Self {
            line: line.to_owned(),
            code: output.status.code(),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            // Only a busy machine is slow enough for these.
            err: String::from_utf8_lossy(&output.stderr)
                .split_inclusive('\n')
                .filter(|line| !line.contains("still at work: "))
                .collect(),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Exit 2 with nothing on stdout, where a tool might find an empty fleet.
    #[track_caller]
    pub fn refused(self) -> Self {
        assert_eq!(self.out, "", "{self}");
        self.exits(2)
    }

    /// Compares the exit status, stdout and stderr with a snapshot.
    #[track_caller]
    pub fn shows(self, expected: impl IntoData) -> Self {
        snapshot::assert_matches(self.transcript().trim_end(), expected);
        self
    }

    /// The exit status, and then each stream that is not empty.
    pub fn transcript(&self) -> String {
        let mut transcript = match self.code {
            Some(code) => format!("exit {code}\n"),
            None => "ended by a signal\n".to_owned(),
        };
        for (name, text) in [("stdout", &self.out), ("stderr", &self.err)] {
            if !text.is_empty() {
                transcript += &format!("--- {name}\n{}\n", text.strip_suffix('\n').unwrap_or(text));
            }
        }
        transcript
    }

    /// For text that must be absent even where a snapshot leaves lines out, such as a secret.
    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.out.contains(text) && !self.err.contains(text),
            "`{text}` shows in {self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    /// Each host's line of the summary, with single spaces.
    #[track_caller]
    pub fn summary(&self) -> Vec<String> {
        let Some((_, summary)) = self.err.split_once("Summary: ") else {
            panic!("no summary in {self}");
        };
        let after_hosts = ["error: ", "note: `tfleet logs", "debug: "];
        let is_of_host = |line: &&str| !after_hosts.iter().any(|start| line.starts_with(start));
        let host_lines = summary.lines().skip(1).take_while(is_of_host);
        host_lines.map(with_single_spaces).collect()
    }

    /// The hosts of each batch that the log announces.
    pub fn batches(&self) -> Vec<String> {
        let announced = self
            .err
            .lines()
            .filter_map(|line| line.strip_prefix("Batch ")?.split_once(": "));
        announced.map(|(_, hosts)| hosts.to_owned()).collect()
    }

    pub fn words(&self) -> String {
        with_single_spaces(&self.out)
    }
}

fn with_single_spaces(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { line, code, out, err } = self;
        // The cause of a failure stands at the end.
        let err = &err[err.ceil_char_boundary(err.len().saturating_sub(5000))..];
        write!(
            f,
            "`{line:.300}`, exit {code:?}\n--- stdout\n{out:.5000}\n--- stderr\n{err}"
        )
    }
}
