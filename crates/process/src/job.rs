//! One run of a program, with a deadline, that Ctrl-C can end.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tfleet_base::error::Result;
use tfleet_base::{bail, limits, stage};

use super::lines::Lines;
use super::pipes::Watcher;
use super::supervisor::Supervision;
use super::{
    DeferInterrupts, Finished, Stream, Terminal, interrupted, log_start, pipes, stop_if_interrupted, supervisor,
};
use crate::Prompt;

/// How much of the end of stderr is kept for error messages.
const STDERR_TAIL_BYTES: usize = 64 * 1024;
/// An unfinished line that stays so for this long is taken for a prompt.
const PROMPT_SILENCE: Duration = Duration::from_millis(250);

pub struct Job {
    command: Command,
    input: Vec<u8>,
    timeout: Option<Duration>,
    supervision: Option<Supervision>,
    terminal: Option<Terminal>,
    longest_line: usize,
    shows_prompts: bool,
    secret_arguments: Vec<OsString>,
}

impl Job {
    /// The program has no terminal, so one that tries to prompt fails instead of waiting.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            input: Vec::new(),
            timeout: None,
            supervision: None,
            terminal: None,
            longest_line: limits::OUTPUT_LINE_BYTES,
            shows_prompts: false,
            secret_arguments: Vec::new(),
        }
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self {
            timeout: timeout.into(),
            ..self
        }
    }

    /// For a program that changes things. With a terminal, it may prompt on that.
    pub fn supervised(self, supervision: Supervision, terminal: Option<Terminal>) -> Self {
        Self {
            supervision: Some(supervision),
            terminal,
            ..self
        }
    }

    /// If the program has the terminal, a line that it leaves unfinished is handed on, since it may be a question.
    pub fn showing_prompts(self) -> Self {
        Self {
            shows_prompts: true,
            ..self
        }
    }

    /// For output that is parsed a line at a time.
    pub fn longest_line(self, longest_line: usize) -> Self {
        Self { longest_line, ..self }
    }

    /// Keeps some arguments out of the log.
    pub fn hiding_arguments(mut self, is_secret: impl Fn(&str) -> bool) -> Self {
        for argument in self.command.get_args() {
            if is_secret(&argument.to_string_lossy()) {
                self.secret_arguments.push(argument.to_owned());
            }
        }
        self
    }

    /// Runs the program, and keeps its stdout.
    pub fn run(self) -> Result<Finished> {
        self.run_showing_stderr(|_| {})
    }

    /// The same, with each block of stderr handed to `on_text` as it comes.
    pub fn run_showing_stderr(self, mut on_text: impl FnMut(&str)) -> Result<Finished> {
        self.execute(Some(Vec::new()), &mut |_, text| on_text(text))
    }

    /// Runs the program, and hands on its output as it comes, in the blocks that [`Lines`] describes.
    pub fn watch(self, mut on_text: impl FnMut(Stream, &str)) -> Result<Finished> {
        self.execute(None, &mut on_text)
    }

    /// The same, and says when the program starts and ceases to prompt.
    pub fn watch_with_prompts(
        self,
        mut on_text: impl FnMut(Stream, &str),
        on_prompt: impl Fn(Option<Prompt>),
    ) -> Result<Finished> {
        self.supervise(None, &mut on_text, &on_prompt)
    }

    fn execute(self, kept_stdout: Option<Vec<u8>>, on_text: &mut dyn FnMut(Stream, &str)) -> Result<Finished> {
        self.supervise(kept_stdout, on_text, &|_| {})
    }

    fn supervise(
        mut self,
        kept_stdout: Option<Vec<u8>>,
        on_text: &mut dyn FnMut(Stream, &str),
        on_prompt: &dyn Fn(Option<Prompt>),
    ) -> Result<Finished> {
        let _deferred = DeferInterrupts::start()?;
        super::lease::admit(&mut self.command)?;
        stop_if_interrupted()?;
        log_start(&self.command, &self.secret_arguments);
        let started = Instant::now();
        let program = self.command.get_program().to_owned();
        let mut running = Running {
            on_text,
            kept_stdout,
            stdout_lines: Lines::new(self.longest_line),
            stderr_lines: Lines::new(self.longest_line),
            stderr_tail: String::new(),
            last_output: Instant::now(),
            terminal: self.terminal.as_ref().filter(|_| self.shows_prompts),
            on_prompt,
            prompt: None,
            is_supervised: self.supervision.is_some(),
            deadline: self.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            stopped_for: None,
        };
        let mut command = match self.supervision {
            Some(supervision) => {
                super::find_program(&program)?;
                supervisor::wrap(&self.command, supervision, self.terminal.as_ref())?
            }
            None => killed_when_we_die(self.command),
        };
        let reads_terminal = self.terminal.is_some() && self.input.is_empty() && std::io::stdin().is_terminal();
        command.stdin(if reads_terminal {
            Stdio::inherit()
        } else {
            Stdio::piped()
        });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        if self.terminal.is_some() {
            command.process_group(0);
        } else {
            start_in_new_session(&mut command);
        }

        let mut child = super::spawn(&mut command)?;
        if let Some(terminal) = &self.terminal {
            terminal.hand_to(Pid::from_child(&child));
        }
        let status = pipes::pump(&mut child, &self.input, &mut running)?;
        running.hand_on(Lines::finish);
        if running.has_printed_too_much() {
            bail!(
                "`{}` printed more than the limit of {} MiB",
                program.display(),
                limits::STATE_BYTES / limits::MIB
            );
        }
        // Its end is our doing, and no error of its own that a caller should explain.
        if running.stopped_for == Some(StopReason::Interrupt) && !running.is_supervised {
            stop_if_interrupted()?;
        }
        let timed_out = running.stopped_for == Some(StopReason::Deadline);
        let finished = Finished {
            status: if timed_out { None } else { Some(status) },
            stdout: running.kept_stdout.unwrap_or_default(),
            stderr: running.stderr_tail,
        };
        log::trace!(
            "{} ended after {}: {}",
            program.display(),
            stage::spell(started.elapsed()),
            finished.ending()
        );
        Ok(finished)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum StopReason {
    Deadline,
    TooMuchOutput,
    Interrupt,
}

struct Running<'a> {
    on_text: &'a mut dyn FnMut(Stream, &str),
    /// With this, stdout is not handed on.
    kept_stdout: Option<Vec<u8>>,
    stdout_lines: Lines,
    stderr_lines: Lines,
    stderr_tail: String,
    last_output: Instant,
    /// Set if the program may prompt on it.
    terminal: Option<&'a Terminal>,
    on_prompt: &'a dyn Fn(Option<Prompt>),
    prompt: Option<Prompt>,
    is_supervised: bool,
    deadline: Option<Instant>,
    stopped_for: Option<StopReason>,
}

impl Running<'_> {
    fn has_printed_too_much(&self) -> bool {
        self.kept_stdout
            .as_ref()
            .is_some_and(|kept| kept.len() > limits::STATE_BYTES)
    }

    fn reason_to_stop(&self) -> Option<StopReason> {
        if interrupted() {
            Some(StopReason::Interrupt)
        } else if self.has_printed_too_much() {
            Some(StopReason::TooMuchOutput)
        } else if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            Some(StopReason::Deadline)
        } else {
            None
        }
    }

    /// Hands on the block that `take` gets from each stream, and returns whether there was one.
    fn hand_on(&mut self, take: fn(&mut Lines) -> Option<String>) -> bool {
        let (out, err) = (take(&mut self.stdout_lines), take(&mut self.stderr_lines));
        if let Some(text) = &out {
            self.deliver(Stream::Out, text);
        }
        if let Some(text) = &err {
            self.deliver(Stream::Err, text);
        }
        out.is_some() || err.is_some()
    }

    fn look_for_prompt(&mut self, terminal: &Terminal) {
        let has_asked = self.last_output.elapsed() > PROMPT_SILENCE && self.hand_on(Lines::unfinished_line);
        let prompt = if has_asked {
            Some(Prompt::InOutput)
        } else {
            terminal.prompt()
        };
        // What a program prints after such a question may belong to it, so that lasts until its end.
        if prompt != self.prompt && self.prompt != Some(Prompt::InOutput) {
            self.prompt = prompt;
            (self.on_prompt)(prompt);
        }
    }

    fn deliver(&mut self, stream: Stream, text: &str) {
        (self.on_text)(stream, text);
        if stream == Stream::Err {
            self.stderr_tail += text;
            keep_last_lines(&mut self.stderr_tail, STDERR_TAIL_BYTES);
        }
    }
}

impl Watcher for Running<'_> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        self.last_output = Instant::now();
        let block = match (stream, &mut self.kept_stdout) {
            (Stream::Out, Some(kept)) => return kept.extend_from_slice(bytes),
            (Stream::Out, None) => self.stdout_lines.push(bytes),
            (Stream::Err, _) => self.stderr_lines.push(bytes),
        };
        if let Some(text) = block {
            self.deliver(stream, &text);
        }
    }

    fn tick(&mut self, child: &Child) {
        if let Some(terminal) = self.terminal {
            self.look_for_prompt(terminal);
        }
        if self.stopped_for.is_some() {
            return;
        }
        self.stopped_for = self.reason_to_stop();
        if self.stopped_for.is_some() {
            let pid = Pid::from_child(child);
            // The child may have just ended, which is as good.
            let _ = if self.is_supervised {
                rustix::process::kill_process(pid, Signal::TERM)
            } else {
                rustix::process::kill_process_group(pid, Signal::KILL)
            };
        }
    }
}

/// Drops whole lines from the start until the text fits. Half a line could hold half a secret, which nothing would
/// hide.
fn keep_last_lines(text: &mut String, most_bytes: usize) {
    if text.len() > most_bytes {
        let excess = text.ceil_char_boundary(text.len() - most_bytes);
        let cut = text[excess..]
            .find('\n')
            .map_or(text.len(), |newline| excess + newline + 1);
        text.drain(..cut);
    }
}

/// A session of its own is also a process group of its own, and has no terminal.
fn start_in_new_session(command: &mut Command) {
    // SAFETY: the hook makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            rustix::process::setsid()?;
            Ok(())
        });
    }
}

/// Only Linux can do this. On other systems an orphan ends when it next writes to its pipes.
#[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
fn killed_when_we_die(mut command: Command) -> Command {
    #[cfg(target_os = "linux")]
    // SAFETY: the hook makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Job {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Job::new(command)
    }

    #[test]
    fn a_background_job_that_keeps_printing_does_not_keep_its_parent_running() {
        let finished = shell("(while echo more; do sleep 0.05; done) & exit 3").run().unwrap();
        assert_eq!(finished.code(), Some(3));
    }

    #[test]
    fn a_deadline_ends_a_program_that_never_stops_printing() {
        let finished = shell("yes")
            .timeout(Duration::from_millis(100))
            .watch(|_, _| {})
            .unwrap();
        assert_eq!(finished.ending(), "timed out");
    }

    #[test]
    fn input_larger_than_a_pipe_arrives_whole() {
        let input = vec![b'x'; 1 << 20];
        assert_eq!(shell("cat").input(input.clone()).run().unwrap().stdout, input);
    }

    #[test]
    fn only_whole_lines_of_the_end_of_stderr_are_kept() {
        let finished = shell("seq 100000 200000 >&2").run().unwrap();
        assert!(finished.stderr.len() <= STDERR_TAIL_BYTES);
        assert!(finished.stderr.lines().all(|line| line.len() == 6));
        assert_eq!(finished.failure_reason(), "exit 0: 200000");
    }
}
