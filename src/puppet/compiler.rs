//! A few Ruby processes that keep Puppet loaded, each talking to us in lines of JSON.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::Facts;
use super::query::Query;
use crate::base::error::{At, Error, Result, bail, error};
use crate::base::files::FileMode;
use crate::base::parallel::in_parallel;
use crate::base::process::Job;
use crate::base::{files, json, process};
use crate::config::Project;
use crate::fleet::Export;

const INSTALL_PUPPET: &str = "install Puppet 7 or later, or OpenVox";
/// Where Puppet's and Debian's packages put modules.
const SYSTEM_MODULES: [&str; 4] = [
    "/etc/puppetlabs/code/modules",
    "/opt/puppetlabs/puppet/modules",
    "/etc/puppet/code/modules",
    "/usr/share/puppet/modules",
];
/// In the global layer, so that the fleet's vars win over the project's own data.
const HIERA: &str = "version: 5\nhierarchy:\n  - {name: tfleet, lookup_key: 'tfleet::vars'}\n";

#[derive(Serialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    pub facts: Facts,
    pub vars: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Compiled {
    /// Puppet's JSON, without virtual resources.
    pub catalog: Box<RawValue>,
    pub exported: Vec<Export>,
    pub collected: Vec<Collected>,
}

/// A collected resource as it stands in the catalog, after the id of the export that it came from.
/// A node's own export has no id.
#[derive(Deserialize)]
pub struct Collected(pub Option<usize>, pub Export);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    Ready(BTreeMap<String, PathBuf>),
    Search(Query),
    Compiled(Compiled),
    Failed(String),
}

pub struct Compilers {
    idle: Mutex<Vec<Worker>>,
    pub count: usize,
    /// Each module's folder.
    pub modules: BTreeMap<String, PathBuf>,
    _scratch: TempDir,
}

struct Worker {
    child: Child,
    input: ChildStdin,
    output: Receiver<String>,
    log: PathBuf,
    timeout: Duration,
    /// For the start, and then for each compilation.
    deadline: Instant,
}

impl Compilers {
    /// Starts enough workers for `nodes` nodes. Puppet's own folders are replaced by temporary ones.
    pub fn start(project: &Project, nodes: usize) -> Result<Self> {
        let settings = &project.settings().puppet;
        refuse_without_manifests(project)?;
        let hiera = settings.hiera.as_ref().map(|file| fs_err::canonicalize(project.absolute(file))).transpose()?;
        let scratch = tempfile::Builder::new().prefix("tfleet-puppet").tempdir()?;
        for (name, content) in [
            ("compiler.rb", include_str!("../../adapters/puppet/compiler.rb")),
            ("modules/tfleet/lib/puppet/functions/tfleet/vars.rb", include_str!("../../adapters/puppet/vars.rb")),
            ("hiera.yaml", HIERA),
        ] {
            files::write(&scratch.path().join(name), content.as_bytes(), FileMode::Private)?;
        }
        fs_err::create_dir(scratch.path().join("environments"))?;
        fs_err::os::unix::fs::symlink(&project.dir(), scratch.path().join("environments/production"))?;
        let own_modules = settings.modulepath.iter().map(|dir| project.absolute(dir));
        let modulepath: Vec<PathBuf> = own_modules.chain(SYSTEM_MODULES.map(PathBuf::from)).collect();
        let arguments = json!({"scratch": scratch.path(), "modulepath": modulepath, "hiera": hiera}).to_string();

        let count = settings.workers().min(nodes).max(1);
        let started = in_parallel(0..count, count, |number| Worker::start(project, scratch.path(), &arguments, number));
        let (idle, mut modules): (Vec<_>, Vec<_>) = started.into_iter().collect::<Result<_>>()?;
        Ok(Self { idle: Mutex::new(idle), count, modules: modules.pop().unwrap_or_default(), _scratch: scratch })
    }

    /// Compiles one node, with `search` answering its collectors. The inner error is Puppet's own message.
    /// At most [`Self::count`] calls may run at once.
    pub fn compile(&self, node: &Node, mut search: impl FnMut(Query) -> Value) -> Result<Result<Compiled, String>> {
        process::stop_if_interrupted()?;
        let idle = || self.idle.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let mut worker = idle().pop().ok_or_else(|| error!("Puppet has stopped"))?;
        worker.deadline = Instant::now() + worker.timeout;
        let mut message = worker.ask(node).at(&node.name)?;
        let outcome = loop {
            match message {
                Message::Search(query) => message = worker.ask(&search(query)).at(&node.name)?,
                Message::Compiled(compiled) => break Ok(compiled),
                Message::Failed(reason) => break Err(reason),
                Message::Ready(_) => return Err(worker.stopped()),
            }
        };
        idle().push(worker);
        Ok(outcome)
    }
}

pub fn refuse_without_manifests(project: &Project) -> Result<()> {
    if !["manifests", "environment.conf"].iter().any(|part| project.dir().join(part).exists()) {
        bail!("{} has no `manifests` folder", project.dir().display();
            "run `tfleet init --puppet`, or name the Puppet folder with --dir");
    }
    Ok(())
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
    let usual = if bundled.exists() { bundled } else { Path::new("ruby") };
    project.settings().puppet.ruby.as_ref().map_or_else(|| usual.to_owned(), |ruby| project.program(ruby))
}

impl Worker {
    fn start(
        project: &Project,
        scratch: &Path,
        arguments: &str,
        number: usize,
    ) -> Result<(Self, BTreeMap<String, PathBuf>)> {
        let log = scratch.join(format!("{number}.log"));
        let mut command = Command::new(ruby(project));
        command.arg("-EUTF-8").arg(scratch.join("compiler.rb")).arg(arguments).current_dir(&project.dir());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(fs_err::File::create(&log)?.into_parts().0);
        let mut child = process::spawn(&mut command).map_err(|error| error.hint(INSTALL_PUPPET))?;
        let (input, output) = (child.stdin.take().expect("it is piped"), child.stdout.take().expect("it is piped"));
        let timeout = project.settings().puppet.timeout();
        let mut worker =
            Self { child, input, output: lines_of(output), log, timeout, deadline: Instant::now() + timeout };
        match worker.hear()? {
            Message::Ready(modules) => Ok((worker, modules)),
            _ => Err(worker.stopped()),
        }
    }

    fn ask(&mut self, message: &impl Serialize) -> Result<Message> {
        let line = serde_json::to_string(message)? + "\n";
        self.input.write_all(line.as_bytes()).map_err(|_| self.stopped())?;
        self.hear()
    }

    fn hear(&mut self) -> Result<Message> {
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
        let said = log.lines().rfind(|line| !line.trim_start().starts_with("from ")).unwrap_or("it said nothing");
        error!("Puppet stopped: {said}";
            "tfleet needs a Ruby that can load Puppet 7 or later; `ruby` under [puppet] names one")
    }
}

/// Read on a thread of their own, so that the wait for one can have a deadline.
fn lines_of(output: ChildStdout) -> Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
