//! What every kind of step works with. A step ends in one outcome for each host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tfleet_base::clock::Moment;
use tfleet_base::error::{Error, Result};
use tfleet_base::files::Scratch;
use tfleet_base::parallel::lock;
use tfleet_base::redactor::Redactor;
use tfleet_base::{digest, error};
use tfleet_config::Project;
use tfleet_config::settings::Ssh;
use tfleet_inventory::load::Loaded;
use tfleet_model::HostName;
use tfleet_model::fleet::{Fleet, Host};
use tfleet_model::outcome::{Outcome, Status};
use tfleet_model::plan::Plan;
use tfleet_process as process;
use tfleet_process::supervisor::{Stop, Supervision};
use tfleet_process::{Finished, Job, Stream, Terminal};

use super::Sessions;
use super::events::{Event, LineKind, Report, Waited};
use crate::ssh::{Connector, SharedConnections};

/// The private folder that holds those of the steps.
pub const SCRATCH: &str = "step";

/// Steps that run side by side take turns at the terminal.
static TERMINAL: Mutex<()> = Mutex::new(());

/// How many hosts are worked on at once, and who said so.
#[derive(Clone, Copy)]
pub enum Parallelism {
    Flag(usize),
    Setting(usize),
    Default(usize),
}

impl Parallelism {
    pub fn hosts(self) -> usize {
        match self {
            Self::Flag(hosts) | Self::Setting(hosts) | Self::Default(hosts) => hosts,
        }
    }

    pub fn new(settings: &Ssh, flag: Option<usize>) -> Self {
        match flag {
            Some(hosts) => Self::Flag(hosts),
            None if settings.parallel.is_some() => Self::Setting(settings.parallel()),
            None => Self::Default(settings.parallel()),
        }
    }
}

/// What a step can be checked against before anything is changed.
pub struct Preflight<'a> {
    pub project: &'a Project,
    /// As the plan will leave it.
    pub fleet: &'a Fleet,
    /// Empty where there is no apply.
    pub plan: &'a Plan,
}

impl Preflight<'_> {
    pub fn will_exist(&self, file: &Path) -> bool {
        file.exists() || self.plan.writes_file(file)
    }
}

/// What a step with exports must know of the hosts that it is not for.
#[derive(Clone, Default)]
pub struct Others {
    /// They have failed, in this run or an earlier one, or were never configured.
    pub unfinished: BTreeSet<HostName>,
    /// They have passed every step at some time, and so may be in service.
    pub once_configured: BTreeSet<HostName>,
    /// The run will still get to them, or return to them if what they collect changes.
    pub within_reach: BTreeSet<HostName>,
    /// By the collector, the hosts whose exports its receipt says that it has.
    pub collected_from: std::collections::BTreeMap<HostName, BTreeSet<HostName>>,
}

/// One step, on some of its hosts.
#[derive(Clone, Copy)]
pub struct StepRequest<'a> {
    /// The step's name.
    pub step: &'a str,
    /// Sorted by name. Each has passed every earlier step.
    pub hosts: &'a [&'a Host],
    /// Every host that the step is for and can reach, whether or not this run is.
    pub all_hosts: &'a [&'a Host],
    /// A target, a flag or a batch chose them. Otherwise the step is for the whole fleet, less the hosts that failed.
    pub is_selection: bool,
    pub others: &'a Others,
    /// How long each host may take.
    pub timeout: Option<Duration>,
    pub is_dry_run: bool,
}

impl<'a> StepRequest<'a> {
    /// For a command that is one step on the hosts that it was given.
    pub fn new(step: &'a str, hosts: &'a [&'a Host]) -> Self {
        static NONE: LazyLock<Others> = LazyLock::new(Others::default);
        Self {
            step,
            hosts,
            all_hosts: &[],
            is_selection: true,
            others: &NONE,
            timeout: None,
            is_dry_run: false,
        }
    }

    /// One name a line.
    pub fn names(&self) -> String {
        self.hosts.iter().flat_map(|host| [&host.name, "\n"]).collect()
    }

    /// The error of a host that used up its time.
    pub fn timed_out(&self) -> Error {
        error!(
            "timed out after {}",
            humantime::format_duration(self.timeout.unwrap_or_default())
        )
    }
}

/// The user's word on deleting what a tool's server keeps of hosts, such as their keys.
#[derive(Clone, Copy)]
pub struct Consent<'a> {
    /// The hosts that a plan destroys or replaces, which the user has confirmed.
    pub given_for: &'a BTreeSet<HostName>,
    /// Fails unless the answer to a question is yes.
    pub ask: &'a (dyn Fn(&str) -> Result<()> + Sync),
}

impl<'a> Consent<'a> {
    pub fn never_given() -> Self {
        Self::by_asking(&|_| Err(error!("this command deletes nothing")))
    }
    pub fn by_asking(ask: &'a (dyn Fn(&str) -> Result<()> + Sync)) -> Self {
        static NONE: BTreeSet<HostName> = BTreeSet::new();
        Self { given_for: &NONE, ask }
    }
}

#[derive(Clone, Copy)]
pub struct StepContext<'a> {
    pub project: &'a Project,
    pub loaded: &'a Loaded,
    pub parallelism: Parallelism,
    pub report: Report<'a>,
    pub shared: Option<&'a SharedConnections>,
    /// Set for a run of steps.
    pub sessions: Option<&'a Sessions>,
    /// Set for a run of steps too. It is made when a step first needs it.
    pub run_scratch: Option<&'a Mutex<Option<Scratch>>>,
    /// How long a new host may take to answer.
    pub wait: Duration,
    pub consent: Consent<'a>,
    /// Whether the user has asked to see the contents of what changes.
    pub shows_diffs: bool,
    /// Takes the place of the fleet's, for a step that learns secrets which no other has to do with.
    pub own_redactor: Option<&'a Redactor>,
}

impl<'a> StepContext<'a> {
    pub fn new(project: &'a Project, loaded: &'a Loaded, parallelism: Parallelism, report: Report<'a>) -> Self {
        Self {
            project,
            loaded,
            parallelism,
            report,
            shared: None,
            sessions: None,
            run_scratch: None,
            shows_diffs: false,
            own_redactor: None,
            wait: project.settings().ssh.wait(),
            consent: Consent::never_given(),
        }
    }

    pub fn sharing(self, shared: Option<&'a SharedConnections>) -> Self {
        Self { shared, ..self }
    }

    /// Asks, unless the user has agreed to the end of all these hosts.
    pub fn confirm_deletion(&self, question: &str, hosts: &[&str]) -> Result<()> {
        if hosts.iter().all(|&host| self.consent.given_for.contains(host)) {
            return Ok(());
        }
        let _turn = lock(&TERMINAL);
        let prompt = |prompt| (self.report)(Event::Prompt { step: "", prompt });
        prompt(Some(process::Prompt::InOutput));
        let answer = (self.consent.ask)(question);
        prompt(None);
        answer
    }

    pub fn redactor(&self) -> &Redactor {
        self.own_redactor.unwrap_or_else(|| self.loaded.redactor())
    }

    pub fn report_running(&self, host: &Host, step: &str, detail: &str) {
        (self.report)(Event::Host {
            host: &host.name,
            step,
            status: Status::Running,
            detail,
            waited: None,
        });
    }

    /// Says why a try failed that will be repeated until `limit` has passed.
    pub fn report_waiting(&self, host: &str, step: &str, reason: &str, waited: Duration, limit: Duration) {
        (self.report)(Event::Host {
            host,
            step,
            status: Status::Running,
            detail: &self.redactor().text(reason),
            waited: Some(Waited {
                waited_seconds: waited.as_secs(),
                limit_seconds: limit.as_secs(),
            }),
        });
    }

    /// Gives the log what one task of a tool did on one host.
    pub fn report_task(&self, time: Moment, host: &str, step: &str, text: &str) {
        (self.report)(Event::Task {
            time,
            host,
            step,
            text: &self.redactor().text(text),
        });
    }

    /// The job of a shell command on a host.
    pub fn remote_job(&self, host: &Host, script: &str) -> Result<Job> {
        let job = Job::new(self.connector().command(host, script)?);
        Ok(job.hiding_arguments(|argument| argument == script))
    }

    pub fn connector(&self) -> Connector<'_> {
        Connector {
            shared: self.shared,
            ..Connector::new(self.project, &self.loaded.fleet)
        }
    }

    /// How a program ended, with its last words. They may be the end of a secret that has several lines.
    pub fn failure_reason(&self, finished: &Finished) -> String {
        finished.ending_with_last_line(&self.redactor().text(&finished.stderr))
    }

    /// The same outcome for each of several hosts.
    pub fn outcome_of_each(&self, hosts: &[&Host], step: &str, result: &Result<String>) -> Vec<Outcome> {
        hosts
            .iter()
            .map(|host| self.outcome(&host.name, step, result.clone()))
            .collect()
    }

    /// A step that fails as a whole fails on each of its hosts. With no host, the error is the command's.
    pub fn failure_of_each(&self, request: &StepRequest, error: Error) -> Result<Vec<Outcome>> {
        if request.hosts.is_empty() {
            return Err(error);
        }
        (self.report)(Event::StepFailed { step: request.step });
        Ok(self.outcome_of_each(request.hosts, request.step, &Err(error)))
    }

    /// A private folder for the files of the step that is running.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::create_in(&self.project.private_for_writing(SCRATCH)?)
    }

    /// It lasts as long as the run. Outside a run of steps, it is in `own`.
    pub fn folder_for_all_batches(&self, step: &str, own: &Scratch) -> Result<PathBuf> {
        let name = digest::fingerprint(step);
        let folder = match self.run_scratch.map(lock).as_deref_mut() {
            Some(Some(scratch)) => scratch.path(&name),
            Some(unmade) => unmade.insert(self.scratch()?).path(&name),
            None => own.path(&name),
        };
        fs_err::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Makes an outcome of a result, without its secrets, and reports it.
    pub fn outcome(&self, host: &str, step: &str, result: Result<String>) -> Outcome {
        match result {
            Ok(detail) => self.new_outcome(host, step, Status::Ok, &detail),
            Err(error) => self.new_outcome(host, step, Status::Failed, &error.to_string()),
        }
    }

    /// The same for a step that does not run on a host.
    pub fn skipped(&self, host: &str, step: &str, reason: &str) -> Outcome {
        let outcome = Outcome::skipped(host, step, &self.redactor().text(reason));
        self.report_outcome(&outcome);
        outcome
    }

    /// The same for a step that needs SSH, if the host has none.
    pub fn skipped_without_ssh(&self, host: &Host, step: &str) -> Option<Outcome> {
        let plugin = self.loaded.fleet.connection_without_ssh(host)?;
        Some(self.skipped(&host.name, step, &format!("its connection is {plugin}, not SSH")))
    }

    fn new_outcome(&self, host: &str, step: &str, status: Status, detail: &str) -> Outcome {
        let outcome = Outcome::new(host, step, status, self.redactor().text(detail));
        self.report_outcome(&outcome);
        outcome
    }

    pub fn report_outcome(&self, outcome: &Outcome) {
        (self.report)(Event::of_outcome(outcome));
    }

    pub fn log(&'a self, step: &'a str, host: Option<&'a str>) -> StepLog<'a> {
        StepLog {
            context: self,
            step,
            host,
            held_stdout: String::new(),
            held_stderr: String::new(),
        }
    }

    /// Runs a program on this computer on behalf of the step's hosts. `read` says what each of its lines is.
    pub fn run_here(
        &self,
        job: Job,
        request: &StepRequest,
        mut read: impl FnMut(Stream, &str) -> LineKind,
    ) -> Result<Finished> {
        let turn = lock(&TERMINAL);
        let terminal = Terminal::in_foreground();
        let _turn = terminal.is_some().then_some(turn);

        for host in request.hosts {
            self.report_running(host, request.step, "");
        }
        let supervision = Supervision {
            stop: Stop::TerminateGroup,
            lock: self.project.programs_lock(),
            scratch: Some(std::path::absolute(self.project.private(SCRATCH))?),
        };
        let mut log = self.log(request.step, None);
        let job = job.hiding_arguments(|argument| self.redactor().finds_secret(argument));
        let on_text = |stream, text: &str| {
            for line in text.split_inclusive('\n') {
                let kind = read(stream, line.trim_end());
                if kind != LineKind::Taken {
                    log.write_as(kind, stream, line);
                }
            }
        };
        let step = request.step;
        let on_prompt = |prompt| (self.report)(Event::Prompt { step, prompt });
        let has_terminal = terminal.is_some();
        let finished = job
            .supervised(supervision, terminal)
            .watch_with_prompts(on_text, on_prompt);
        if has_terminal {
            on_prompt(None);
        }
        process::stop_if_interrupted()?;
        finished
    }
}

/// Reports what a step's program prints, without the fleet's secrets.
pub struct StepLog<'a> {
    context: &'a StepContext<'a>,
    step: &'a str,
    host: Option<&'a str>,
    held_stdout: String,
    held_stderr: String,
}

impl StepLog<'_> {
    /// Returns what it has reported.
    pub fn write(&mut self, stream: Stream, text: &str) -> String {
        self.write_as(LineKind::Output, stream, text)
    }

    /// Shows a change in full under `--diff`, and otherwise in brief. The log gets the brief form either way.
    pub fn write_change(&mut self, brief: Option<&str>, in_full: &str) {
        if self.context.shows_diffs {
            self.write_as(LineKind::Contents, Stream::Out, &format!("{in_full}\n"));
        }
        match (brief, self.host) {
            (None, _) => {}
            (Some(brief), Some(host)) if self.context.shows_diffs => {
                self.context.report_task(Moment::now(), host, self.step, brief);
            }
            (Some(brief), _) => {
                self.write(Stream::Out, &format!("{brief}\n"));
            }
        }
    }

    fn write_as(&mut self, kind: LineKind, stream: Stream, text: &str) -> String {
        let held = if stream == Stream::Out {
            &mut self.held_stdout
        } else {
            &mut self.held_stderr
        };
        let shown = self.context.redactor().piece(held, text);
        for line in shown.lines().map(str::trim_end).filter(|line| !line.is_empty()) {
            (self.context.report)(Event::Output {
                host: self.host,
                step: self.step,
                line,
                kind,
            });
        }
        shown
    }
}
