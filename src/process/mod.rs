//! Child processes with deadlines and interruption.

mod interrupt;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

pub use self::interrupt::{DeferInterrupts, interrupted, stop_if_interrupted};
use crate::error::{Error, Result, error};
use crate::limits;

/// How often a waiting parent looks for a deadline or an interrupt.
const TICK: Duration = Duration::from_millis(25);
/// How long output may trail the end of a child.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Stream {
    Out,
    Err,
}

pub struct Finished {
    /// `None` if the child ran out of time.
    pub status: Option<ExitStatus>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    pub fn success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    pub fn code(&self) -> Option<i32> {
        self.status.and_then(|status| status.code())
    }

    /// How the child ended, in words.
    pub fn ending(&self) -> String {
        match (self.status, self.code()) {
            (None, _) => "timed out".to_owned(),
            (_, Some(code)) => format!("exit {code}"),
            (Some(status), None) => status.to_string(),
        }
    }

    /// How the child ended, with the last thing that it said.
    pub fn complaint(&self) -> String {
        match self.stderr.lines().map(str::trim).rfind(|line| !line.is_empty()) {
            Some(line) => format!("{}: {line}", self.ending()),
            None => self.ending(),
        }
    }
}

/// One run of a program, in a process group of its own.
pub struct Job {
    command: Command,
    input: Vec<u8>,
    timeout: Option<Duration>,
    holds_a_lock: bool,
}

impl Job {
    pub fn new(command: Command) -> Self {
        Self { command, input: Vec::new(), timeout: None, holds_a_lock: false }
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: timeout.into(), ..self }
    }

    /// The child is interrupted once and then waited for, where others are killed.
    /// Its stdout goes straight to our stderr, so that it can still write if we die first.
    pub fn holding_a_lock(self) -> Self {
        Self { holds_a_lock: true, ..self }
    }

    pub fn run(self) -> Result<Finished> {
        self.watch(|_, _| {})
    }

    /// Runs the program, and hands each line of its output to `on_line` as it comes.
    pub fn watch(mut self, mut on_line: impl FnMut(Stream, &[u8])) -> Result<Finished> {
        let _deferred = DeferInterrupts::start()?;
        stop_if_interrupted()?;
        let stdout = if self.holds_a_lock { Stdio::from(std::io::stderr()) } else { Stdio::piped() };
        self.command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).process_group(0);
        if self.holds_a_lock {
            interrupt_when_orphaned(&mut self.command);
        }
        let mut child = spawn(&mut self.command)?;
        let lines = start_pipes(&mut child, self.input);

        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let (mut ended, mut signalled, mut timed_out) = (None, false, false);
        let status = loop {
            // A daemon that the child started may hold the pipes open, so after the child's end silence is enough.
            match (lines.recv_timeout(if ended.is_some() { LINGER } else { TICK }), ended) {
                (Ok((stream, line)), _) => {
                    on_line(stream, &line);
                    if stream == Stream::Out { &mut stdout } else { &mut stderr }.extend(line);
                }
                (Err(_), Some(status)) => break status,
                (Err(silence), None) => {
                    ended = child.try_wait()?;
                    if ended.is_none() && silence == RecvTimeoutError::Disconnected {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                }
            }
            let overdue = deadline.is_some_and(|deadline| Instant::now() > deadline);
            let flooded = stdout.len() + stderr.len() > limits::STATE_BYTES;
            if ended.is_none() && !signalled && (overdue || flooded || interrupted()) {
                (signalled, timed_out) = (true, overdue);
                let pid = Pid::from_child(&child);
                // The child may have just ended, which is as good.
                let _ = match self.holds_a_lock {
                    true => rustix::process::kill_process(pid, Signal::INT),
                    false => rustix::process::kill_process_group(pid, Signal::KILL),
                };
            }
        };
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        Ok(Finished { status: (!timed_out).then_some(status), stdout, stderr })
    }
}

/// Feeds the child its input and returns the lines of its output.
fn start_pipes(child: &mut Child, input: Vec<u8>) -> mpsc::Receiver<(Stream, Vec<u8>)> {
    let (sender, lines) = mpsc::sync_channel(1024);
    let relay = |pipe: Box<dyn Read + Send>, stream| {
        let sender = sender.clone();
        std::thread::spawn(move || {
            let mut pipe = BufReader::new(pipe.take(limits::STATE_BYTES as u64 + 1));
            let mut line = Vec::new();
            while pipe.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                if sender.send((stream, std::mem::take(&mut line))).is_err() {
                    break;
                }
            }
        });
    };
    if let Some(pipe) = child.stdout.take() {
        relay(Box::new(pipe), Stream::Out);
    }
    if let Some(pipe) = child.stderr.take() {
        relay(Box::new(pipe), Stream::Err);
    }
    if let Some(mut pipe) = child.stdin.take().filter(|_| !input.is_empty()) {
        // A child that stops reading says why through its exit status.
        std::thread::spawn(move || pipe.write_all(&input));
    }
    lines
}

/// Has the kernel interrupt the child if tfleet is killed, so that it releases its lock.
fn interrupt_when_orphaned(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the hook makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::INT))?));
    }
    #[cfg(not(target_os = "linux"))]
    let _ = command;
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().map_err(|error| cannot_run(command, &error))
}

pub fn cannot_run(command: &Command, error: &std::io::Error) -> Error {
    error!("cannot run `{}`: {error}", command.get_program().display(); "install it, or put it on PATH")
}
