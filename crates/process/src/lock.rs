//! Locks on files, which keep two tfleet processes from doing the same work at once.

use std::fs::TryLockError;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use tfleet_base::bail;
use tfleet_base::error::{At, Result};

/// An exclusive lock that ends with the value or the process, so a killed run leaves none behind.
pub struct Lock(fs_err::File);

impl Lock {
    /// `None` if another process holds it.
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = fs_err::OpenOptions::new()
            .create(true)
            .write(true)
            .truncate(false)
            .open(path)?;
        match file.file().try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(path.display()),
        }
    }

    /// Waits for the lock. If that takes long enough to notice, it says that it is waiting for `holder`.
    pub fn wait(path: &Path, holder: &str) -> Result<Self> {
        const NOTICEABLE: Duration = Duration::from_secs(1);
        let started = Instant::now();
        let mut has_said_so = false;
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            if !has_said_so && started.elapsed() > NOTICEABLE {
                log::info!("waiting for {holder}, which holds {}; Ctrl-C gives up", path.display());
                has_said_so = true;
            }
            crate::stop_if_interrupted()?;
            std::thread::sleep(crate::TICK);
        }
    }

    /// Takes the lock, or names the process that holds it.
    pub fn take(path: &Path, activity: &str) -> Result<Self> {
        let Some(mut lock) = Self::try_take(path)? else {
            let holder = fs_err::read_to_string(path)?;
            bail!("another {activity} is running in this project (process {holder})";
                "wait for it to end, then run this again")
        };
        lock.0.set_len(0)?;
        write!(lock.0, "{}", std::process::id())?;
        Ok(lock)
    }
}
