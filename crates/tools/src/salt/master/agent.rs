//! Runs the agent on the master. It arrives on stdin with each request, so the master needs nothing but Salt.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::{digest, error, limits, shell};
use tfleet_config::Project;
use tfleet_config::settings::SaltMaster;
use tfleet_model::HostName;
use tfleet_model::fleet::Host;
use tfleet_process::{Finished, Job, Stream};

use crate::salt::folder::dir;
use crate::salt::mine::Fillers;
use crate::salt::python::self_contained;
use crate::ssh::SSH_FAILED;
use crate::tool::StepContext;

macro_rules! source {
    ($path:literal) => {
        include_str!(concat!("../../../../../adapters/salt_master/", $path))
    };
}

type Module = (&'static str, &'static str);

/// Each after those that it imports.
const COMMON: [Module; 6] = [
    ("tfleet_talk", source!("agent/tfleet_talk.py")),
    ("tfleet_store", source!("agent/tfleet_store.py")),
    ("tfleet_settings", source!("agent/tfleet_settings.py")),
    ("tfleet_fingerprints", source!("agent/tfleet_fingerprints.py")),
    ("tfleet_daemon", source!("agent/tfleet_daemon.py")),
    ("tfleet_main", source!("agent/tfleet_main.py")),
];
const FOR_WIRING: [Module; 1] = [("tfleet_wiring", source!("agent/tfleet_wiring.py"))];
const FOR_KEYS: [Module; 1] = [("tfleet_keys", source!("agent/tfleet_keys.py"))];
const FOR_JOBS: [Module; 3] = [
    ("tfleet_jobs", source!("agent/tfleet_jobs.py")),
    ("tfleet_mine", source!("agent/tfleet_mine.py")),
    ("tfleet_work", source!("agent/tfleet_work.py")),
];
pub const MINION_SCRIPT: &str = source!("minion.sh");

const MARK: &str = "tfleet: ";
/// For a command that waits for no minion. Another sync may hold the master's lock for a part of that.
const TIMEOUT: Duration = Duration::from_mins(10);

/// What stays on the master, for Salt to load.
fn salts_modules() -> BTreeMap<&'static str, String> {
    let (pillar, fileserver) = (
        source!("modules/tfleet_published.py"),
        source!("modules/tfleet_fileserver.py"),
    );
    BTreeMap::from([
        ("pillar/tfleet_published.py", self_contained(pillar)),
        ("fileserver/tfleet.py", self_contained(fileserver)),
    ])
}

pub fn top_file() -> String {
    self_contained(source!("modules/tfleet_top.py"))
}

/// What the agent says on its way.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// It says this to find out whether we still listen.
    Alive(()),
    Waiting {
        names: Vec<String>,
        seconds: f64,
    },
    /// An earlier job, by the name of the minion that still runs it.
    Busy {
        jobs: BTreeMap<String, String>,
        seconds: f64,
    },
    /// These minions have not answered since their keys were accepted.
    NeverAnswered(Vec<String>),
    /// These minions did not answer in time.
    Silent(Vec<String>),
    /// Why, for each minion.
    NotRefreshed(BTreeMap<String, String>),
    /// The id of the job that has just been sent.
    Job(String),
    TimedOut(Vec<String>),
    Return {
        name: String,
        value: Value,
        status: i64,
    },
    Mine(MineReport),
    Refusal {
        message: String,
        hint: String,
    },
    Done(Box<RawValue>),
}

/// The mine, once a step has run.
#[derive(Deserialize)]
pub struct MineReport {
    pub fillers: Fillers,
    /// The minions that have answered, or of which the master had values.
    pub heard: HashSet<HostName>,
    /// Those that have values which they lacked before the step.
    pub late: HashSet<HostName>,
}

pub struct Request<'a> {
    pub command: &'static str,
    pub arguments: Value,
    /// The content of the files that the arguments list.
    pub files: Vec<&'a [u8]>,
}

impl Request<'_> {
    pub fn new(command: &'static str, arguments: Value) -> Self {
        Self {
            command,
            arguments,
            files: Vec::new(),
        }
    }

    /// Python compiles all that it is sent, which would be most of a quick command's time.
    fn further_modules(&self) -> &'static [Module] {
        match self.command {
            "observe" | "is_running" | "restart" => &[],
            "wire" | "wire_ahead" => &FOR_WIRING,
            "publish" if self.arguments["delete"] == json!([]) && self.arguments["accept"] == json!({}) => &[],
            "publish" => &FOR_KEYS,
            _ => &FOR_JOBS,
        }
    }
}

/// The way to a master.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub project: &'a Project,
    pub settings: &'a SaltMaster,
    /// `None` for this computer.
    pub remote: Option<(&'a StepContext<'a>, &'a Host)>,
}

impl Agent<'_> {
    /// How messages name the master.
    pub fn label(&self) -> String {
        match self.remote {
            Some((_, host)) => format!("the Salt master on {}", host.name),
            None => "the Salt master on this computer".to_owned(),
        }
    }

    pub fn wire(&self, command: &'static str) -> Result<()> {
        self.ask(Request::new(command, json!({"modules": salts_modules()})))
    }

    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.converse(request, Some(TIMEOUT), |_| {})
    }

    pub fn converse<T: DeserializeOwned>(
        &self,
        request: Request,
        timeout: Option<Duration>,
        mut on_reply: impl FnMut(Reply),
    ) -> Result<T> {
        log::debug!("{}: {}", self.label(), request.command);
        let job = self.launch()?.input(self.input(request)?).timeout(timeout);
        let mut answer = None;
        let finished = job.longest_line(limits::STATE_BYTES).watch(|stream, text| {
            let replies = text.lines().filter_map(|line| line.strip_prefix(MARK));
            for reply in replies.filter(|_| stream == Stream::Out) {
                match serde_json::from_str(reply) {
                    Ok(Reply::Done(raw)) => answer = Some(serde_json::from_str(raw.get()).map_err(unreadable)),
                    Ok(Reply::Refusal { message, hint }) => answer = Some(Err(Error::new(message).hint(hint))),
                    Ok(reply) => on_reply(reply),
                    Err(cause) => log::warn!("{}", unreadable(cause).at(self.label())),
                }
            }
        })?;
        let answer = answer.unwrap_or_else(|| Err(self.explain_failure(&finished)));
        answer.map_err(|error| error.at(self.label()))
    }

    fn launch(&self) -> Result<Job> {
        let (script, start) = (source!("launch.sh"), source!("agent/start.py"));
        let python = self.settings.python.as_deref().unwrap_or_default();
        let config_dir = self.config_dir();
        let arguments = ["-c", script, "sh", &config_dir, python, start];
        if let Some((context, host)) = self.remote {
            return context.remote_job(host, &shell::for_login_shell(["sh"].into_iter().chain(arguments))?);
        }
        let mut command = Command::new("sh");
        command.args(arguments);
        // Salt takes the relative paths in its settings from where it runs.
        if dir(self.project).is_dir() {
            command.current_dir(dir(self.project));
        }
        Ok(Job::new(command).hiding_arguments(|argument| argument.contains('\n')))
    }

    fn config_dir(&self) -> String {
        let given = self.settings.config_dir();
        match self.remote {
            Some(_) => given.to_owned(),
            None => self.project.absolute(given).display().to_string(),
        }
    }

    fn input(&self, request: Request) -> Result<Vec<u8>> {
        let modules = COMMON.iter().chain(request.further_modules());
        let modules: Value = modules.map(|&(name, source)| (name, source)).collect();
        let mut arguments = request.arguments;
        arguments["command"] = request.command.into();
        arguments["config_dir"] = self.config_dir().into();
        arguments["wiring"] = digest::fingerprint(format!("{FOR_WIRING:?} {:?}", salts_modules())).into();
        let head = format!("{modules}\n{arguments}\n");
        Ok([&[head.as_bytes()], &request.files[..]].concat().concat())
    }

    fn explain_failure(&self, finished: &Finished) -> Error {
        let reason = finished.failure_reason();
        match self.remote {
            Some((context, host)) if finished.code() == Some(SSH_FAILED) => {
                let reason = context.connector().explain_failure(host, finished);
                error!("{reason}"; "`tfleet doctor` checks the way to it")
            }
            _ if finished
                .stderr
                .lines()
                .any(|line| line.starts_with("sudo: ") || line.starts_with("sudo-rs: ")) =>
            {
                error!("{reason}"; "let the user run sudo without a password, or give it {}", self.config_dir())
            }
            _ if finished.code() == Some(127) => {
                error!("{reason}"; "install salt-master, or name its Python as `python` under [salt.master]")
            }
            _ => Error::new(reason),
        }
    }
}

/// The parser's own words could quote a pillar.
fn unreadable(error: serde_json::Error) -> Error {
    error!("it gave an answer that this tfleet cannot read"; "use the newest tfleet that has synced with it")
        .caused_by(error)
}
