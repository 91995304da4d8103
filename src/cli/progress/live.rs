//! What is going on now: on a terminal one line for each host, and elsewhere a sign of life after a long silence.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::style;
use tfleet_base::clock::in_seconds;
use tfleet_base::parallel::lock;
use tfleet_base::wording::{count, one_line, printable};
use tfleet_model::outcome::Status;
use tfleet_process::Prompt;
use tfleet_rollout::APPLY_STEP;
use tfleet_tools::tool::LineKind;
use tfleet_tools::tool::events::Event;

use crate::cli::output::tell;
use crate::cli::status_lines;

const FRAME: Duration = Duration::from_millis(100);
/// Some CI systems end a job that prints nothing.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MOST_HOSTS: usize = 10;

pub struct Live(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    hosts: BTreeMap<String, Activity>,
    /// Work that is no host's, such as Terraform's.
    common: Option<Activity>,
    /// The hosts whose machines that work takes down.
    applying: Vec<String>,
    budget_health: HashMap<String, String>,
    is_prompting: bool,
    frame: usize,
}

struct Activity {
    step: String,
    start: Instant,
    /// What the step has said of itself, such as why its last try failed.
    detail: String,
    last_line: String,
    /// The tool names its tasks, which says more than its other lines do.
    has_headings: bool,
    /// How long its tries may go on.
    limit: Option<Duration>,
}

impl Live {
    pub fn start(draws: bool) -> Self {
        let board = Arc::new(Mutex::new(Board::default()));
        let (watched, start) = (Arc::downgrade(&board), Instant::now());
        std::thread::spawn(move || {
            while let Some(board) = watched.upgrade() {
                if draws {
                    lock(&board).draw_next_frame();
                } else if status_lines::last_printed().unwrap_or(start).elapsed() > LONGEST_SILENCE {
                    lock(&board).show_sign_of_life();
                }
                drop(board);
                std::thread::sleep(FRAME);
            }
        });
        Self(board)
    }

    pub fn update(&self, event: &Event) {
        let mut board = lock(&self.0);
        board.update(event);
        // A question may be written next, and cannot take the lines back.
        if board.is_blank() {
            status_lines::draw(&[]);
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        *lock(&self.0) = Board::default();
        status_lines::draw(&[]);
    }
}

impl Board {
    fn update(&mut self, event: &Event) {
        match *event {
            Event::Prompt { prompt, .. } => {
                self.is_prompting = prompt.is_some();
                if prompt == Some(Prompt::OnTerminal) {
                    status_lines::leave();
                }
            }
            Event::Activity(Some(work)) => self.common = Some(Activity::new(work)),
            Event::Activity(None) => (self.common, self.applying) = (None, Vec::new()),
            Event::Applying(hosts) => self.applying = hosts.iter().map(ToString::to_string).collect(),
            Event::BudgetHealth { host, health } => {
                self.budget_health.insert(host.to_owned(), health.to_owned());
            }
            Event::Terraform { line, .. } => {
                if let Some(work) = &mut self.common {
                    work.hear(line, LineKind::Output);
                }
            }
            Event::Output { host, step, line, kind } => self.hear(host, step, line, kind),
            Event::Host {
                host,
                step,
                status: Status::Running,
                detail,
                waited,
            } => {
                let work = self.hosts.entry(host.to_owned()).or_insert_with(|| Activity::new(step));
                // The next try must not hide why the last one failed.
                if !detail.is_empty() {
                    work.detail = one_line(detail);
                }
                if let Some(waited) = waited {
                    work.limit = Some(Duration::from_secs(waited.limit_seconds));
                }
            }
            Event::Host { host, .. } => {
                self.hosts.remove(host);
            }
            // Other hosts may be in a step of their own.
            Event::Step { hosts, .. } => {
                for &host in hosts {
                    self.hosts.remove(host);
                }
            }
            Event::Summary { .. } => self.hosts.clear(),
            _ => {}
        }
    }

    /// A program on this computer speaks for each host of its step.
    fn hear(&mut self, host: Option<&str>, step: &str, line: &str, kind: LineKind) {
        if let Some(host) = host {
            if let Some(work) = self.hosts.get_mut(host) {
                work.hear(line, kind);
            }
            return;
        }
        for work in self.hosts.values_mut().take(MOST_HOSTS).filter(|it| it.step == step) {
            work.hear(line, kind);
        }
    }

    fn is_blank(&self) -> bool {
        self.is_prompting || (self.hosts.is_empty() && self.common.is_none())
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut hosts = Vec::from_iter(self.hosts.iter().map(|(host, work)| (host, &*work.step, work)));
        if let Some(work) = &self.common {
            lines.push(format!("{}{}", work.timed(&work.step), work.news()));
            hosts.extend(self.applying.iter().map(|host| (host, APPLY_STEP, work)));
        }
        for &(host, phase, work) in hosts.iter().take(MOST_HOSTS) {
            // The news comes last, since a narrow screen cuts the end.
            let mut line = format!("{host}: {}", work.timed(phase));
            if let Some(health) = self.budget_health.get(host) {
                line += &format!(" ({health})");
            }
            if phase == work.step {
                line += &work.news();
            }
            lines.push(line);
        }
        if hosts.len() > MOST_HOSTS {
            lines.push(format!("and {}", count(hosts.len() - MOST_HOSTS, "more host")));
        }
        lines.iter().map(|line| printable(line).into_owned()).collect()
    }

    fn draw_next_frame(&mut self) {
        if self.is_blank() {
            return;
        }
        self.frame = (self.frame + 1) % SPINNER.len();
        let spinner = style(SPINNER[self.frame]).cyan().for_stderr();
        status_lines::draw(&Vec::from_iter(
            self.lines().iter().map(|line| format!("{spinner} {line}")),
        ));
    }

    fn show_sign_of_life(&self) {
        for line in self.lines().iter().filter(|_| !self.is_blank()) {
            tell(format_args!("...    still at work: {line}"));
        }
    }
}

impl Activity {
    fn new(step: &str) -> Self {
        Self {
            step: step.to_owned(),
            start: Instant::now(),
            detail: String::new(),
            last_line: String::new(),
            has_headings: false,
            limit: None,
        }
    }

    fn hear(&mut self, line: &str, kind: LineKind) {
        self.has_headings |= kind == LineKind::Heading;
        let is_news = kind == LineKind::Heading || (kind == LineKind::Output && !self.has_headings);
        if is_news && !line.trim().is_empty() {
            self.last_line = one_line(console::strip_ansi_codes(line).trim_end_matches('*'));
        }
    }

    fn timed(&self, phase: &str) -> String {
        let mut text = format!("{phase}, {}", in_seconds(self.start.elapsed()));
        if let Some(limit) = self.limit {
            text += &format!(" of {}", in_seconds(limit));
        }
        text
    }

    fn news(&self) -> String {
        let news = [&self.detail, &self.last_line].into_iter().find(|it| !it.is_empty());
        news.map(|news| format!(": {news}")).unwrap_or_default()
    }
}
