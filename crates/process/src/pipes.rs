//! Moves bytes to and from a child until it ends.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tfleet_base::error::Result;

use super::Stream;

/// How often a waiting parent looks for a deadline or an interrupt.
pub const TICK: Duration = Duration::from_millis(25);
/// How long output may trail the end of a child. A background job of the child's may hold the pipes open for ever.
const LINGER: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 * 1024;

/// What a caller does while a child runs.
pub trait Watcher {
    fn output(&mut self, stream: Stream, bytes: &[u8]);

    /// Called at least once a [`TICK`] until the child has ended.
    fn tick(&mut self, child: &Child);
}

struct Pipes<'a> {
    stdin: Option<File>,
    unsent: &'a [u8],
    outputs: Vec<(Stream, File)>,
    buffer: Vec<u8>,
}

/// Feeds `input` to the child and hands on its output, for those of its streams that are pipes.
pub fn pump(child: &mut Child, input: &[u8], watcher: &mut impl Watcher) -> Result<ExitStatus> {
    let mut pipes = Pipes::of(child, input)?;
    let status = loop {
        pipes.exchange(watcher)?;
        if let Some(status) = child.try_wait()? {
            break status;
        }
        watcher.tick(child);
    };
    pipes.stdin = None;
    let ended = Instant::now();
    while !pipes.outputs.is_empty() && ended.elapsed() < LINGER {
        pipes.exchange(watcher)?;
    }
    // A slow watcher may have used up the time, and all that the child itself wrote must still arrive.
    pipes.read_what_is_buffered(watcher)?;
    Ok(status)
}

impl<'a> Pipes<'a> {
    fn of(child: &mut Child, input: &'a [u8]) -> Result<Self> {
        let mut pipes = Self {
            stdin: None,
            unsent: input,
            outputs: Vec::new(),
            buffer: vec![0; CHUNK_BYTES],
        };
        if let Some(stdin) = child.stdin.take()
            && !input.is_empty()
        {
            pipes.stdin = Some(non_blocking(stdin)?);
        }
        if let Some(stdout) = child.stdout.take() {
            pipes.outputs.push((Stream::Out, non_blocking(stdout)?));
        }
        if let Some(stderr) = child.stderr.take() {
            pipes.outputs.push((Stream::Err, non_blocking(stderr)?));
        }
        Ok(pipes)
    }

    /// Waits up to a tick for a pipe to be ready, and then serves each once.
    fn exchange(&mut self, watcher: &mut impl Watcher) -> Result<()> {
        self.wait_until_ready()?;
        self.send();
        let mut open = Vec::new();
        for (stream, mut pipe) in std::mem::take(&mut self.outputs) {
            match pipe.read(&mut self.buffer) {
                Ok(0) => continue,
                Ok(length) => watcher.output(stream, &self.buffer[..length]),
                Err(error) if is_not_ready(&error) => {}
                Err(error) => return Err(error.into()),
            }
            open.push((stream, pipe));
        }
        self.outputs = open;
        Ok(())
    }

    fn wait_until_ready(&self) -> Result<()> {
        let mut waited: Vec<PollFd> = self
            .outputs
            .iter()
            .map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN))
            .collect();
        if let Some(stdin) = &self.stdin {
            waited.push(PollFd::new(stdin, PollFlags::OUT));
        }
        // Once the pipes are closed the child is most likely about to end.
        let longest = if waited.is_empty() {
            Duration::from_millis(2)
        } else {
            TICK
        };
        let timeout = Timespec {
            tv_sec: 0,
            tv_nsec: longest.subsec_nanos().into(),
        };
        match poll(&mut waited, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(std::io::Error::from(error).into()),
        }
    }

    fn send(&mut self) {
        let Some(stdin) = &mut self.stdin else { return };
        match stdin.write(self.unsent) {
            Ok(length) => self.unsent = &self.unsent[length..],
            Err(error) if is_not_ready(&error) => {}
            // A child that stops reading says why through its exit status.
            Err(_) => self.unsent = &[],
        }
        if self.unsent.is_empty() {
            self.stdin = None;
        }
    }

    fn read_what_is_buffered(&mut self, watcher: &mut impl Watcher) -> Result<()> {
        for (stream, pipe) in &self.outputs {
            let buffered = rustix::io::ioctl_fionread(pipe).map_err(std::io::Error::from)?;
            let mut bytes = Vec::new();
            pipe.take(buffered).read_to_end(&mut bytes)?;
            watcher.output(*stream, &bytes);
        }
        Ok(())
    }
}

fn non_blocking(pipe: impl Into<OwnedFd>) -> std::io::Result<File> {
    let pipe = pipe.into();
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(pipe.into())
}

fn is_not_ready(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
