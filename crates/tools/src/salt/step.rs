//! The salt-ssh step.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tfleet_base::error::{Error, Result};
use tfleet_base::files::Scratch;
use tfleet_base::{bail, error, limits};
use tfleet_model::fleet;
use tfleet_model::fleet::{Field, Host};
use tfleet_model::outcome::{Effect, Outcome};
use tfleet_process::{Finished, Job, Stream};

use super::adapter::{HOSTS_FILE_VARIABLE, STEPS_HOSTS};
use super::folder::{SALT_SSH, dir};
use super::returns::{DENIED, Function, Verdict};
use super::top_file::TopFileLog;
use super::watch::Watch;
use super::{arguments, changes, returns, wiring};
use crate::tool::{LineKind, StepContext, StepRequest};

pub fn run(context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
    if request.timeout.is_none() {
        return run_once(context, arguments, request);
    }
    // salt-ssh queues the hosts past `--max-procs`, and the time in that queue must not count against them.
    let mut outcomes = Vec::new();
    for hosts in request.hosts.chunks(context.parallelism.hosts()) {
        outcomes.extend(run_once(context, arguments, &StepRequest { hosts, ..*request })?);
    }
    Ok(outcomes)
}

fn run_once(context: &StepContext, arguments: &[String], request: &StepRequest) -> Result<Vec<Outcome>> {
    let scratch = context.scratch()?;
    let mut command = command(context, arguments, request, &scratch)?;
    let watch = Watch::install(&scratch, None, &mut command)?;
    // Where a login is denied it offers to deploy its key, and with no answer it would abandon every host.
    let job = Job::new(command)
        .input("n\n".repeat(request.hosts.len()))
        .timeout(request.timeout)
        .longest_line(limits::DOCUMENT_BYTES);
    let is_state = arguments.iter().any(|word| word.starts_with("state."));
    let mut run = SaltRun {
        context,
        request,
        function: if is_state { Function::State } else { Function::Other },
        awaited: request.hosts.iter().map(|host| (&*host.name, *host)).collect(),
        outcomes: Vec::new(),
        undecided: Vec::new(),
        top_file: TopFileLog::default(),
    };
    let finished = context.run_here(job, request, |stream, line| run.read_line(stream, line))?;
    let (mut outcomes, mut built_from) = (run.conclude(&finished)?, watch.finish(context.loaded)?);
    for outcome in &mut outcomes {
        outcome.built_from = built_from.remove(&outcome.host).map(Arc::new);
    }
    Ok(outcomes)
}

fn command(context: &StepContext, arguments: &[String], request: &StepRequest, scratch: &Scratch) -> Result<Command> {
    let mut command = context.project.command(SALT_SSH.program)?;
    command.current_dir(dir(context.project));
    // A quieter level in the master's config would hide an error in the top file.
    command.args(["--out=json", "--out-indent=-1", "--log-level=warning"]);
    command.arg(format!("--max-procs={}", context.parallelism.hosts()));
    if wiring::is_wired(context.project) {
        context.connector().offer_jump_connections(&mut command);
        command
            .args(["--roster=tfleet", STEPS_HOSTS])
            .env(HOSTS_FILE_VARIABLE, scratch.write("hosts", request.names())?);
    } else {
        // In a roster of the user's own, `*` would reach hosts that are not ours to touch.
        command.args(["--list", &fleet::names(request.hosts).join(",")]);
    }
    command.args(arguments::for_run(arguments, request.is_dry_run));
    // A return that Python still holds back would be lost when a timeout ends salt-ssh.
    command.env("PYTHONUNBUFFERED", "1");
    Ok(command)
}

struct SaltRun<'a> {
    context: &'a StepContext<'a>,
    request: &'a StepRequest<'a>,
    function: Function,
    /// The hosts that have not returned.
    awaited: HashMap<&'a str, &'a Host>,
    outcomes: Vec<Outcome>,
    /// Returns that only the end of the run can judge.
    undecided: Vec<(&'a Host, Verdict)>,
    top_file: TopFileLog,
}

impl SaltRun<'_> {
    fn read_line(&mut self, stream: Stream, line: &str) -> LineKind {
        if stream == Stream::Err {
            self.top_file.read(line);
            return LineKind::Output;
        }
        let Ok(Value::Object(returns)) = serde_json::from_str(line.trim_start_matches("[Y/n] ")) else {
            let is_offer = line.ends_with("deploy the salt-ssh key? (password required):");
            return if is_offer { LineKind::Taken } else { LineKind::Output };
        };
        for (name, returned) in &returns {
            let Some(host) = self.awaited.remove(name.as_str()) else {
                continue;
            };
            changes::report(self.context, self.request, host, returned);
            match returns::judge(returned, self.function, self.context.redactor()) {
                Verdict::Passed(detail) => self.pass(
                    host,
                    returns::for_run(detail, self.request),
                    returns::effect_of(returned),
                    returns::pending(returned, self.context.redactor()),
                ),
                Verdict::Failed(error) => self.record(host, Err(with_advice(host, error))),
                verdict => self.undecided.push((host, verdict)),
            }
        }
        LineKind::Taken
    }

    fn record(&mut self, host: &Host, result: Result<String>) {
        self.outcomes
            .push(self.context.outcome(&host.name, self.request.step, result));
    }

    fn pass(&mut self, host: &Host, detail: String, effect: Effect, pending: Vec<String>) {
        let outcome = self.context.outcome(&host.name, self.request.step, Ok(detail));
        self.outcomes.push(Outcome {
            pending,
            ..outcome.with_effect(effect)
        });
    }

    fn conclude(mut self, finished: &Finished) -> Result<Vec<Outcome>> {
        // With several environments, a host gets the states of the top files that did render.
        if let Some(error) = &self.top_file.error
            && !self.undecided.iter().any(|(_, verdict)| *verdict == Verdict::NoStates)
        {
            bail!("{error}");
        }
        for (host, verdict) in std::mem::take(&mut self.undecided) {
            let result = match (verdict, &self.top_file.error) {
                (Verdict::Unproved(_), _) if finished.success() => Ok("done".to_owned()),
                (Verdict::Unproved(said), _) => Err(error!(
                    "salt-ssh failed with {}, without saying for which host; this one returned: {said}",
                    finished.ending()
                )),
                (_, Some(error)) => Err(error!("{error}")),
                (_, None) => {
                    self.pass(host, returns::NO_STATES.to_owned(), Effect::Nothing, Vec::new());
                    continue;
                }
            };
            self.record(host, result);
        }
        let mut silent: Vec<&Host> = std::mem::take(&mut self.awaited).into_values().collect();
        silent.sort_by_key(|host| &host.name);
        for host in silent {
            let error = if finished.timed_out() {
                self.request.timed_out()
            } else {
                error!("salt-ssh gave no result ({})", finished.failure_reason())
            };
            self.record(host, Err(error));
        }
        Ok(self.outcomes)
    }
}

/// `wait` may get in with a key that salt-ssh never offers.
fn with_advice(host: &Host, error: String) -> Error {
    let logins = [Field::IdentityFile, Field::PrivateKey, Field::Password];
    if error.contains(DENIED) && logins.iter().all(|&field| host.field(field).is_none()) {
        error!("{error}"; "salt-ssh does not try the key files in ~/.ssh; set `priv` or `identity_file`")
    } else if error.starts_with("fish: ") {
        error!("{error}"; "salt-ssh cannot work through fish; give the user another login shell")
    } else {
        Error::new(error)
    }
}
