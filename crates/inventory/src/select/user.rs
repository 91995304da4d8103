//! Matchers that `tfleet.toml` names: a program, or a Python file written for Salt.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tfleet_base::bail;
use tfleet_base::error::{At, Error, Result};
use tfleet_config::{ProjectDir, settings};
use tfleet_model::fleet::{Secrets, describe};
use tfleet_process::Job;

use super::evaluation::Matcher;
use super::target::{Selection, Target};
use super::{Evaluation, Reading};
use crate::select::user::settings::MatcherEntry;

const SALT_ADAPTER: &str = include_str!("../../../../adapters/salt_matcher.py");

pub struct UserMatcher {
    name: String,
    /// The command or the file, as the user wrote it.
    pub shown: String,
    /// `None` is Salt's Python, which is looked for only when it is needed.
    program: Option<PathBuf>,
    arguments: Vec<OsString>,
    dir: PathBuf,
    timeout: Duration,
}

impl UserMatcher {
    pub fn new(project: &ProjectDir, name: &str, settings: &MatcherEntry) -> Result<Self> {
        let mut matcher = Self {
            name: name.to_owned(),
            shown: String::new(),
            program: None,
            arguments: Vec::new(),
            dir: project.dir().to_owned(),
            timeout: settings.timeout(),
        };
        match (&settings.python, settings.command.as_slice()) {
            (Some(file), []) => {
                matcher.shown = file.clone();
                matcher.program = settings.interpreter.as_ref().map(|python| project.program(python));
                matcher.arguments = vec!["-c".into(), SALT_ADAPTER.into(), project.absolute(file).into()];
            }
            (None, [program, arguments @ ..]) => {
                matcher.shown = settings.command.join(" ");
                matcher.program = Some(project.program(program));
                matcher.arguments = arguments.iter().map(OsString::from).collect();
            }
            _ => bail!("a matcher needs exactly one of `command` and `python`"; "give one"),
        }
        Ok(matcher)
    }

    fn run(&self, target: Target, scope: &Evaluation) -> Result<Selection> {
        let fleet = scope.fleet;
        let hosts: Vec<_> = fleet
            .sorted()
            .into_iter()
            .map(|host| describe::host(fleet, host, Secrets::Shown))
            .collect();
        let request = json!({"expression": target.expression, "delimiter": target.delimiter, "hosts": hosts});
        let mut command = Command::new(
            self.program
                .clone()
                .or_else(salt_python)
                .unwrap_or_else(|| "python3".into()),
        );
        command.args(&self.arguments).current_dir(&self.dir);
        let finished = Job::new(command)
            .hiding_arguments(|_| true)
            .input(request.to_string())
            .timeout(self.timeout)
            .run()?;
        if finished.timed_out() {
            bail!("it timed out after {}", humantime::format_duration(self.timeout); "fix it, or raise its `timeout`");
        }
        if !finished.success() {
            bail!("it failed with {}", fleet.redactor().text(&finished.failure_reason());
                "fix it; to match nothing, print []");
        }
        let Ok(names) = serde_json::from_slice::<Vec<String>>(&finished.stdout) else {
            bail!("it did not print a JSON list of names"; r#"print ["web1", "web2"], or [] for none"#);
        };
        let mut selection = scope.nobody();
        for name in names {
            let Some(index) = fleet.hosts.get_index_of(name.as_str()) else {
                let error = Error::unknown("host", &name, fleet.host_names());
                return Err(error.at("it named a host that is not in the fleet"));
            };
            selection.insert(index);
        }
        Ok(selection)
    }
}

impl Matcher for UserMatcher {
    fn readings(&self, _: Target) -> Vec<Reading> {
        vec![
            Reading::Address,
            Reading::Fact(None),
            Reading::Group(None),
            Reading::Var(None),
        ]
    }

    fn select(&self, target: Target, scope: &Evaluation, _: &Selection) -> Result<Selection> {
        if scope.fleet.hosts.is_empty() {
            return Ok(scope.nobody());
        }
        self.run(target, scope)
            .at(format_args!("matcher `{}` ({})", self.name, self.shown))
    }
}

/// The interpreter on the first line of `salt-ssh`. Existing matchers import Salt, and that one has it.
fn salt_python() -> Option<PathBuf> {
    const LONGEST_LINE: u64 = 1024;
    let script = std::fs::File::open(which::which("salt-ssh").ok()?).ok()?;
    let mut line = String::new();
    BufReader::new(script.take(LONGEST_LINE)).read_line(&mut line).ok()?;
    let program = PathBuf::from(line.strip_prefix("#!")?.split_whitespace().next()?);
    let is_python = program.file_name()?.to_str()?.starts_with("python");
    is_python.then_some(program)
}
