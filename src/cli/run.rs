//! `tfleet run`.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use super::manual::target_candidates;
use super::output::{Format, safe, tell};
use super::selection::Kind;
use super::spool::{Spool, Spooled};
use super::ssh::{Parallel, script};
use super::{output, tools};
use crate::base::error::Result;
use crate::base::parallel::in_parallel;
use crate::base::process::{DeferInterrupts, Stream};
use crate::config::{Project, parse_duration};
use crate::events;
use crate::events::{Outcome, Status};
use crate::fleet::Host;
use crate::ssh::run::on_host;
use crate::step::Runner;

#[derive(clap::Args)]
pub struct Args {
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
    parallel: Parallel,
    /// `json` prints each host's output and result at the end
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    kind: Kind,
}

/// One host's result, with its output set aside.
struct Captured {
    outcome: Outcome,
    stdout: Spooled,
    stderr: Spooled,
}

impl Args {
    pub fn run(&self, project: &Project) -> Result<()> {
        let loaded = tools::load(project, true)?;
        let hosts = loaded.select_to_change(self.kind.of(Some(&self.target))?)?;
        let runner = Runner::new(project, loaded, self.parallel.resolve(project), &|_| {});
        let script = script(&self.command)?;
        let _deferred = DeferInterrupts::start()?;
        let outcomes = match self.format {
            Format::Text => self.show_lines(&runner, &hosts, &script),
            Format::Json => self.print_json(&runner, &hosts, &script)?,
        };

        let failed: Vec<_> = outcomes.iter().filter(|outcome| outcome.status == Status::Failed).collect();
        tell(format_args!("Summary: {} ok, {} failed", outcomes.len() - failed.len(), failed.len()));
        for outcome in failed {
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
                let writer = if stream == Stream::Out { &mut stdout } else { &mut stderr };
                writer.push(&text.replace("\r\n", "\n"));
            });
            Ok(Captured { outcome, stdout: stdout.finish()?, stderr: stderr.finish()? })
        });
        let captured = captured.into_iter().collect::<Result<Vec<_>>>()?;

        #[derive(serde::Serialize)]
        struct Shown<'a> {
            status: Status,
            detail: &'a str,
            stdout: &'a Spooled,
            stderr: &'a Spooled,
        }
        let mut shown = BTreeMap::new();
        for Captured { outcome, stdout, stderr } in &captured {
            shown.insert(&outcome.host, Shown { status: outcome.status, detail: &outcome.detail, stdout, stderr });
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
