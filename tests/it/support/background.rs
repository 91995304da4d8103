//! A command that runs while the test goes on.

use std::fs::File;
use std::process::{Child, Command};

use rustix::process::Signal;
use tempfile::NamedTempFile;

use super::{Run, eventually, signal};

pub struct Background {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Background {
    /// The output goes to files, so that a process which outlives the command holds no pipe of ours.
    pub fn start(line: &str, mut command: Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        Self {
            line: line.to_owned(),
            child: command.spawn().unwrap(),
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn has_said(&self, text: &str) -> bool {
        read(&self.stderr).contains(text)
    }

    /// Waits for text on stderr. It is a failure if the command ends first.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Self {
        eventually(text, || self.has_ended() || self.has_said(text));
        assert!(self.has_said(text), "`{text}` never came: {}", self.finish());
        self
    }

    pub fn signal(&mut self, how: Signal) -> &mut Self {
        if !self.has_ended() {
            signal(&self.child, how);
        }
        self
    }

    #[track_caller]
    pub fn finish(&mut self) -> Run {
        eventually("a command to end", || self.has_ended());
        let code = self.child.wait().unwrap().code();
        Run {
            line: self.line.clone(),
            code,
            out: read(&self.stdout),
            err: read(&self.stderr),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}
