//! `tfleet run`.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use super::manual::target_candidates;
use super::output;
use super::output::{Format, safe, tell};
use super::progress::summary_heading;
use super::selection::TargetKind;
use super::spool::{Spool, Spooled};
use super::ssh::{ParallelFlag, script};
use crate::base::error::Result;
use crate::base::parallel::in_parallel;
use crate::base::process::{DeferInterrupts, Stream};
use crate::config::{Project, parse_duration};
use crate::fleet::Host;
use crate::rollout::remote::on_host;
use crate::tool::events::{Outcome, Status};
use crate::tool::{Runner, events};
use crate::toolset;

#[derive(clap::Args)]
pub struct RunArgs {
    /// A glob, or a compound expression such as 'web* and G@os:Debian'
    #[arg(add = clap_complete::ArgValueCandidates::new(target_candidates))]
    target: String,
    /// One word is a shell command. Several are a program and its arguments, passed as they are
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// How long the command may take on each host
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
    #[command(flatten)]
    parallel: ParallelFlag,
    /// `json` prints each host's output and result at the end
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    kind: TargetKind,
}

/// One host's result, with its output set aside.
struct Captured {
    outcome: Outcome,
    stdout: Spooled,
    stderr: Spooled,
}

impl RunArgs {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = toolset::load_fleet_to_connect(project)?.leak();
        let hosts = loaded.select_to_change(self.kind.of(Some(&self.target))?)?;
        let runner = Runner::new(project, loaded, self.parallel.resolve(project), &|_| {});
        let script = script(&self.command)?;
        let _deferred = DeferInterrupts::start()?;
        let outcomes = match self.format {
            Format::Text => self.show_lines(&runner, &hosts, &script),
            Format::Json => self.print_json(&runner, &hosts, &script)?,
        };

        tell(summary_heading(&outcomes));
        for outcome in outcomes.iter().filter(|outcome| outcome.has_failed()) {
            tell(safe(&format!("  {}: {}", outcome.host, outcome.detail)));
        }
        events::verdict(&outcomes)
    }

    fn show_lines(&self, runner: &Runner, hosts: &[&Host], script: &str) -> Vec<Outcome> {
        let width = hosts.iter().map(|host| host.name.chars().count()).max().unwrap_or(0);
        in_parallel(hosts, runner.parallelism.hosts(), |host| {
            let prefix = format!("{:width$} | ", host.name);
            on_host(runner, host, script, self.timeout, |stream, text| match stream {
                Stream::Out => output::during_work(output::stream(|out| Ok(write_prefixed(out, &prefix, text)?))),
                Stream::Err => {
                    let mut err = std::io::BufWriter::new(std::io::stderr().lock());
                    // Nothing can be done about a stderr that is closed.
                    let _ = write_prefixed(&mut err, &prefix, text);
                }
            })
        })
    }

    fn print_json(&self, runner: &Runner, hosts: &[&Host], script: &str) -> Result<Vec<Outcome>> {
        let spool = Spool::new()?;
        let captured = in_parallel(hosts, runner.parallelism.hosts(), |host| {
            let mut stdout = spool.writer();
            let mut stderr = spool.writer();
            let outcome = on_host(runner, host, script, self.timeout, |stream, text| {
                let writer = if stream == Stream::Out {
                    &mut stdout
                } else {
                    &mut stderr
                };
                writer.push(&text.replace("\r\n", "\n"));
            });
            Ok(Captured {
                outcome,
                stdout: stdout.finish()?,
                stderr: stderr.finish()?,
            })
        });
        let captured = captured.into_iter().collect::<Result<Vec<_>>>()?;

        #[derive(serde::Serialize)]
        struct ShownResult<'a> {
            status: Status,
            detail: &'a str,
            stdout: &'a Spooled,
            stderr: &'a Spooled,
        }
        let mut shown = BTreeMap::new();
        for Captured {
            outcome,
            stdout,
            stderr,
        } in &captured
        {
            shown.insert(
                &outcome.host,
                ShownResult {
                    status: outcome.status,
                    detail: &outcome.detail,
                    stdout,
                    stderr,
                },
            );
        }
        output::json(&shown)?;
        Ok(captured.into_iter().map(|captured| captured.outcome).collect())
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
