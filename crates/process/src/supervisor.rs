//! A second tfleet process that stands between tfleet and a program that changes things.
//!
//! It outlives a `kill -9` of tfleet, ends the program properly, and keeps the next run waiting until it has.
//! The supervisor and the program share a process group.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, {self as system},
};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use tfleet_base::error;
use tfleet_base::error::Result;

use super::pipes::{TICK, Watcher};
use super::{Stream, Terminal, pipes};

/// The name under which the binary is a supervisor.
pub const PROGRAM_NAME: &str = "tfleet-supervisor";
/// How long a step may clean up before it is killed.
const GRACE: Duration = Duration::from_secs(5);
/// As a shell reports a program that a signal ended.
const SIGNAL_EXIT_BASE: i32 = 128;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
pub enum Stop {
    /// Interrupt it once and wait. Terraform then saves its state and releases its lock; a second signal loses both.
    InterruptAndWait,
    /// The same for each program that it starts, from now on. Terragrunt passes a signal on only after 15 seconds, so
    /// one for itself would either come too late, or be Terraform's second.
    InterruptChildrenAndWait,
    /// Ask its whole process group to end, and kill what is left after [`GRACE`].
    TerminateGroup,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Supervision {
    pub stop: Stop,
    /// A file that stays locked, if it exists, for as long as the program runs.
    pub lock: PathBuf,
    /// A private folder to remove if tfleet dies first.
    pub scratch: Option<PathBuf>,
}

/// What tfleet tells the supervisor, as its first argument.
#[derive(Deserialize, Serialize)]
struct Orders {
    supervision: Supervision,
    parent: i32,
    parent_group: i32,
    has_terminal: bool,
}

/// The command that runs `program` under a supervisor.
pub(super) fn wrap(program: &Command, supervision: Supervision, terminal: Option<&Terminal>) -> Result<Command> {
    let orders = Orders {
        supervision,
        parent: system::getpid().as_raw_pid(),
        parent_group: system::getpgrp().as_raw_pid(),
        has_terminal: terminal.is_some(),
    };
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(PROGRAM_NAME).arg(serde_json::to_string(&orders)?);
    command.arg(program.get_program()).args(program.get_args());
    for (name, value) in program.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if let Some(dir) = program.get_current_dir() {
        command.current_dir(dir);
    }
    Ok(command)
}

/// Runs the program that the arguments name, and returns its exit status.
pub fn serve(mut arguments: impl Iterator<Item = OsString>) -> Result<i32> {
    let (Some(orders), Some(program)) = (arguments.next(), arguments.next()) else {
        return Err(error!("only tfleet itself runs {PROGRAM_NAME}"));
    };
    let mut supervisor = Supervisor::new(serde_json::from_slice(orders.as_encoded_bytes())?)?;
    let mut command = Command::new(program);
    command.args(arguments);
    let code = supervisor.run(command);
    supervisor.clean_up();
    code
}

struct Supervisor {
    orders: Orders,
    terminal: Option<Terminal>,
    told_to_stop: Arc<AtomicBool>,
    got_ctrl_c: Arc<AtomicBool>,
    got_ctrl_z: Arc<AtomicBool>,
    stopping_since: Option<Instant>,
    interrupted: HashSet<Pid>,
    _lock: Option<std::fs::File>,
}

impl Supervisor {
    fn new(orders: Orders) -> Result<Self> {
        let told_to_stop = flag_for(&[SIGTERM, SIGHUP])?;
        let got_ctrl_c = flag_for(&[SIGINT, SIGQUIT])?;
        let got_ctrl_z = flag_for(&[SIGTSTP])?;
        let lock = std::fs::File::open(&orders.supervision.lock).ok();
        if let Some(lock) = &lock {
            lock.lock_shared()?;
        }
        let terminal = if orders.has_terminal { Terminal::open() } else { None };
        Ok(Self {
            orders,
            terminal,
            told_to_stop,
            got_ctrl_c,
            got_ctrl_z,
            stopping_since: None,
            interrupted: HashSet::new(),
            _lock: lock,
        })
    }

    fn run(&mut self, mut command: Command) -> Result<i32> {
        // tfleet can hand the terminal over only once our process group exists.
        while self.terminal.as_ref().is_some_and(|terminal| !terminal.is_ours()) && !self.must_stop() {
            std::thread::sleep(TICK);
        }
        if self.must_stop() {
            return Ok(SIGNAL_EXIT_BASE + SIGINT);
        }
        if self.orders.supervision.stop != Stop::TerminateGroup {
            // Terraform dies at once, lock and all, when it writes to a pipe whose reader is gone.
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let status = pipes::pump(&mut super::spawn(&mut command)?, &[], self)?;
        Ok(status.code().unwrap_or(SIGNAL_EXIT_BASE + status.signal().unwrap_or(0)))
    }

    fn is_orphaned(&self) -> bool {
        Pid::as_raw(system::getppid()) != self.orders.parent
    }

    fn must_stop(&self) -> bool {
        self.is_orphaned() || self.told_to_stop.load(Ordering::SeqCst) || self.got_ctrl_c.load(Ordering::SeqCst)
    }

    fn begin_to_stop(&mut self, child: &Child) {
        self.stopping_since = Some(Instant::now());
        // These fail only if the program has just ended, which is as good.
        let _ = match self.orders.supervision.stop {
            Stop::InterruptAndWait => system::kill_process(Pid::from_child(child), Signal::INT),
            Stop::InterruptChildrenAndWait => Ok(()),
            Stop::TerminateGroup if self.got_ctrl_c.load(Ordering::SeqCst) => Ok(()),
            Stop::TerminateGroup => system::kill_current_process_group(Signal::TERM),
        };
    }

    /// After a stop, this kills the whole group and so does not return.
    fn clean_up(&self) {
        if let (Some(terminal), Some(parent_group)) = (&self.terminal, Pid::from_raw(self.orders.parent_group)) {
            terminal.hand_to(parent_group);
            // Ctrl-C reached only the group that had the terminal.
            if self.got_ctrl_c.load(Ordering::SeqCst) && !self.is_orphaned() {
                let _ = system::kill_process_group(parent_group, Signal::INT);
            }
        }
        if let Some(scratch) = &self.orders.supervision.scratch
            && self.is_orphaned()
        {
            let _ = std::fs::remove_dir_all(scratch);
        }
        if self.orders.supervision.stop == Stop::TerminateGroup && self.must_stop() {
            let _ = system::kill_current_process_group(Signal::KILL);
        }
    }
}

impl Watcher for Supervisor {
    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        // With tfleet gone, the output is dropped.
        let _ = match stream {
            Stream::Out => std::io::stdout()
                .write_all(bytes)
                .and_then(|()| std::io::stdout().flush()),
            Stream::Err => std::io::stderr().write_all(bytes),
        };
    }

    fn tick(&mut self, child: &Child) {
        // The shell knows nothing of this group, so a suspended step would hold the terminal for ever.
        if self.got_ctrl_z.swap(false, Ordering::SeqCst) {
            let _ = system::kill_current_process_group(Signal::CONT);
        }
        match self.stopping_since {
            None if self.must_stop() => self.begin_to_stop(child),
            Some(since) if self.orders.supervision.stop == Stop::TerminateGroup && since.elapsed() > GRACE => {
                self.clean_up();
            }
            Some(_) if self.orders.supervision.stop == Stop::InterruptChildrenAndWait => {
                for pid in children_of(child)
                    .into_iter()
                    .filter(|&pid| self.interrupted.insert(pid))
                {
                    let _ = system::kill_process(pid, Signal::INT);
                }
            }
            _ => {}
        }
    }
}

fn children_of(parent: &Child) -> Vec<Pid> {
    let listed = match std::fs::read_dir("/proc").ok().filter(|_| cfg!(target_os = "linux")) {
        Some(processes) => processes
            .flatten()
            .filter_map(|it| id_if_child(&it.path(), parent.id()))
            .collect(),
        None => {
            let found = Command::new("pgrep").args(["-P", &parent.id().to_string()]).output();
            found
                .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
                .unwrap_or_default()
        }
    };
    listed
        .lines()
        .filter_map(|id| Pid::from_raw(id.parse().ok()?))
        .collect()
}

/// As a line. `process` is a folder in /proc.
fn id_if_child(process: &Path, parent: u32) -> Option<String> {
    let status = std::fs::read_to_string(process.join("status")).ok()?;
    status
        .contains(&format!("\nPPid:\t{parent}\n"))
        .then(|| format!("{}\n", process.file_name().unwrap_or_default().display()))
}

/// A flag that any of the signals sets, in place of its usual effect.
fn flag_for(signals: &[i32]) -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(&flag))?;
    }
    Ok(flag)
}
