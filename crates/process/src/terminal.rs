//! The controlling terminal, which a step borrows so that it can prompt.

use std::fs::File;

use rustix::process::{Pid, getpgrp};
use rustix::termios;
use rustix::termios::{LocalModes, OptionalActions, Termios};

/// How a program asks for an answer on the terminal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prompt {
    /// The question is among what it has printed.
    InOutput,
    /// It has written the question to the terminal itself, as one does for a password.
    OnTerminal,
}

pub struct Terminal {
    device: File,
    modes: Termios,
}

impl Terminal {
    pub fn open() -> Option<Self> {
        let device = File::options().read(true).write(true).open("/dev/tty").ok()?;
        let modes = termios::tcgetattr(&device).ok()?;
        Some(Self { device, modes })
    }

    /// The terminal, if a person could answer a prompt on it now. A background job has none.
    pub fn in_foreground() -> Option<Self> {
        Self::open().filter(Self::is_ours)
    }

    pub fn is_ours(&self) -> bool {
        termios::tcgetpgrp(&self.device) == Ok(getpgrp())
    }

    /// What the terminal's modes say of the program that has it. One that waits for a single key has printed why.
    pub fn prompt(&self) -> Option<Prompt> {
        let turned_off = self.modes.local_modes - termios::tcgetattr(&self.device).ok()?.local_modes;
        if turned_off.contains(LocalModes::ICANON) {
            return Some(Prompt::InOutput);
        }
        turned_off.contains(LocalModes::ECHO).then_some(Prompt::OnTerminal)
    }

    /// Makes another process group the foreground, with the modes that the terminal had when it was opened.
    /// A program that is killed at a password prompt leaves the echo off.
    pub fn hand_to(&self, group: Pid) {
        // From the background these calls would stop us. They fail only if the terminal or the group is gone.
        if self.is_ours() {
            let _ = termios::tcsetattr(&self.device, OptionalActions::Now, &self.modes);
            let _ = termios::tcsetpgrp(&self.device, group);
        }
    }
}

/// Does some work during which a terminal on stdin does not show what is typed.
pub fn without_echo<T>(work: impl FnOnce() -> T) -> T {
    use rustix::termios::{tcgetattr, tcsetattr};

    let Ok(usual) = tcgetattr(std::io::stdin()) else {
        return work();
    };
    let mut quiet = usual.clone();
    quiet.local_modes = (usual.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &quiet);
    let done = work();
    let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &usual);
    done
}
