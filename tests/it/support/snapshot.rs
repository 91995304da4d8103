//! Compares output with a snapshot, line by line and in order.
//!
//! In a snapshot, a line of `...` stands for any lines, and `[..]` for any text within a line. `SNAPSHOTS=overwrite`
//! rewrites the snapshots that differ.

use regex::Regex;
use snapbox::{Assert, Data, IntoData, Redactions};

use super::{Run, repository};

#[track_caller]
pub fn assert_matches(actual: &str, expected: impl IntoData) {
    comparison().action_env("SNAPSHOTS").eq(actual, expected);
}

pub fn comparison() -> Assert {
    Assert::new()
        .normalize_paths(false)
        .redact_with(what_differs_between_runs())
}

fn what_differs_between_runs() -> Redactions {
    let sandbox = regex::escape(&std::env::temp_dir().join("tf").display().to_string()) + "[[:alnum:]]{6}";
    let mut redactions = Redactions::new();
    redactions.insert("[REPOSITORY]", repository().to_owned()).unwrap();
    for (placeholder, pattern) in [
        ("[SANDBOX]", sandbox.as_str()),
        ("[PORT]", r"127\.0\.0\.\d+(\]?:| port )(?<redacted>\d{5})"),
        ("[TIME]", r"(took|after|from) (?<redacted>[\d.]+ m?s|\d+m?s ago)"),
    ] {
        redactions.insert(placeholder, Regex::new(pattern).unwrap()).unwrap();
    }
    redactions
}

/// The runs of a table of cases, which share one snapshot in `tests/snapshots`.
#[derive(Default)]
pub struct Cases {
    transcripts: Vec<String>,
}

impl Cases {
    pub fn add(&mut self, name: impl std::fmt::Display, run: Run) {
        self.transcripts.push(format!("=== {name}\n{}", run.transcript()));
    }

    #[track_caller]
    pub fn show(self, snapshot: &str) {
        let file = repository().join(format!("tests/snapshots/{snapshot}.txt"));
        assert_matches(&self.transcripts.join("\n"), Data::read_from(&file, None));
    }
}
