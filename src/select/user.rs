//! Matchers that `tfleet.toml` names: a program, or a Python file written for Salt.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::{Aspects, Matcher, Scope, Selection, Target};
use crate::base::error::{At, Error, Result, bail, error};
use crate::base::process::Job;
use crate::config::{Project, settings};
use crate::render::describe;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const SALT_ADAPTER: &str = include_str!("../../adapters/salt_matcher.py");

pub struct Program {
    name: String,
    /// The command or the file, as the user wrote it.
    pub shown: String,
    /// `None` is Salt's Python, which is looked for only when it is needed.
    program: Option<PathBuf>,
    arguments: Vec<OsString>,
    dir: PathBuf,
    timeout: Duration,
}

impl Program {
    pub fn new(project: &Project, name: &str, settings: &settings::Matcher) -> Result<Self> {
        let (shown, program, arguments) = match (&settings.python, settings.command.as_slice()) {
            (Some(file), []) => {
                let arguments = vec!["-c".into(), SALT_ADAPTER.into(), project.absolute(file).into()];
                (file.clone(), settings.interpreter.as_ref(), arguments)
            }
            (None, [program, arguments @ ..]) => {
                (settings.command.join(" "), Some(program), arguments.iter().map(Into::into).collect())
            }
            _ => bail!("a matcher needs exactly one of `command` and `python`"; "give one"),
        };
        let program = program.map(|program| project.program(program));
        let timeout = settings.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0);
        Ok(Self { name: name.to_owned(), shown, program, arguments, dir: project.dir.clone(), timeout })
    }

    fn run(&self, target: Target, scope: &Scope) -> Result<Selection> {
        let fleet = scope.fleet;
        let hosts: Vec<_> = fleet.sorted().into_iter().map(|host| describe::host(fleet, host, true)).collect();
        let request = json!({"expression": target.expression, "delimiter": target.delimiter, "hosts": hosts});
        let mut command = Command::new(self.program.clone().or_else(salt_python).unwrap_or_else(|| "python3".into()));
        command.args(&self.arguments).current_dir(&self.dir);
        let finished = Job::new(command).input(request.to_string()).timeout(self.timeout).run()?;
        if finished.status.is_none() {
            bail!("it timed out after {}", humantime::format_duration(self.timeout); "mend it, or raise its `timeout`");
        }
        if !finished.success() {
            bail!("it failed with {}", fleet.redactor().text(&finished.failure_reason());
                "mend it; to match nothing, print []");
        }
        let names: Vec<String> = serde_json::from_slice(&finished.stdout).map_err(
            |_| error!("it did not print a JSON list of names"; r#"print ["web1", "web2"], or [] for none"#),
        )?;
        let mut selection = vec![false; fleet.hosts.len()];
        for name in names {
            let unknown = || Error::unknown("host", &name, fleet.hosts.keys().map(|name| &**name));
            let index = fleet.hosts.get_index_of(name.as_str()).ok_or_else(unknown);
            selection[index.at("it named a host that is not in the fleet")?] = true;
        }
        Ok(selection)
    }
}

impl Matcher for Program {
    fn aspects(&self) -> Aspects {
        Aspects::ALL
    }

    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        if among.is_empty() {
            return Ok(Vec::new());
        }
        self.run(target, scope).at(format_args!("matcher `{}` ({})", self.name, self.shown))
    }
}

/// The interpreter on the first line of `salt-ssh`. Existing matchers import Salt, and that one has it.
fn salt_python() -> Option<PathBuf> {
    let mut line = String::new();
    BufReader::new(std::fs::File::open(which::which("salt-ssh").ok()?).ok()?.take(1024)).read_line(&mut line).ok()?;
    let program = line.strip_prefix("#!")?.split_whitespace().next()?;
    program.rsplit('/').next()?.starts_with("python").then(|| program.into())
}
