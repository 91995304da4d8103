//! One Ruby process that keeps Puppet loaded, and talks to us in lines of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, error, json};
use tfleet_config::Project;
use tfleet_process as process;
use tfleet_process::Job;

use super::Compiled;
use super::node::Node;
use crate::exports::Query;

const INSTALL_PUPPET: &str = "install Puppet 7 or later, or OpenVox";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    Ready(BTreeMap<String, PathBuf>),
    Search(Query),
    Query(Value),
    Secrets(Vec<String>),
    Compiled(Compiled),
    Failed(String),
}

/// What a compilation asks about other nodes.
pub enum Question {
    Collector(Query),
    /// The argument of `puppetdb_query`.
    Query(Value),
}

pub struct Worker {
    /// Each module's folder.
    pub modules: BTreeMap<String, PathBuf>,
    /// What its compilations got from Hiera's backends for secrets.
    pub secrets: BTreeSet<String>,
    child: Child,
    input: ChildStdin,
    output: Receiver<String>,
    log: PathBuf,
    timeout: Duration,
    /// For the start, and then for each compilation.
    deadline: Instant,
}

impl Worker {
    pub fn start(project: &Project, scratch: &Path, arguments: &str, number: usize) -> Result<Self> {
        let log = scratch.join(format!("{number}.log"));
        let mut command = Command::new(ruby(project));
        command
            .arg("-EUTF-8")
            .arg(scratch.join("compiler.rb"))
            .arg(arguments)
            .current_dir(project.dir());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs_err::File::create(&log)?.into_parts().0);
        process::log_start(&command, &[]);
        let mut child = process::spawn(&mut command).map_err(|error| error.hint(INSTALL_PUPPET))?;
        let timeout = project.settings().puppet.timeout();
        let mut worker = Self {
            modules: BTreeMap::new(),
            secrets: BTreeSet::new(),
            input: child.stdin.take().expect("it is piped"),
            output: lines_of(child.stdout.take().expect("it is piped")),
            child,
            log,
            timeout,
            deadline: Instant::now() + timeout,
        };
        let Message::Ready(modules) = worker.receive()? else {
            return Err(worker.stopped());
        };
        worker.modules = modules;
        Ok(worker)
    }

    /// The inner error is Puppet's own message.
    pub fn compile(
        &mut self,
        node: &Node,
        mut answer: impl FnMut(Question) -> Value,
    ) -> Result<Result<Compiled, String>> {
        self.deadline = Instant::now() + self.timeout;
        self.send(node)?;
        loop {
            match self.receive()? {
                Message::Search(query) => self.send(&answer(Question::Collector(query)))?,
                Message::Query(query) => self.send(&answer(Question::Query(query)))?,
                Message::Secrets(secrets) => self.secrets.extend(secrets),
                Message::Compiled(compiled) => return Ok(Ok(compiled)),
                Message::Failed(reason) => return Ok(Err(reason)),
                Message::Ready(_) => return Err(self.stopped()),
            }
        }
    }

    fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.input
            .write_all(line.as_bytes())
            .map_err(|error| self.stopped().caused_by(error))
    }

    fn receive(&mut self) -> Result<Message> {
        loop {
            process::stop_if_interrupted()?;
            if Instant::now() > self.deadline {
                bail!("Puppet gave no answer within {}", humantime::format_duration(self.timeout);
                    "look for a function that hangs, or raise `timeout` under [puppet]");
            }
            match self.output.recv_timeout(process::TICK) {
                Ok(line) => return json::parse(&line),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(self.stopped()),
            }
        }
    }

    fn stopped(&self) -> Error {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let said = log
            .lines()
            .rfind(|line| !line.trim_start().starts_with("from "))
            .unwrap_or("it said nothing");
        error!("Puppet stopped: {said}";
            "tfleet needs a Ruby that can load Puppet 7 or later; `ruby` under [puppet] names one")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Read on a thread of their own, so that the wait for one can have a deadline.
fn lines_of(output: ChildStdout) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(output).lines().map_while(Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
    });
    lines
}

pub fn puppet_version(project: &Project) -> Result<String> {
    let mut command = Command::new(ruby(project));
    command.args(["-rpuppet/version", "-e", "puts Puppet.version"]);
    let finished = Job::new(command)
        .timeout(project.settings().puppet.timeout())
        .run()
        .map_err(|error| error.hint(INSTALL_PUPPET))?;
    if !finished.success() {
        bail!("`{}` cannot load Puppet ({})", ruby(project).display(), finished.ending(); "{INSTALL_PUPPET}");
    }
    Ok(String::from_utf8_lossy(&finished.stdout).trim().to_owned())
}

fn ruby(project: &Project) -> PathBuf {
    let bundled = Path::new("/opt/puppetlabs/puppet/bin/ruby");
    match &project.settings().puppet.ruby {
        Some(named) => project.program(named),
        None if bundled.exists() => bundled.to_owned(),
        None => "ruby".into(),
    }
}
