//! Runs our Ruby on the server. It arrives on stdin with each request, so the server needs nothing but Puppet.

use std::process::Command;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tfleet_base::error::{At, Error, Result};
use tfleet_base::{bail, digest, error, shell};
use tfleet_process::{self as process, Finished, Job};

use super::PuppetServer;
use crate::enrollment::Enrollment;
use crate::ssh::SSH_FAILED;
use crate::tool::StepRequest;

macro_rules! sources {
    ($($path:literal),*) => {
        concat!($(include_str!(concat!("../../../../../adapters/", $path))),*)
    };
}

const PROGRAM: &str = sources!(
    "puppet_server/agent/store.rb",
    "puppet_server/agent/hiera.rb",
    "puppet_server/agent/wiring.rb",
    "puppet_server/agent/description.rb",
    "puppet_server/agent/collectors.rb",
    "puppet_server/agent/releases.rb",
    "puppet_server/agent/service.rb",
    "puppet_server/agent/authority.rb",
    "puppet_server/agent/puppetdb.rb",
    "puppet_server/agent/environments.rb",
    "puppet_server/agent/survey.rb",
    "puppet_server/agent/main.rb"
);
const CLASSIFIER: &str = sources!("puppet/classification.rb", "puppet_server/enc.rb");
/// Another sync may hold the server's lock for a part of that.
const TIMEOUT: Duration = Duration::from_mins(30);
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Done(T),
    Refusal(Refusal),
}

#[derive(Deserialize)]
pub struct Refusal {
    message: String,
    hint: String,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.message).hint(refusal.hint)
    }
}

/// `files` is the content of those that the arguments list.
pub fn ask<T: DeserializeOwned>(
    server: &Enrollment,
    command: &str,
    mut arguments: Value,
    files: &[&[u8]],
) -> Result<T> {
    log::debug!("{}: {command}", server.label());
    let config_dir = server.choice.config_dir.map(|dir| match server.host {
        Some(_) => dir.to_owned(),
        None => server.context.project.absolute(dir).display().to_string(),
    });
    let words = [
        "-c",
        sources!("puppet_server/launch.sh"),
        "sh",
        config_dir.as_deref().unwrap_or_default(),
    ];
    let job = match server.host {
        Some(host) => server
            .way
            .remote_job(host, &shell::for_login_shell(["sh"].into_iter().chain(words))?)?,
        None => {
            let mut shell = Command::new("sh");
            shell.args(words);
            Job::new(shell).hiding_arguments(|argument| argument.contains('\n'))
        }
    };
    arguments["command"] = command.into();
    arguments["config_dir"] = json!(config_dir);
    arguments["wiring"] = digest::fingerprint(CLASSIFIER).into();
    let head = format!("{}\n{PROGRAM}{arguments}\n", PROGRAM.len());
    let finished = job
        .input([&[head.as_bytes()], files].concat().concat())
        .timeout(TIMEOUT)
        .run()?;
    match answer_in(&finished) {
        Some(Ok(Reply::Done(answer))) => Ok(answer),
        Some(Ok(Reply::Refusal(refusal))) => Err(refusal.into()),
        Some(Err(error)) => Err(error.hint("use the newest tfleet that has synced with it")),
        None => Err(explain_failure(server, &finished)),
    }
    .at(server.label())
}

/// The line that one of our programs has marked, since a login script may print too.
pub fn answer_in<T: DeserializeOwned>(finished: &Finished) -> Option<Result<T>> {
    let mut lines = finished.stdout.split(|&byte| byte == b'\n');
    let answer = serde_json::from_slice(lines.find_map(|line| line.strip_prefix(b"tfleet: "))?);
    // The parser's own words could quote a secret.
    Some(answer.map_err(|cause| error!("it gave an answer that this tfleet cannot read").caused_by(cause)))
}

fn explain_failure(server: &Enrollment, finished: &Finished) -> Error {
    let reason = finished.failure_reason();
    match (server.host, finished.code()) {
        (Some(host), Some(SSH_FAILED)) => {
            error!("{}", server.way.connector().explain_failure(host, finished); "`tfleet doctor` checks the way to it")
        }
        (_, Some(127)) => error!("{reason}"; "install puppetserver there"),
        _ if finished.stderr.starts_with("sudo") => error!("{reason}"; "let the user run sudo without a password"),
        _ => Error::new(reason),
    }
}

impl PuppetServer<'_> {
    pub(super) fn ask<T: DeserializeOwned>(&self, command: &str, arguments: Value) -> Result<T> {
        ask(self, command, arguments, &[])
    }

    /// Returns whether it must now be reloaded.
    pub(super) fn wire(&self) -> Result<bool> {
        self.ask("wire", json!({"classifier": CLASSIFIER}))
    }

    /// Until it and its PuppetDB answer, with our settings loaded. An earlier step may just have started them.
    pub(super) fn wait_until_ready(&self, request: Option<&StepRequest>) -> Result<()> {
        let (start, limit) = (Instant::now(), self.context.wait);
        let mut last = String::new();
        while let Some(obstacle) = self.ask::<Option<String>>("obstacle", json!({}))? {
            let reason = format!("{}: {obstacle}", self.label());
            let is_stopped = obstacle == "it is not running" && start.elapsed() >= 5 * PAUSE;
            if is_stopped || start.elapsed() >= limit {
                bail!("{reason}"; "start puppetserver and its PuppetDB there, or see their logs");
            }
            match request {
                Some(request) => {
                    for host in request.hosts {
                        self.context
                            .report_waiting(&host.name, request.step, &reason, start.elapsed(), limit);
                    }
                }
                None if reason != last => log::info!("waiting for {reason}"),
                None => {}
            }
            last = reason;
            process::sleep_until(Instant::now() + PAUSE);
            process::stop_if_interrupted()?;
        }
        Ok(())
    }
}
