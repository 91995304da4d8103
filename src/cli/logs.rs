//! `tfleet logs`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use console::style;
use serde_json::{Value, json};
use tfleet_base::error::{ErrorKind, Result, suggestion};
use tfleet_base::wording::one_line;
use tfleet_base::{error, limits};
use tfleet_config::ProjectDir;
use tfleet_model::outcome::Status;

use super::output;
use super::output::{Format, safe, safe_with_colours};
use super::selection::one_host;
use crate::run_log;
use crate::run_log::{Line, LineKind, LoggedRun};

/// `--list` has them all.
const EARLIER_RUNS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct LogsArgs {
    /// Only what concerns this host
    #[arg(add = one_host())]
    host: Option<String>,
    /// Show this run [default: the latest, or the latest that reached the host]
    #[arg(long, value_name = "ID", conflicts_with = "list")]
    run: Option<u64>,
    /// List the runs and how they ended
    #[arg(long)]
    list: bool,
    /// `json` gives each line with its time, host and step
    #[arg(long, default_value = "text")]
    format: Format,
}

impl LogsArgs {
    pub fn run(&self, project: &ProjectDir) -> Result<()> {
        let most = if self.list { usize::MAX } else { 1 + EARLIER_RUNS_SHOWN };
        let runs = self.read(project, most)?;
        match (self.list, self.format) {
            (true, Format::Json) => output::json(&json!({"runs": Vec::from_iter(runs.iter().map(overview))})),
            (true, Format::Text) => self.list_runs(&runs),
            (false, Format::Json) => {
                let mut shown = overview(&runs[0]);
                shown["lines"] = json!(self.lines_of(&runs[0]));
                output::json(&shown)
            }
            (false, Format::Text) => {
                output::lines(self.by_host(&runs[0]))?;
                if runs.len() > 1 {
                    output::lines(["", "Earlier runs, for --run:"])?;
                }
                self.list_runs(&runs[1..])
            }
        }
    }

    /// At least one run, newest first.
    fn read(&self, project: &ProjectDir, most: usize) -> Result<Vec<LoggedRun>> {
        let mut ids = run_log::ids(project)?;
        if let Some(id) = self.run {
            if !ids.contains(&id) {
                let error = error!("there is no log of run {id}";
                    "`tfleet logs --list` shows the last {} runs, which are kept", limits::LOGGED_RUNS);
                return Err(error.kind(ErrorKind::NoMatch));
            }
            ids = vec![id];
        }
        let mut runs = Vec::new();
        let mut known_hosts = BTreeSet::new();
        for &id in ids.iter().rev() {
            let run = match LoggedRun::read(project, id) {
                Ok(run) => run,
                Err(error) if self.run.is_some() => return Err(error),
                Err(error) => {
                    log::warn!("{error}");
                    continue;
                }
            };
            if self.host.is_none() || run.lines.iter().any(|line| line.host == self.host) {
                runs.push(run);
            } else {
                known_hosts.extend(run.lines.into_iter().filter_map(|line| line.host));
            }
            if runs.len() == most {
                break;
            }
        }
        match &self.host {
            _ if !runs.is_empty() => Ok(runs),
            Some(host) if !known_hosts.is_empty() => {
                let known = suggestion(host, known_hosts.iter().map(String::as_str));
                let error = error!("no log mentions `{host}`"; "{known}");
                Err(error.kind(ErrorKind::NoMatch))
            }
            _ => Err(error!("no run has left such a log in this clone";
                "`up`, `configure`, `down`, `run` and `puppet apply` each leave one")
            .kind(ErrorKind::NoMatch)),
        }
    }

    /// A host also gets what a program printed here on its behalf, unless the tool has said what it did on that host.
    fn lines_of<'a>(&self, run: &'a LoggedRun) -> Vec<&'a Line> {
        if self.host.is_none() {
            return run.lines.iter().collect();
        }
        let is_own = |line: &&Line| line.host == self.host;
        let own_tasks = run
            .lines
            .iter()
            .filter(is_own)
            .filter(|line| line.kind == LineKind::Task);
        let steps_with_tasks: HashSet<_> = own_tasks.map(|line| &line.step).collect();
        let mut running = None;
        let mut lines = Vec::new();
        for line in &run.lines {
            if is_own(&line) && line.kind == LineKind::Status {
                running = (line.status == Some(Status::Running)).then_some(&line.step);
            }
            let is_on_its_behalf = line.host.is_none() && running == Some(&line.step);
            if is_own(&line) || (is_on_its_behalf && !steps_with_tasks.contains(&line.step)) {
                lines.push(line);
            }
        }
        lines
    }

    fn by_host(&self, run: &LoggedRun) -> Vec<String> {
        let mut sections: BTreeMap<Option<&String>, Vec<&Line>> = BTreeMap::new();
        for line in self.lines_of(run).into_iter().filter(|line| line.kind != LineKind::End) {
            sections
                .entry(self.host.as_ref().or(line.host.as_ref()))
                .or_default()
                .push(line);
        }
        let heading = &run.heading;
        let title = format!(
            "Run {}: {}, by {}, at {}",
            run.id, heading.command, heading.by, heading.time
        );
        let mut shown = vec![style(safe(&title)).bold().to_string()];
        for (host, lines) in sections {
            let name = host.map_or("On this computer", String::as_str);
            shown.push(format!("\n{}", style(safe(name)).bold()));
            for line in lines {
                let time = style(line.time.time_of_day()).dim();
                shown.extend(
                    describe(line)
                        .lines()
                        .map(|text| format!("  {time}  {}", safe_with_colours(text))),
                );
            }
        }
        shown.push(format!("\nEnded: {}", safe(&ending(run))));
        shown
    }

    fn list_runs(&self, runs: &[LoggedRun]) -> Result<()> {
        let rows = runs.iter().map(|run| {
            let is_own_status = |line: &&Line| line.kind == LineKind::Status && line.host == self.host;
            let last = run.lines.iter().rfind(is_own_status);
            let heading = &run.heading;
            [
                run.id.to_string(),
                heading.time.to_string(),
                heading.command.clone(),
                heading.by.clone(),
                one_line(&last.map_or_else(|| ending(run), describe)),
            ]
        });
        output::table(["RUN", "STARTED", "COMMAND", "BY", "ENDED"], rows)
    }
}

fn describe(line: &Line) -> String {
    let step = line.step.as_deref().unwrap_or_default();
    match (line.kind, line.status) {
        (LineKind::Note | LineKind::End, _) => line.text.clone(),
        (LineKind::Output | LineKind::Task, _) => {
            let lines: Vec<String> = line.text.lines().map(|text| format!("{step} | {text}")).collect();
            lines.join("\n")
        }
        (_, Some(Status::Ok)) => format!("{step}: ok: {}", line.text),
        (_, Some(Status::Failed)) => format!("{step}: FAILED: {}", line.text),
        _ if line.text.is_empty() => format!("{step}: started"),
        _ => format!("{step}: {}", line.text),
    }
}

fn ending(run: &LoggedRun) -> String {
    match run.end() {
        Some(end) => end.text.clone(),
        None => "not yet, or it was killed".to_owned(),
    }
}

fn overview(run: &LoggedRun) -> Value {
    json!({
        "id": run.id, "time": run.heading.time, "command": run.heading.command, "by": run.heading.by,
        "status": run.end().and_then(|end| end.status), "detail": ending(run),
    })
}
