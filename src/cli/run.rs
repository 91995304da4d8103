//! `tfleet run`.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::parallel::{in_parallel, lock};
use tfleet_config::{Project, parse_duration};
use tfleet_inventory::load::Loaded;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::{HostResult, Outcome, Status};
use tfleet_process::{DeferInterrupts, Stream};
use tfleet_rollout::{Ending, ROLLOUT_STEP};
use tfleet_tools::tool::events::Event;
use tfleet_tools::tool::{StepContext, StepRequest};
use tfleet_tools::toolset;

use super::candidates::target_candidates;
use super::configure::PolicyFlags;
use super::output;
use super::output::{Format, safe, tell};
use super::progress::{batch_heading, step_heading};
use super::selection::TargetKind;
use super::spool::{Spool, Spooled};
use super::ssh::{ParallelFlag, script};
use super::team::{DeployFlags, LockFlag};
use crate::commands;
use crate::commands::InTurn;
use crate::run_log::RunLog;
use crate::steps::remote;
use crate::team::TeamRun;
use crate::world::{CommandInTurn, HostOptions};

#[derive(clap::Args)]
pub struct RunArgs {
    /// A glob, or a compound expression such as 'web* and G@os:Debian'
    #[arg(add = clap_complete::ArgValueCandidates::new(target_candidates))]
    target: String,
    /// One word is a shell command. Several are a program and its arguments, passed as they are
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// Take each host in its turn: drain it, run the command, check its health, and undrain it
    #[arg(long)]
    drain: bool,
    /// How long the command may take on each host
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    #[command(flatten)]
    policy: PolicyFlags,
    #[command(flatten)]
    lock: LockFlag,
    #[command(flatten)]
    parallel: ParallelFlag,
    /// `json` prints each host's output and result at the end
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    kind: TargetKind,
}

/// One host's output, set aside.
struct Captured {
    stdout: Spooled,
    stderr: Spooled,
}

/// One command on its way to the hosts.
struct Run<'a> {
    args: &'a RunArgs,
    /// Set under `--drain`.
    team: Option<&'a TeamRun<'a>>,
    options: HostOptions<'a>,
    loaded: &'a Arc<Loaded>,
    /// Sorted by name.
    hosts: &'a [&'a Host],
    script: &'a str,
}

impl RunArgs {
    /// Like `ssh`, a plain `run` takes no lock: it must work during a rollout, and when the record is what is broken.
    pub fn run(&self, project: &Project) -> Result<()> {
        if !self.drain {
            return self.run_as(project, None);
        }
        DeployFlags::from(self.lock).run(project, |run| {
            run.lock()?;
            self.run_as(project, Some(run))
        })
    }

    fn run_as(&self, project: &Project, team: Option<&TeamRun>) -> Result<()> {
        let target = self.kind.of(Some(&self.target))?;
        let loaded = &Arc::new(toolset::load_fleet_to_connect(project, target.filter(|_| !self.drain))?);
        let hosts = loaded.select_to_change(target)?;
        let log = RunLog::new(project, remote::STEP);
        let report = |event: Event| {
            log.record(&event);
            if let Some(run) = team {
                run.hear(&event);
            }
            match event {
                Event::Batch { number, batches, hosts } => tell(batch_heading(number, batches, hosts)),
                Event::Step { step, hosts } => tell(step_heading(step, hosts)),
                Event::Summary { hosts } => tell_summary(hosts),
                _ => {}
            }
        };

        let run = Run {
            args: self,
            team,
            options: HostOptions {
                target,
                parallelism: self.parallel.resolve(project.settings()),
                ..HostOptions::new(project, &report)
            },
            loaded,
            hosts: &hosts,
            script: &script(&self.command)?,
        };
        let _deferred = DeferInterrupts::start()?;
        let ended = match self.format {
            Format::Text => run.show_lines(),
            Format::Json => run.print_json(),
        };
        let conclude = if self.drain {
            commands::conclude_turns
        } else {
            commands::conclude
        };
        let result = ended.and_then(|ended| conclude(ended, &report));
        log.end(&result);
        result
    }
}

impl Run<'_> {
    fn on_each(&self, on_host: impl Fn(&StepContext, &Host) -> Result<Outcome> + Sync) -> Result<Ending> {
        let (options, loaded, policy) = (self.options, self.loaded, self.args.policy.resolve(&self.options));
        let on_batch = &|context: &StepContext, hosts: &[&Host]| {
            in_parallel(hosts, context.parallelism.hosts(), |host| on_host(context, host))
                .into_iter()
                .collect()
        };
        let Some(run) = self.team else {
            return commands::run(options, loaded, policy, on_batch);
        };
        let command = CommandInTurn {
            on_batch,
            restarts: false,
        };
        InTurn {
            options,
            run,
            loaded,
            policy,
            command,
            narrow: None,
            has_collectors: false,
        }
        .run()
    }

    fn on_host(&self, context: &StepContext, host: &Host, on_text: impl FnMut(Stream, &str)) -> Outcome {
        let hosts = [host];
        let request = StepRequest {
            timeout: self.args.timeout,
            ..StepRequest::new(remote::STEP, &hosts)
        };
        remote::on_host(context, host, self.script, &request, on_text)
    }

    fn show_lines(&self) -> Result<Ending> {
        let width = self
            .hosts
            .iter()
            .map(|host| host.name.chars().count())
            .max()
            .unwrap_or(0);
        self.on_each(|context, host| {
            let prefix = format!("{:width$} | ", host.name);
            Ok(self.on_host(context, host, |stream, text| show_prefixed(stream, &prefix, text)))
        })
    }

    fn print_json(&self) -> Result<Ending> {
        #[derive(serde::Serialize)]
        struct ShownResult<'a> {
            status: Status,
            detail: &'a str,
            stdout: &'a Spooled,
            stderr: &'a Spooled,
        }
        let spool = Spool::new()?;
        let outputs = Mutex::new(BTreeMap::new());
        let ended = self.on_each(|context, host| {
            let (outcome, output) = self.capture(context, host, &spool)?;
            lock(&outputs).insert(host.name.clone(), output);
            Ok(outcome)
        })?;
        let outputs = lock(&outputs);

        let nothing = Captured {
            stdout: spool.writer().finish()?,
            stderr: spool.writer().finish()?,
        };
        let mut shown = BTreeMap::new();
        for HostResult { last, .. } in self.hosts.iter().filter_map(|host| ended.results.of(&host.name)) {
            let Captured { stdout, stderr } = outputs.get(&last.host).unwrap_or(&nothing);
            let (status, detail) = (last.status, &last.detail);
            shown.insert(
                &last.host,
                ShownResult {
                    status,
                    detail,
                    stdout,
                    stderr,
                },
            );
        }
        output::json(&shown)?;
        Ok(ended)
    }

    fn capture(&self, context: &StepContext, host: &Host, spool: &Spool) -> Result<(Outcome, Captured)> {
        let mut stdout = spool.writer();
        let mut stderr = spool.writer();
        let outcome = self.on_host(context, host, |stream, text| {
            let writer = if stream == Stream::Out {
                &mut stdout
            } else {
                &mut stderr
            };
            writer.push(&text.replace("\r\n", "\n"));
        });
        let captured = Captured {
            stdout: stdout.finish()?,
            stderr: stderr.finish()?,
        };
        Ok((outcome, captured))
    }
}

fn tell_summary(results: &[HostResult]) {
    tell(format_args!("Summary: {}", tfleet_model::outcome::tally(results)));
    for HostResult { last, .. } in results.iter().filter(|result| result.last.status != Status::Ok) {
        tell(safe(&match last.step.as_str() {
            remote::STEP | ROLLOUT_STEP => format!("  {}: {}", last.host, last.detail),
            step => format!("  {}: {step}: {}", last.host, last.detail),
        }));
    }
}

fn show_prefixed(stream: Stream, prefix: &str, text: &str) {
    match stream {
        Stream::Out => output::during_work(output::stream(|out| Ok(write_prefixed(out, prefix, text)?))),
        Stream::Err => {
            let mut err = std::io::BufWriter::new(std::io::stderr().lock());
            // Nothing can be done about a stderr that is closed.
            let _ = write_prefixed(&mut err, prefix, text);
        }
    }
}

fn write_prefixed(out: &mut impl Write, prefix: &str, text: &str) -> std::io::Result<()> {
    for line in text.lines() {
        out.write_all(prefix.as_bytes())?;
        out.write_all(line.trim_end_matches('\r').as_bytes())?;
        out.write_all(b"\n")?;
    }
    Ok(())
}
