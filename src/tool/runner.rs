//! What every kind of step works with. A step ends in one outcome for each host.

use std::collections::BTreeSet;
use std::path::Path;

use super::events::{Event, Outcome, Report, Status};
use crate::base::error::Result;
use crate::base::files::Scratch;
use crate::base::process;
use crate::base::process::supervisor::{Stop, Supervision};
use crate::base::process::{Finished, Job, Stream, Terminal};
use crate::base::redactor::Redactor;
use crate::config::Project;
use crate::fleet::{Fleet, Host};
use crate::load::Loaded;
use crate::ssh::Connector;
use crate::terraform::plan::Plan;

const SCRATCH: &str = "step";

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

    pub fn new(project: &Project, flag: Option<usize>) -> Self {
        let settings = &project.settings().ssh;
        match flag {
            Some(hosts) => Self::Flag(hosts),
            None if settings.parallel.is_some() => Self::Setting(settings.parallel()),
            None => Self::Default(settings.parallel()),
        }
    }
}

/// What a step can be checked against before the apply.
pub struct Preflight<'a> {
    pub project: &'a Project,
    /// As the plan will leave it.
    pub fleet: &'a Fleet,
    pub plan: &'a Plan,
}

impl Preflight<'_> {
    pub fn will_exist(&self, file: &Path) -> bool {
        file.exists() || self.plan.writes_file(file)
    }
}

/// The hosts of one step.
pub struct Work<'a> {
    /// Sorted by name. Each has passed every earlier step.
    pub hosts: &'a [&'a Host],
    /// A target or `--changed` chose them. Otherwise the step is for the whole fleet, less the hosts that failed.
    pub is_selection: bool,
    /// The hosts that have failed, in this run or an earlier one, or were never configured.
    pub unfinished: &'a BTreeSet<String>,
}

impl Work<'_> {
    /// One name a line.
    pub fn names(&self) -> String {
        self.hosts.iter().flat_map(|host| [&host.name, "\n"]).collect()
    }
}

pub struct Runner<'a> {
    pub project: &'a Project,
    pub loaded: &'a Loaded,
    pub parallelism: Parallelism,
    pub report: Report<'a>,
}

impl<'a> Runner<'a> {
    pub fn new(project: &'a Project, loaded: &'a Loaded, parallelism: Parallelism, report: Report<'a>) -> Self {
        Self {
            project,
            loaded,
            parallelism,
            report,
        }
    }

    pub fn redactor(&self) -> &Redactor {
        self.loaded.redactor()
    }

    pub fn report_running(&self, host: &Host, step: &str, detail: &str) {
        (self.report)(Event::Host {
            host: &host.name,
            step,
            status: Status::Running,
            detail,
        });
    }

    /// The job of a shell command on a host.
    pub fn remote_job(&self, host: &Host, script: &str) -> Result<Job> {
        let job = Job::new(self.connector().command(host, script)?);
        Ok(job.hiding_arguments(|argument| argument == script))
    }

    pub fn connector(&self) -> Connector<'_> {
        Connector::new(self.project, &self.loaded.fleet)
    }

    /// The same outcome for each of several hosts.
    pub fn outcome_of_each(&self, hosts: &[&Host], step: &str, result: &Result<String>) -> Vec<Outcome> {
        hosts
            .iter()
            .map(|host| self.outcome(&host.name, step, result.clone()))
            .collect()
    }

    /// A private folder for the files of the step that is running.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::create(self.project.private_for_writing(SCRATCH)?)
    }

    /// Makes an outcome of a result, without its secrets, and reports it.
    pub fn outcome(&self, host: &str, step: &str, result: Result<String>) -> Outcome {
        let (status, detail) = match result {
            Ok(detail) => (Status::Ok, detail),
            Err(error) => (Status::Failed, error.to_string()),
        };
        let detail = self.redactor().text(&detail);
        (self.report)(Event::Host {
            host,
            step,
            status,
            detail: &detail,
        });
        Outcome {
            host: host.to_owned(),
            step: step.to_owned(),
            status,
            detail,
        }
    }

    pub fn log(&'a self, step: &'a str, host: Option<&'a str>) -> StepLog<'a> {
        StepLog {
            runner: self,
            step,
            host,
            held_stdout: String::new(),
            held_stderr: String::new(),
        }
    }

    /// Runs a program on this computer on behalf of `hosts`. A line that `take` does not claim is shown.
    pub fn run_here(
        &self,
        step: &str,
        job: Job,
        hosts: &[&Host],
        mut take: impl FnMut(Stream, &str) -> bool,
    ) -> Result<Finished> {
        let terminal = Terminal::in_foreground();
        (self.report)(Event::Terminal {
            is_lent: terminal.is_some(),
        });
        for host in hosts {
            self.report_running(host, step, "");
        }
        let supervision = Supervision {
            stop: Stop::TerminateGroup,
            lock: self.project.programs_lock(),
            scratch: Some(std::path::absolute(self.project.private(SCRATCH))?),
        };
        let mut log = self.log(step, None);
        let job = job.hiding_arguments(|argument| self.redactor().finds_secret(argument));
        let finished = job.supervised(supervision, terminal).watch(|stream, text| {
            for line in text.split_inclusive('\n') {
                if !take(stream, line.trim_end()) {
                    log.write(stream, line);
                }
            }
        });
        (self.report)(Event::Terminal { is_lent: false });
        process::stop_if_interrupted()?;
        finished
    }
}

/// Reports what a step's program prints, without the fleet's secrets.
pub struct StepLog<'a> {
    runner: &'a Runner<'a>,
    step: &'a str,
    host: Option<&'a str>,
    held_stdout: String,
    held_stderr: String,
}

impl StepLog<'_> {
    pub fn write(&mut self, stream: Stream, text: &str) {
        let held = if stream == Stream::Out {
            &mut self.held_stdout
        } else {
            &mut self.held_stderr
        };
        let shown = self.runner.redactor().piece(held, text);
        for line in shown.lines().map(str::trim_end).filter(|line| !line.is_empty()) {
            (self.runner.report)(Event::Output {
                host: self.host,
                step: self.step,
                line,
            });
        }
    }
}
