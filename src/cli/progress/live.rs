//! A spinner for each host that is being worked on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::style;
use tfleet_base::clock::in_seconds;
use tfleet_base::parallel::lock;
use tfleet_base::wording::{count, one_line, printable};
use tfleet_model::outcome::Status;
use tfleet_tools::tool::events::Event;

use crate::cli::status_lines;

const FRAME: Duration = Duration::from_millis(100);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const MOST_HOSTS: usize = 10;

pub struct Live(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    hosts: BTreeMap<String, Activity>,
    activity: Option<String>,
    /// A step may be prompting.
    is_lent: bool,
    frame: usize,
}

struct Activity {
    step: String,
    start: Instant,
    detail: String,
    /// How long its tries may go on.
    limit: Option<Duration>,
}

impl Live {
    pub fn start() -> Self {
        let board = Arc::new(Mutex::new(Board::default()));
        let watched = Arc::downgrade(&board);
        std::thread::spawn(move || {
            while let Some(board) = watched.upgrade() {
                lock(&board).draw_next_frame();
                drop(board);
                std::thread::sleep(FRAME);
            }
        });
        Self(board)
    }

    pub fn update(&self, event: &Event) {
        let mut board = lock(&self.0);
        match *event {
            Event::Terminal { is_lent } => board.is_lent = is_lent,
            Event::Activity(activity) => board.activity = activity.map(str::to_owned),
            Event::Host {
                host,
                step,
                status: Status::Running,
                detail,
                waited,
            } => {
                let work = board.hosts.entry(host.to_owned()).or_insert_with(|| Activity {
                    step: step.to_owned(),
                    start: Instant::now(),
                    detail: String::new(),
                    limit: None,
                });
                // The next try must not hide why the last one failed.
                if !detail.is_empty() {
                    work.detail = one_line(detail);
                }
                work.limit = waited
                    .map(|waited| Duration::from_secs(waited.limit_seconds))
                    .or(work.limit);
            }
            Event::Host { host, .. } => {
                board.hosts.remove(host);
            }
            // Other hosts may be in a step of their own.
            Event::Step { hosts, .. } => {
                for &host in hosts {
                    board.hosts.remove(host);
                }
            }
            Event::Summary { .. } => board.hosts.clear(),
            _ => return,
        }
        // Terraform or a prompt may write next, and cannot take the lines back.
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
    fn is_blank(&self) -> bool {
        self.is_lent || (self.hosts.is_empty() && self.activity.is_none())
    }

    fn draw_next_frame(&mut self) {
        if self.is_blank() {
            return;
        }
        self.frame = (self.frame + 1) % SPINNER.len();
        let spinner = style(SPINNER[self.frame]).cyan().for_stderr();
        let mut lines = Vec::from_iter(self.activity.iter().map(|activity| format!("{spinner} {activity}")));
        for (host, work) in self.hosts.iter().take(MOST_HOSTS) {
            lines.push(format!("{spinner} {}", printable(&work.describe(host))));
        }
        if self.hosts.len() > MOST_HOSTS {
            lines.push(format!("  and {}", count(self.hosts.len() - MOST_HOSTS, "more host")));
        }
        status_lines::draw(&lines);
    }
}

impl Activity {
    /// The time comes first, since a narrow screen cuts the end.
    fn describe(&self, host: &str) -> String {
        let mut line = format!("{host}: {}, {}", self.step, in_seconds(self.start.elapsed()));
        if let Some(limit) = self.limit {
            line += &format!(" of {}", in_seconds(limit));
        }
        if !self.detail.is_empty() {
            line += &format!(": {}", self.detail);
        }
        line
    }
}
